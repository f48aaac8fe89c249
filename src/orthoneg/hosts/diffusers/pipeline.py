"""Reads a pipeline and its transformer's arguments, by its family's description."""

import math
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from ...engine.patches import Inputs, Patches, unwrapped
from ...engine.places import Places
from ...families import family_of
from ...families.tokens import blocks_in

TEXT_PARTS = ("text_encoder", "tokenizer", "processor", "t5_tokenizer", "text_conditioner", "connectors")


@dataclass(frozen=True)
class Call:
    """One call of the transformer."""

    forward: Callable[..., Any]
    inputs: Inputs
    context: str | None = None  # the name that the pipeline gave `cache_context`
    repeat: int = 0  # earlier calls in the same step
    request: Inputs = field(default_factory=dict)  # what the pipeline passed to `encode_prompt`
    memo: dict[Any, Any] = field(default_factory=dict)  # lasts for the pipeline's call
    patches: Patches = field(default_factory=Patches)


class PipelineView:
    def __init__(self, pipe: Any, pipeline: str | None = None) -> None:
        """`pipeline` names the class, for an object that only has a transformer."""
        self.pipe = pipe
        self.family = family_of(*[pipeline] if pipeline else [kind.__name__ for kind in type(pipe).__mro__])
        self.adapter = self.family.diffusers
        self.name = next(iter(self.models()), self.adapter.models[0])  # of the one that was called last

    def models(self) -> dict[str, Any]:
        """Wan 2.2 has two on one schedule."""
        return {name: model for name in self.adapter.models if (model := getattr(self.pipe, name, None)) is not None}

    def each_model(self) -> Iterator["PipelineView"]:
        for name in self.models() or [self.name]:
            (view := copy(self)).name = name
            yield view

    @property
    def model(self) -> Any:
        """As the pipeline has it."""
        return getattr(self.pipe, self.name, None)

    @property
    def transformer(self) -> Any:
        """Or the U-Net, without any wrapper of torch.compile's."""
        return unwrapped(self.model)

    @property
    def is_demo(self) -> bool:
        return type(getattr(self.pipe, "tokenizer", None)).__name__ == "DemoTokenizer"

    def text_parts(self) -> dict[str, Any]:
        parts = self.pipe.components.items()
        return {name: part for name, part in parts if name.startswith(TEXT_PARTS)}

    def missing_text_part(self) -> str | None:
        """The name of one that was dropped, or moved to the meta device with no hook to bring it back."""

        def is_gone(part: Any) -> bool:
            on_meta = isinstance(part, nn.Module) and str(getattr(part, "device", "")) == "meta"
            return part is None or (on_meta and not any(hasattr(module, "_hf_hook") for module in part.modules()))

        needed = {name: part for name, part in self.text_parts().items() if name not in self.adapter.optional}
        return next((name for name, part in needed.items() if is_gone(part)), None)

    def default_method(self, has_blank: bool = False) -> str:
        anchored = self.is_demo or self.family.method == "anchored"
        return "anchored" if anchored and (has_blank or not self.missing_text_part()) else "orthogonal"

    def blocks(self) -> list[nn.Module]:
        if self.adapter.cross:
            return blocks_in(self.transformer, self.adapter.blocks, self.adapter.cross[0].name)
        return [block for name in self.adapter.blocks for block in getattr(self.transformer, name)]

    def attentions(self) -> list[Any]:
        """Those that are guided. Any audio's come last."""
        names, blocks = [cross.name for cross in self.adapter.cross] or [self.adapter.attention], self.blocks()
        return [getattr(block, name) for name in names for block in blocks]

    def places(self, inputs: Inputs) -> Places:
        grids, audio = self.adapter.grids(inputs), range(len(self.blocks()), len(self.attentions()))
        return Places(grids, math.prod(grids[0]) * self.family.picture_last, self.family.unet, audio)

    def text_features(self, inputs: Inputs) -> tuple[int, ...]:
        """The shape of a negative's token. Any for the audio lies beside that for the picture."""
        widths = [inputs[cross.text].shape[2] for cross in self.adapter.cross]
        return (sum(widths),) if widths else tuple(self.prompt_embeds(inputs).shape[2:])

    def text_norms(self) -> list[Any]:
        lists = self.adapter.text_norms.items()
        return [getattr(block, norm) for name, norm in lists for block in getattr(self.transformer, name)]

    def prompt_embeds(self, inputs: Inputs) -> Tensor:
        """Where the texts come as a list, this has the longest one in every row."""
        texts = inputs[self.adapter.text]
        return texts if isinstance(texts, Tensor) else max(texts, key=len).expand(len(texts), -1, -1)

    def prompt_length(self, inputs: Inputs) -> int:
        return self.family.padded(self.prompt_embeds(inputs).shape[1])

    def guided_rows(self, call: Call) -> list[bool]:
        """Which rows of the batch are conditional."""
        rows, pipe = len(self.prompt_embeds(call.inputs)), self.pipe
        match self.adapter.cfg:
            case "named call":
                return [call.context != "uncond"] * rows
            case "second call":
                return [call.repeat == 0] * rows
            case "guider":
                return [getattr(pipe, "guider", None) is None or pipe.guider.is_conditional] * rows
            case "first half":  # guidance by a perturbed model adds calls with the conditional half alone
                perturbed = call.inputs.get("skip_layers") is not None or str(call.context).startswith("uncond_")
                doubled = pipe.do_classifier_free_guidance and not perturbed
                return [not doubled or row >= rows // 2 for row in range(rows)]
            case "second half":  # `cfg_truncation` drops that half part of the way through
                if "pictures" not in call.memo:
                    cut = getattr(pipe, "_cfg_truncation", None)
                    doubled = pipe.do_classifier_free_guidance and (cut is None or call.inputs["t"][0].item() <= cut)
                    call.memo["pictures"] = rows // 2 if doubled else rows
                return [row < call.memo["pictures"] for row in range(rows)]
