"""What a method is given, and what it must do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from ...errors import OrthonegError
from ..gates import Gate
from ..kernels import Attended, wide


class Parts(NamedTuple):
    """What the image queries found in each group of keys, each under a softmax of its own."""

    image: Attended
    prompt: Attended
    negatives: list[Attended]
    words: Tensor  # the direction of Z⁺_I2T: `prompt.out`, less the padding's share where a family leaves that out
    first: int = 0  # the first of these image tokens; a CPU works through them in chunks
    step: int = 0  # from the top of the whole schedule
    timestep: float = 0.0  # the scheduler's for that step, from 1000 down
    block: int = 0  # among the joint blocks
    blank: Attended | None = None  # the empty prompt, for a method that `anchors`
    keep: Sequence[Attended] = ()  # the texts to protect, for one that `uses_keep`
    gates: Sequence[Gate] = ()  # one for each negative, if the method `anchors`
    cross: bool = False  # in cross-attention, where `image` has no weight


def blend_(image: Attended, text: Attended) -> Tensor:
    """Turn `image.out`, in place, into the output of one softmax over both groups of keys."""
    return image.out.lerp_(text.out, share(text, image, text.out.dtype))


def blended(image: Attended, text: Attended) -> Tensor:
    """The same as a new tensor, in float32 or wider."""
    dtype = wide(text.out.dtype)
    return image.out.to(dtype).lerp(text.out.to(dtype), share(text, image))


def share(text: Attended, image: Attended, dtype: torch.dtype | None = None) -> Tensor:
    """The weight that a text gets in a softmax over that text and the image."""
    odds = text.lse - image.lse
    return rounded(dtype or odds.dtype, torch.sigmoid, odds)


def rounded(dtype: torch.dtype, function: Callable[..., Tensor], first: Tensor, *others: Tensor) -> Tensor:
    """The function's result in `dtype`, by one device operation and not two. It has the shape of `first`."""
    if torch.compiler.is_dynamo_compiling():
        return function(first, *others).to(dtype)
    return function(first, *others, out=torch.empty_like(first, dtype=dtype))


class Method(ABC):
    """A rule for the image rows of an attention. In cross-attention, every text's share against the image is 1."""

    end_tokens: ClassVar[bool] = False  # on SD3, sum the texts' values only up to their end tokens
    padded: ClassVar[bool] = True  # the negative keeps its padding...
    folds: ClassVar[bool] = True  # ...which may be folded
    shares_image: ClassVar[bool] = True  # else the negative has an image stream of its own
    anchors: ClassVar[bool] = False  # it gets the blank, and each concept of a list apart, with a gate
    uses_keep: ClassVar[bool] = False
    joint_only: ClassVar[bool] = False  # it means nothing in cross-attention

    @abstractmethod
    def guide_(self, parts: Parts, strengths: list[Tensor]) -> None:
        """Write the guided output into `parts.image.out`. Any other tensor in `parts` may be overwritten too.

        `strengths` has one (batch, 1, 1, 1) tensor for each negative, or (batch, 1, tokens, 1) under a mask.
        Where it is zero, the output must be the plain one.
        """

    def blend_texts_(self, texts: list[tuple[Attended, Attended]], strengths: list[Tensor]) -> None:
        """If it `guides_text`: finish the text rows, the prompt's first, from what each found in I and in itself."""
        for image, own in texts:
            blend_(image, own)

    def begin(self, conditional: list[bool]) -> None:  # noqa: B027  few methods keep state
        """A pipeline call starts, with these rows of its batch conditional."""

    @property
    def guides_text(self) -> bool:
        return False

    def check_strength(self, strength: float) -> None:  # noqa: B027  most methods take any
        """Refuse a strength above zero at which the method would do nothing."""

    def check_keep(self, keep: Sequence[object]) -> None:
        if keep and not self.uses_keep:
            raise OrthonegError("only the methods anchored and orthogonal can protect a text", "keep")

    def default_strength(self, steps: int) -> float:
        return 2.0 if steps < 12 else 4.0

    def cross_strength(self, steps: int) -> float:
        """The default in cross-attention."""
        return self.default_strength(steps)

    def default_start(self, steps: int) -> int:
        return steps * 2 // 28


class Baseline(Method):
    """The methods that the paper compares with guide every step."""

    def default_start(self, steps: int) -> int:
        return 0
