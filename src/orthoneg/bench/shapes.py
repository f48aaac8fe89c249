"""Each family's transformer at its real width, with random weights, and random inputs of the real shapes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import diffusers
import torch
from accelerate import init_empty_weights
from torch import Tensor

from ..hosts.diffusers import Embeddings
from ..hosts.diffusers.families import family_named
from ..hosts.diffusers.family import Call, Family
from ..hosts.patching import Inputs

PROMPT_TOKENS = 30
PADDING_KINDS = 32  # flan-t5-base's padding folds to about this many tokens, and the random padding is made to
CLIP_TOKENS = 77


@dataclass(frozen=True)
class Sizes:
    rows: int
    height: int  # in tokens
    width: int
    text: int
    like: Tensor

    def random(self, *shape: int) -> Tensor:
        return torch.randn(shape).to(self.like)

    def ids(self, count: int, axes: int) -> Tensor:
        return torch.zeros(count, axes, device=self.like.device)

    def common(self, config: Any, *text_features: int) -> Inputs:
        return {
            "hidden_states": self.random(self.rows, self.height * self.width, config.in_channels),
            "encoder_hidden_states": self.random(self.rows, self.text, *text_features),
            "timestep": self.like.new_full((self.rows,), 0.5),
        }

    def with_ids(self, config: Any) -> Inputs:
        axes = len(config.axes_dims_rope)
        ids = {"img_ids": self.ids(self.height * self.width, axes), "txt_ids": self.ids(self.text, axes)}
        return self.common(config, config.joint_attention_dim) | ids

    def valid(self, *more: int) -> Tensor:
        """True on the prompt's own tokens, and on `more` after the text."""
        places = torch.arange(self.text + sum(more), device=self.like.device).expand(self.rows, -1)
        return (places < PROMPT_TOKENS) | (places >= self.text)


def flux1(s: Sizes, config: Any) -> Inputs:
    return s.with_ids(config) | {"pooled_projections": s.random(s.rows, config.pooled_projection_dim)}


def sd3(s: Sizes, config: Any) -> Inputs:
    return s.common(config, config.joint_attention_dim) | {
        "hidden_states": s.random(s.rows, config.in_channels, 2 * s.height, 2 * s.width),
        "pooled_projections": s.random(s.rows, config.pooled_projection_dim),
    }


def chroma(s: Sizes, config: Any) -> Inputs:
    return s.with_ids(config) | {"attention_mask": s.valid(s.height * s.width).to(s.like)}


def z_image(s: Sizes, config: Any) -> Inputs:
    return {
        "x": list(s.random(s.rows, config.in_channels, 1, 2 * s.height, 2 * s.width)),
        "t": torch.full((s.rows,), 0.5, device=s.like.device),
        "cap_feats": list(s.random(s.rows, s.text, config.cap_feat_dim)),
    }


def qwen(s: Sizes, config: Any) -> Inputs:
    return s.common(config, config.joint_attention_dim) | {"img_shapes": [[(1, s.height, s.width)]] * s.rows}


def qwen21(s: Sizes, config: Any) -> Inputs:
    slots = torch.arange(s.text + s.height * s.width // 4, device=s.like.device).expand(s.rows, -1) >= s.text
    return s.common(config, config.context_in_dim) | {"img_shapes": [[(1, s.height, s.width)]], "img_mask": slots}


def krea2(s: Sizes, config: Any) -> Inputs:
    positions = {"position_ids": s.ids(s.text + s.height * s.width, 3), "encoder_attention_mask": s.valid()}
    return s.common(config, config.num_text_layers, config.text_hidden_dim) | positions


@dataclass(frozen=True)
class Shape:
    pipeline: str
    model: str
    inputs: Callable[[Sizes, Any], Inputs]
    blocks: dict[str, int]  # the real counts
    text: int  # the usual length
    padded: bool = True  # a negative is padded to that length
    config: dict[str, Any] = field(default_factory=dict)  # where the class's defaults are not the model's


FLUX_BLOCKS = {"num_layers": 19, "num_single_layers": 38}
SD35_LARGE = {"num_attention_heads": 38, "caption_projection_dim": 2432, "pos_embed_max_size": 192}
KLEIN = {"num_attention_heads": 24, "joint_attention_dim": 7680, "guidance_embeds": False}
SHAPES = {
    "flux": Shape("FluxPipeline", "Flux", flux1, FLUX_BLOCKS, 512),
    "sd3.5": Shape(
        "StableDiffusion3Pipeline", "SD3", sd3, {"num_layers": 38}, 333, config=SD35_LARGE | {"qk_norm": "rms_norm"}
    ),
    "z-image": Shape("ZImagePipeline", "ZImage", z_image, {"n_layers": 30, "n_refiner_layers": 2}, 30, padded=False),
    "flux2": Shape(
        "Flux2KleinPipeline", "Flux2", Sizes.with_ids, {"num_layers": 5, "num_single_layers": 20}, 512, config=KLEIN
    ),
    "qwen-image": Shape("QwenImagePipeline", "QwenImage", qwen, {"num_layers": 60}, 30, padded=False),
    "krea2": Shape("Krea2Pipeline", "Krea2", krea2, {"num_layers": 28, "num_refiner_text_blocks": 2}, 512),
    "chroma": Shape("ChromaPipeline", "Chroma", chroma, FLUX_BLOCKS, 512),
    "qwen-image-2.1": Shape("QwenImage21Pipeline", "QwenImage21", qwen21, {"num_layers": 32}, 30, padded=False),
    "flux3": Shape("Flux3ModularPipeline", "Flux3", Sizes.with_ids, {"num_single_layers": 28, "num_layers": 5}, 80),
}


def block_counts(shape: Shape, wanted: int | None) -> dict[str, int]:
    """About `wanted` blocks, of each kind in the real proportion."""
    total = sum(shape.blocks.values())
    counts = {name: round(count * (wanted or total) / total) for name, count in shape.blocks.items()}
    first = next(iter(counts))
    return counts | {first: max(1, counts[first])}


def random_transformer(shape: Shape, blocks: dict[str, int], like: Tensor) -> Any:
    with init_empty_weights(include_buffers=False):
        model = getattr(diffusers, f"{shape.model}Transformer2DModel")(**shape.config | blocks)
    return fill_randomly(model, like)


def fill_randomly(model: Any, like: Tensor) -> Any:
    """Give a model that has no weights yet some, with the device and dtype of `like`."""
    weights = {}
    for name, empty in model.named_parameters():
        wide = set(name.split(".")) & set(model._keep_in_fp32_modules or ())
        weight = torch.empty(empty.shape, dtype=torch.float32 if wide else like.dtype, device=like.device)
        bound = empty.shape[-1] ** -0.5
        weights[name] = weight.fill_(1) if "norm" in name and empty.ndim == 1 else weight.uniform_(-bound, bound)
    model.load_state_dict(weights, assign=True, strict=False)
    return model.to(like.device).eval().requires_grad_(False)


def random_negative(family: Family, shape: Shape, s: Sizes, inputs: Inputs, words: int) -> Embeddings:
    """SD3's has words and padding in both its CLIP and its T5 part. CLIP's padding is taken not to fold."""
    length, features = s.text if shape.padded else words, family.prompt_embeds(inputs).shape[2:]
    places = torch.arange(length, device=s.like.device)
    t5_start = CLIP_TOKENS if shape.model == "SD3" else 0
    real = (places < words) | ((places >= t5_start) & (places < t5_start + words))
    tokens = s.random(length, *features)
    repeated = ~real & (places >= t5_start)
    tokens[repeated] = s.random(PADDING_KINDS, *features)[places[repeated] % PADDING_KINDS]
    pooled = inputs.get("pooled_projections")
    attended = shape.model in ("Flux2", "Flux3")  # their encoders give no mask
    return Embeddings(tokens[None], None if pooled is None else -pooled[:1], None if attended else real[None])


def random_call(shape: Shape, blocks: dict[str, int], s: Sizes, words: int) -> tuple[Family, Call, Embeddings]:
    transformer = random_transformer(shape, blocks, s.like)
    kind = family_named(shape.pipeline)
    assert kind is not None
    family = kind(SimpleNamespace(transformer=transformer, do_classifier_free_guidance=False))
    inputs = shape.inputs(s, transformer.config) | {"return_dict": False}
    prompt = Embeddings(family.prompt_embeds(inputs), mask=s.valid())
    call = Call(transformer, inputs, None, 0, {"prompt_embeds": prompt.prompt_embeds})
    return family, call, random_negative(family, shape, s, inputs, words)
