"""Each family as a real ComfyUI model, small and with random weights."""

from types import SimpleNamespace

import torch

WIDTH = 16  # of the text
FLUX = {
    "image_model": "flux", "in_channels": 16, "out_channels": 16, "patch_size": 2, "vec_in_dim": 8,
    "context_in_dim": WIDTH, "hidden_size": 32, "mlp_ratio": 2.0, "num_heads": 2, "depth": 2, "depth_single_blocks": 2,
    "axes_dim": [4, 6, 6], "theta": 10000, "qkv_bias": True, "guidance_embed": True, "txt_ids_dims": [],
}  # fmt: skip
FLUX2 = FLUX | {
    "image_model": "flux2", "in_channels": 128, "out_channels": 128, "patch_size": 1, "vec_in_dim": None,
    "axes_dim": [4, 4, 4, 4], "global_modulation": True, "mlp_silu_act": True, "qkv_bias": False, "ops_bias": False,
    "default_ref_method": "index", "ref_index_scale": 10.0, "txt_ids_dims": [3],
}  # fmt: skip
CHROMA = {k: v for k, v in FLUX.items() if k != "guidance_embed"} | {
    "in_channels": 64, "out_channels": 64, "in_dim": 64, "out_dim": 32, "hidden_dim": 16, "n_layers": 1,
}  # fmt: skip
SD3 = {
    "in_channels": 16, "patch_size": 2, "depth": 3, "input_size": None, "adm_in_channels": 8, "num_patches": 256,
    "pos_embed_max_size": 16, "pos_embed_scaling_factor": None, "qk_norm": "rms", "x_block_self_attn_layers": [0],
    "context_embedder_config": {"target": "torch.nn.Linear", "params": {"in_features": WIDTH, "out_features": 192}},
}  # fmt: skip
QWEN = {
    "image_model": "qwen_image", "num_layers": 3, "attention_head_dim": 16, "num_attention_heads": 2,
    "joint_attention_dim": WIDTH, "axes_dims_rope": (4, 6, 6),
}  # fmt: skip
Z_IMAGE = {
    "image_model": "lumina2", "patch_size": 2, "in_channels": 16, "dim": 256, "cap_feat_dim": WIDTH, "n_layers": 3,
    "n_refiner_layers": 1, "n_heads": 16, "n_kv_heads": 16, "qk_norm": True, "axes_dims": [4, 6, 6],
    "axes_lens": [1536, 512, 512], "z_image_modulation": True, "time_scale": 1000.0, "pad_tokens_multiple": 32,
    "multiple_of": 8, "rope_theta": 256.0,
}  # fmt: skip
CONFIGS = {"Flux": FLUX, "Flux2": FLUX2, "Chroma": CHROMA, "SD3": SD3, "QwenImage": QWEN, "ZImage": Z_IMAGE}


def build(name, dtype=torch.float32, stored=None, **changes):
    import comfy.model_patcher
    import comfy.supported_models
    from comfy.ldm.flux.model import FluxParams

    config = CONFIGS[name] | changes
    if "txt_ids_dims" not in FluxParams.__annotations__:  # before December 2025
        unknown = ("txt_ids_dims", "vec_in_dim" if name == "Chroma" else "")
        config = {k: v for k, v in config.items() if k not in unknown}
    kind = getattr(comfy.supported_models, name)(config)
    kind.set_inference_dtype(stored or dtype, dtype if stored else None)
    model = kind.get_model({})
    torch.manual_seed(0)
    for key, weight in model.diffusion_model.state_dict().items():  # ComfyUI leaves them uninitialised
        values = torch.empty(weight.shape).uniform_(-1, 1) * 1.5 / weight.shape[-1] ** 0.5
        weight.copy_(values + ("norm" in key and weight.ndim == 1 and "bias" not in key))
    return comfy.model_patcher.ModelPatcher(model, torch.device("cpu"), torch.device("cpu"))


def text(seed, length, width=WIDTH, pooled=8, **options):
    """A CONDITIONING."""
    generator = torch.Generator().manual_seed(seed)
    tokens, vector = torch.randn(1, length, width, generator=generator), torch.randn(1, pooled, generator=generator)
    return [[tokens, {"pooled_output": vector} | options]]


def latent(name, batch=1):
    shape = {"Flux2": (128, 3, 5), "QwenImage": (16, 1, 6, 10)}.get(name, (16, 6, 10))
    return {"samples": torch.zeros(batch, *shape)}


def sd3_inputs():
    """SD3's real tokenizer, and two texts of 3 and 1 words."""
    from comfy.text_encoders.sd3_clip import SD3Tokenizer

    clip = SimpleNamespace(tokenize=SD3Tokenizer().tokenize_with_weights)
    return {"clip": clip, "positive_text": "the small room", "negative_text": "table"}
