"""Stable Diffusion 3 and 3.5. Equation 9 sums only the keys up to each encoder's end token (paper, 0.C.1)."""

from dataclasses import replace

import torch
from torch import Tensor

from ....errors import OrthonegError
from ....guidance.attention import Words
from ....guidance.texts import Text, select_words
from ...patching import Inputs
from ..embeddings import MASKS, Embeddings
from ..family import Call, padded_like_prompt, token_mask
from .pooled import PooledFamily
from .truncation import report_truncation, token_count

NO_END = (
    "SD3 is guided up to each text's end token, and bare embeddings do not say where that is. "
    "Make the {}'s with orthoneg.encode(pipe, text), or wrap them in orthoneg.Embeddings with a mask."
)


class SD3(PooledFamily):
    name = "SD3 and SD3.5"
    pipelines = (
        "StableDiffusion3Pipeline",
        "StableDiffusion3Img2ImgPipeline",
        "StableDiffusion3InpaintPipeline",
        "StableDiffusion3ControlNetPipeline",
    )
    blocks = ("transformer_blocks",)
    text_first = False

    def options(self, call: Call) -> Inputs:
        t5_length = self.prompt_length(call.inputs) - self.pipe.tokenizer_max_length
        return padded_like_prompt(super().options(call), t5_length)

    def encode(self, text: str, options: Inputs) -> Embeddings:
        tokens, _, pooled, _ = self.pipe.encode_prompt(
            prompt=text, prompt_2=None, prompt_3=None, do_classifier_free_guidance=False, **options
        )
        mask = self.up_to_ends([text], [text], [text], tokens.shape[1])
        clip, t5 = mask.tensor_split([self.pipe.tokenizer_max_length], 1)
        longest, tokenizer = (t5, self.pipe.tokenizer_3) if t5.any() else (clip, self.pipe.tokenizer)
        report_truncation(text, token_count(self.pipe, tokenizer, text), longest.shape[1])
        return Embeddings(tokens, pooled, mask)

    def up_to_ends(self, clip_l: list[str], clip_g: list[str], t5: list[str], length: int) -> Tensor:
        """The two CLIPs share the first tokens, and T5 has the rest. Without a T5 those are all padding."""
        pipe, split = self.pipe, self.pipe.tokenizer_max_length
        clip = token_mask(pipe, pipe.tokenizer, clip_l, split) | token_mask(pipe, pipe.tokenizer_2, clip_g, split)
        if pipe.text_encoder_3 is None:
            return torch.cat([clip, clip.new_zeros(len(clip), length - split)], 1)
        return torch.cat([clip, token_mask(pipe, pipe.tokenizer_3, t5, length - split)], 1)

    def guided_rows(self, call: Call) -> list[bool]:
        rows = len(self.prompt_embeds(call.inputs))
        if self.pipe.do_classifier_free_guidance and call.inputs.get("skip_layers") is None:
            return [False] * (rows // 2) + [True] * (rows // 2)
        return [True] * rows

    def check(self, call: Call) -> None:
        request, tokens = call.request, self.prompt_embeds(call.inputs)
        if request.get("prompt_embeds") is not None:
            mask = MASKS.get(request["prompt_embeds"])
        else:
            given = [request.get(name) or request["prompt"] for name in ("prompt", "prompt_2", "prompt_3")]
            clip_l, clip_g, t5 = ([texts] if isinstance(texts, str) else texts for texts in given)
            mask = self.up_to_ends(clip_l, clip_g, t5, tokens.shape[1])
        if mask is None:
            raise OrthonegError(NO_END.format("prompt"))
        pictures = sum(self.guided_rows(call))
        call.memo["prompt"] = tokens[-pictures:], mask.repeat_interleave(pictures // len(mask), 0)
        call.memo["words"] = None, None

    def words(self, call: Call) -> Words:
        tokens = self.prompt_embeds(call.inputs)
        if call.memo["words"][0] is not tokens:  # the first step, or a callback has replaced them
            first, mask = call.memo["prompt"]
            if not torch.equal(tokens[-len(first) :], first) and (mask := MASKS.get(tokens)) is None:
                raise OrthonegError(NO_END.format("new prompt"))
            call.memo["words"] = tokens, select_words(mask.repeat(len(tokens) // len(mask), 1).to(tokens.device))
        return call.memo["words"][1]

    def as_prompt(self, inputs: Inputs, negative: Embeddings) -> Inputs:
        return {"encoder_hidden_states": negative.prompt_embeds}

    def weigh(self, text: Text, inputs: Inputs) -> Text:
        if text.real is None:
            raise OrthonegError(NO_END.format("negative"))
        return replace(text, counted=text.real)

    def positions(self, block_inputs: Inputs, text: slice) -> tuple[Tensor, ...]:
        return ()

    def extend(self, block_inputs: Inputs, positions: tuple[Tensor, ...]) -> None:
        """SD3's text has no positions."""
