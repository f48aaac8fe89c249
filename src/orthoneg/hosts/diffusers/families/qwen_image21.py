"""Qwen-Image 2.1. Its text is causal and never sees the picture, so no token rides.

The model computes the negative's keys and values once, as it does the prompt's, and each block is handed its own.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module

import torch
from torch import Tensor

from ....errors import OrthonegError
from ....guidance.attention import Keys, Rule, as_bias, crop, guide_image_
from ....guidance.kernels import attend
from ....guidance.texts import Text, batch
from ...patching import Inputs
from ..embeddings import Embeddings
from ..family import Call, Family, Prepared, Report
from ..processor import cores_replaced
from ..setups import has_step_cache

CORNER = (1, 2, 2)  # the smallest picture: four tokens


@dataclass
class Outcome:
    acted: bool = False
    missed: bool = False


@dataclass
class Beside:
    """One block's attention of the picture's queries over [P, I], with the negatives' keys beside them."""

    prompt_length: int
    negatives: list[Keys]
    rule: Rule
    acted: bool = False

    def is_joint(self, q: Tensor, k: Tensor) -> bool:
        return k.shape[2] - q.shape[2] == self.prompt_length

    def attend(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scale: float | None) -> Tensor:
        self.acted = True
        text, image = slice(self.prompt_length), slice(self.prompt_length, None)
        seen = attend(q, k[:, :, image], v[:, :, image], None, scale)
        prompt = Keys(k[:, :, text], v[:, :, text], crop(as_bias(mask, q.dtype), slice(None), text))
        guide_image_(q, seen, prompt, [Keys(x.k.to(q), x.v.to(q), x.bias) for x in self.negatives], self.rule, scale)
        return seen.out


class QwenImage21(Family):
    name = "Qwen-Image 2.1"
    pipelines = ("QwenImage21Pipeline",)
    blocks = ("transformer_blocks",)
    patch = 1

    def check(self, call: Call) -> None:
        reasons = {
            "with a condition image: its tokens lie inside the causal text": len(call.inputs["img_shapes"][0]) > 1,
            "without causal_condition: its text would change each step": not self.transformer.config.causal_condition,
            "with a step cache: the negative's own pass would count as a step": has_step_cache(self.transformer),
            "with the flex attention processor: use QwenImage21AttnProcessor": any(
                "Flex" in type(attention.processor).__name__ for attention in self.attentions()
            ),
        }
        if reason := next((reason for reason, holds in reasons.items() if holds), None):
            raise OrthonegError(f"cannot guide {self.name} {reason}")

    def encode(self, text: str, options: Inputs) -> Embeddings:
        return Embeddings(self.pipe.encode_prompt(prompt=text, **options)[0])

    def prepare(self, call: Call, negative: Embeddings, exact: bool) -> Prepared:
        tokens, inputs = negative.unpadded().prompt_embeds, call.inputs
        length, positions = tokens.shape[1], self.transformer.pos_embed

        def slots(text: int, image: int) -> Tensor:
            return torch.arange(text + image, device=tokens.device) >= text

        # The picture's position follows the text's length. Turn the negative so that it ends where the prompt ends.
        after_prompt, after_negative = (
            positions([CORNER], slots(text, 4), tokens.device)[-1] for text in (self.prompt_length(inputs), length)
        )
        host = import_module("diffusers.models.transformers.transformer_qwenimage21")
        cache = host.QwenImage21KVCache(len(self.joint_blocks()))
        own = {
            "hidden_states": inputs["hidden_states"][:1, :4],
            "timestep": inputs["timestep"][:1],
            "img_shapes": [[CORNER]],
            "img_mask": slots(length, 1)[None],
            "encoder_hidden_states": tokens,
            "encoder_hidden_states_mask": None,
            "kv_cache": cache,
            "kv_cache_mode": "extract",
        }
        with positions.register_forward_hook(lambda _, __, table: table * after_prompt * after_negative.conj()):
            call.forward(**inputs | own)
        layers = [torch.cat(layer.get()).to(tokens.device) for layer in cache.layer_caches]
        return Prepared(negative, Text(torch.stack(layers).movedim(2, 0)))  # (tokens, blocks, k or v, heads, features)

    @contextmanager
    def guiding(self, call: Call, negatives: list[list[Prepared]], rule: Rule, multiple: int) -> Iterator[Report]:
        if rule.method.guides_text():
            raise OrthonegError(f"{self.name} caches its text rows, so no method can guide them")
        if "keys" not in call.memo:
            concepts = []
            for rows in negatives:
                stacked, shape = batch([row.text for row in rows], multiple)
                concepts.append([Keys(k, v, shape.bias) for k, v in stacked.permute(2, 3, 0, 4, 1, 5).contiguous()])
            call.memo["keys"] = [list(block) for block in zip(*concepts, strict=True)]
        cores = [Beside(self.prompt_length(call.inputs), keys, rule) for keys in call.memo["keys"]]
        outcome = Outcome()
        with cores_replaced(self.attentions(), cores):
            yield outcome
        outcome.acted = all(core.acted for core in cores)
