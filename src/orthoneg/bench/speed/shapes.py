"""A family's transformer at its real width, with random weights, and random inputs of the real shapes."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import diffusers
import torch
from accelerate import init_empty_weights
from torch import Tensor

from ...families.base import Family, Inputs, Shape
from ...hosts.diffusers import Embeddings
from ...hosts.diffusers.pipeline import Call, PipelineView
from .texts import Encoder, random_tokens

PROMPT = "A bright bathroom in an old house, with a tiled floor, a round mirror and a small window on the garden"
PROMPT_TOKENS = 30  # where only their number matters


@dataclass(frozen=True)
class Sizes:
    """What a family's `Shape.inputs` builds from."""

    rows: int
    height: int  # in tokens
    width: int
    text: int
    like: Tensor
    frames: int = 1

    @property
    def image(self) -> int:
        return self.frames * self.height * self.width

    def random(self, *shape: int) -> Tensor:
        return torch.randn(shape).to(self.like)

    def ids(self, count: int, axes: int) -> Tensor:
        return torch.zeros(count, axes, device=self.like.device)

    def places(self, count: int) -> Tensor:
        return torch.arange(count, device=self.like.device).expand(self.rows, -1)

    def valid(self, more: int = 0) -> Tensor:
        """True on the prompt's own tokens, and on `more` after the text."""
        places = self.places(self.text + more)
        return (places < PROMPT_TOKENS) | (places >= self.text)

    def common(self, config: Any, *text_features: int) -> Inputs:
        return {
            "hidden_states": self.random(self.rows, self.image, config.in_channels),
            "encoder_hidden_states": self.random(self.rows, self.text, *text_features),
            "timestep": self.like.new_full((self.rows,), 0.5),
        }

    def with_ids(self, config: Any) -> Inputs:
        axes = len(config.axes_dims_rope)
        ids = {"img_ids": self.ids(self.image, axes), "txt_ids": self.ids(self.text, axes)}
        return self.common(config, config.joint_attention_dim) | ids

    def pooled(self, config: Any) -> Inputs:
        return {"pooled_projections": self.random(self.rows, config.pooled_projection_dim)}


def block_counts(shape: Shape, wanted: int | None) -> dict[str, int]:
    """About `wanted` blocks, of each kind in the real proportion."""
    total = sum(shape.blocks.values())
    counts = {name: round(count * (wanted or total) / total) for name, count in shape.blocks.items()}
    return counts | {first: max(1, counts[first]) for first in list(counts)[:1]}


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


def embedded(view: PipelineView, s: Sizes, inputs: Inputs, text: str, encoder: Encoder = random_tokens) -> Embeddings:
    """SD3's has a random CLIP part first, whose padding is taken not to fold."""
    start, features = view.family.shape.clip_tokens, torch.Size(view.text_features(inputs))
    tokens, real = encoder(text, None if view.family.padding == "dropped" else s.text - start, features.numel())
    if view.adapter.cross:  # padding that is not zeros is taken not to fold
        tokens = tokens.where(real[:, None], torch.randn_like(tokens) * (not view.family.shape.zero_padding))
    tokens = torch.cat([torch.randn(start, tokens.shape[1]), tokens]).unflatten(1, features)
    real = torch.cat([torch.arange(start) <= real.sum(), real])
    pooled = s.random(1, inputs["pooled_projections"].shape[1]) if "pooled_projections" in inputs else None
    return Embeddings(tokens[None], pooled, real[None]).like(s.like)


def random_call(
    family: Family, blocks: dict[str, int], s: Sizes, encoder: Encoder = random_tokens
) -> tuple[PipelineView, Call]:
    with init_empty_weights(include_buffers=False):
        transformer = getattr(diffusers, family.shape.model)(**family.shape.config | blocks)
    pipe = SimpleNamespace(do_classifier_free_guidance=False, tokenizer_max_length=family.shape.clip_tokens)
    setattr(pipe, family.diffusers.models[0], fill_randomly(transformer, s.like))
    view = PipelineView(pipe, family.diffusers.pipelines[0])
    inputs = family.shape.inputs(s, transformer.config) | {"return_dict": False}
    if (family.padding != "folded" and not family.in_threes) or len(view.adapter.cross) > 1:
        return view, Call(transformer, inputs)
    prompt = embedded(view, s, inputs, PROMPT, encoder)
    inputs[view.adapter.text] = prompt.prompt_embeds.repeat(s.rows, 1, 1)
    return view, Call(transformer, inputs, request={"prompt_embeds": prompt.prompt_embeds})
