"""Z-Image. The image's position follows the text's length, so a negative is placed to end where the prompt ends."""

import torch
from torch import Tensor

from ....guidance.texts import Text, stack
from ...patching import Inputs
from ..embeddings import Embeddings
from ..family import Call, Family, Prepared
from .truncation import report_truncation, token_count

MULTIPLE = 32  # the model pads each text to this with learned tokens, which are attended


class ZImage(Family):
    name = "Z-Image"
    pipelines = ("ZImagePipeline", "ZImageImg2ImgPipeline", "ZImageInpaintPipeline", "ZImageControlNetPipeline")
    blocks = ("layers",)
    attention = "attention"
    states = "x"
    text_first = False
    always_encodes = False

    def encode(self, text: str, options: Inputs) -> Embeddings:
        (tokens,), _ = self.pipe.encode_prompt(prompt=text, do_classifier_free_guidance=False, **options)
        turn = self.pipe.tokenizer.apply_chat_template(
            [{"role": "user", "content": text}], tokenize=False, add_generation_prompt=True, enable_thinking=True
        )
        report_truncation(text, token_count(self.pipe, self.pipe.tokenizer, turn), len(tokens))
        return Embeddings(tokens[None])

    def prompt_embeds(self, inputs: Inputs) -> Tensor:
        """The texts come as a list. This has the longest one in every row."""
        texts: list[Tensor] = inputs["cap_feats"]
        return max(texts, key=len).expand(len(texts), -1, -1)

    def prompt_length(self, inputs: Inputs) -> int:
        return -(-super().prompt_length(inputs) // MULTIPLE) * MULTIPLE

    def guided_rows(self, call: Call) -> list[bool]:
        """Conditional rows come first. `cfg_truncation` drops the others part of the way through."""
        times, pipe = call.inputs["t"], self.pipe
        if "pictures" not in call.memo:
            cut = getattr(pipe, "_cfg_truncation", None)
            doubled = pipe.do_classifier_free_guidance and not (cut is not None and times[0].item() > cut)
            call.memo["pictures"] = len(times) // 2 if doubled else len(times)
        return [row < call.memo["pictures"] for row in range(len(times))]

    def prepare(self, call: Call, negative: Embeddings, exact: bool) -> Prepared:
        return super().prepare(call, negative.unpadded(), exact)

    def as_prompt(self, inputs: Inputs, negative: Embeddings) -> Inputs:
        patch = inputs.get("patch_size", 2)  # one token of image, as the image has a refiner too
        image = inputs["x"][0][..., :patch, :patch].contiguous()
        return {"x": [image], "t": inputs["t"][:1], "cap_feats": list(negative.prompt_embeds)}

    def positions(self, block_inputs: Inputs, text: slice) -> tuple[Tensor, ...]:
        """Relative to the first image token."""
        table = block_inputs["freqs_cis"][0]
        return (table[text] * table[0].conj(),)

    def batch_positions(self, texts: list[Text], length: int) -> list[Tensor]:
        return [stack([text.positions[0] for text in texts], length)]

    def extend(self, block_inputs: Inputs, positions: tuple[Tensor, ...]) -> None:
        table = block_inputs["freqs_cis"]
        block_inputs["freqs_cis"] = torch.cat([table, positions[0] * table[:, :1]], 1)
