"""A custom node that has the stock loaders read the trained Z-Image, whose small shapes ComfyUI would not detect."""

import io
import json
from pathlib import Path

import comfy.latent_formats
import comfy.sd
import comfy.utils
import nodes
import torch
import transformers
from small_models import build

NODE_CLASS_MAPPINGS = {}


def load_model(path, **options):
    """From diffusers' names and configuration, into ComfyUI's own class."""
    given = json.loads(Path(path).with_suffix(".json").read_text())
    sizes = {name: given[name] for name in ("dim", "in_channels", "cap_feat_dim", "n_heads", "n_kv_heads", "n_layers")}
    hidden = {"multiple_of": 1, "ffn_dim_multiplier": 8 / 3}
    model = build("ZImage", axes_dims=given["axes_dims"], **sizes, **hidden)
    network, weights = model.model.diffusion_model, comfy.utils.load_torch_file(path)
    names, own = comfy.utils.z_image_to_diffusers(model.model.model_config.unet_config), {}
    for name, weight in weights.items():
        target, part = names[name] if isinstance(names[name], tuple) else (names[name], None)
        if part:
            own.setdefault(target, torch.empty(3 * len(weight), len(weight))).narrow(*part).copy_(weight)
        own.setdefault(target, weight)
    for name, weight in own.items():  # ComfyUI gives the timestep 256 features even in a narrower model
        owner, _, kind = name.rpartition(".")
        setattr(network.get_submodule(owner), kind, torch.nn.Parameter(weight.float(), requires_grad=False))
    assert network.state_dict().keys() - own.keys() <= {"norm_final.weight"}  # which is never used
    latents = model.model.latent_format = comfy.latent_formats.Flux()
    latents.latent_channels, latents.scale_factor, latents.shift_factor = sizes["in_channels"], *given["latents"]
    latents.latent_rgb_factors = None
    return model


class Clip:
    def __init__(self, ckpt_paths, **options):
        given = json.loads(Path(ckpt_paths[0]).read_text())
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(given["name"], chat_template=given["chat"])
        self.model = transformers.AutoModel.from_pretrained(given["name"], dtype=torch.float32)

    def tokenize(self, text):
        ids = self.tokenizer.apply_chat_template([{"role": "user", "content": text}], return_dict=False)
        return {"smollm2": [[(token, 1.0) for token in ids]]}

    def encode_from_tokens_scheduled(self, tokens):
        ids = torch.tensor([[token for token, _ in tokens["smollm2"][0]]])
        return [[self.model(ids, output_hidden_states=True).hidden_states[-2], {"pooled_output": None}]]


class Vae:
    def __init__(self, path):
        self.decoder = torch.export.load(io.BytesIO(Path(path).read_bytes())).module()

    def decode(self, latents):
        return (self.decoder(latents) / 2 + 0.5).clamp(0, 1).movedim(1, -1)


comfy.sd.load_diffusion_model, comfy.sd.load_clip = load_model, Clip
nodes.VAELoader.load_vae = lambda _, vae_name: (Vae(nodes.folder_paths.get_full_path("vae", vae_name)),)
