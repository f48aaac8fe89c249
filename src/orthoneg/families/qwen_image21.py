"""Qwen-Image 2.1. Its text is causal and never sees the picture, so a text's keys and values are computed once."""

from collections.abc import Callable
from typing import Any

from .base import DiffusersAdapter, Encoded, Family, Inputs, Preset, Shape
from .tokens import listed_grids

CORNER = (1, 2, 2)  # the smallest picture: four tokens


def check(transformer: Any, inputs: Inputs) -> str | None:
    if len(inputs["img_shapes"][0]) > 1:
        return "with a condition image: its tokens lie inside the causal text"
    if not transformer.config.causal_condition:
        return "without causal_condition: its text would change each step"
    if any("Flex" in type(block.attn.processor).__name__ for block in transformer.transformer_blocks):
        return "with the flex attention processor: use QwenImage21AttnProcessor"
    return None


def image_slots(tokens: Any, image: int) -> Any:
    return tokens.new_tensor([0] * tokens.shape[1] + [1] * image).bool()


def as_prompt(inputs: Inputs, tokens: Any) -> Inputs:
    return {
        "hidden_states": inputs["hidden_states"][:1, :4],
        "timestep": inputs["timestep"][:1],
        "img_shapes": [[CORNER]],
        "img_mask": image_slots(tokens, 1)[None],
        "encoder_hidden_states_mask": None,
    }


def keys_and_values(transformer: Any, call_with: Callable[..., Any], inputs: Inputs, tokens: Any) -> Any:
    import torch
    from diffusers.models.transformers.transformer_qwenimage21 import QwenImage21KVCache

    # The picture's position follows the text's length, so rotate the negative to end where the prompt ends.
    positions, texts = transformer.pos_embed, (inputs["encoder_hidden_states"], tokens)
    after_prompt, after_negative = (positions([CORNER], image_slots(x, 4), tokens.device)[-1] for x in texts)
    cache, rotation = QwenImage21KVCache(len(transformer.transformer_blocks)), after_prompt * after_negative.conj()
    call_with({"kv_cache": cache, "kv_cache_mode": "extract"}, (positions, lambda _, __, table: table * rotation))
    return torch.stack([torch.cat(layer.get()).to(tokens.device) for layer in cache.layer_caches]).movedim(2, 0)


def inputs(s: Any, config: Any) -> Inputs:
    slots = s.places(s.text + s.image // 4) >= s.text
    return s.common(config, config.context_in_dim) | {"img_shapes": [[(1, s.height, s.width)]], "img_mask": slots}


PRESET = Preset(
    source="Qwen/Qwen-Image-2.1", pipeline="QwenImage21Pipeline", steps=40, guidance=1.0, text_length=None,
    multiple=32, file_kind="qwen-image-2.1",
)  # fmt: skip

FAMILY = Family(
    name="Qwen-Image 2.1",
    key="qwen-image-2.1",
    attention="cached",
    padding="dropped",
    image_follows_text=True,
    presets={"qwen-image-2.1": PRESET},
    shape=Shape(model="QwenImage21Transformer2DModel", blocks={"num_layers": 32}, text=30, inputs=inputs),
    diffusers=DiffusersAdapter(
        pipelines=("QwenImage21Pipeline",),
        encode=lambda pipe, text, options: Encoded(pipe.encode_prompt(prompt=text, **options)[0]),
        cfg_scale="true_cfg_scale",
        guidance="true_cfg_scale",
        blank_negative=" ",
        as_prompt=as_prompt,
        check=check,
        keys_and_values=keys_and_values,
        grids=listed_grids,
        patch=1,
    ),
)
