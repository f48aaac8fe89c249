"""What a method is given, and what it must do."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from torch import Tensor

from ..kernels import Attended


class Parts(NamedTuple):
    """What the image queries found in each group of keys, each under a softmax of its own."""

    image: Attended
    prompt: Attended
    negatives: list[Attended]
    words: Tensor  # the direction of Z⁺_I2T: `prompt.out`, less the padding's share where a family leaves that out


def blend_(image: Attended, text: Attended) -> Tensor:
    """Turn `image.out`, in place, into the output of one softmax over both groups of keys."""
    return image.out.lerp_(text.out, share(text, image).to(text.out.dtype))


def share(text: Attended, image: Attended) -> Tensor:
    """The weight that a text gets in a softmax over that text and the image."""
    return (text.lse - image.lse).sigmoid()


class Method(ABC):
    """A rule for the image rows of a joint attention."""

    @abstractmethod
    def guide_(self, parts: Parts, strengths: list[Tensor]) -> None:
        """Write the guided output into `parts.image.out`. Any other tensor in `parts` may be overwritten too.

        `strengths` has one (batch, 1, 1, 1) tensor for each negative. Rows at zero must get the plain output.
        """

    def default_strength(self, steps: int) -> float:
        return 2.0 if steps < 12 else 4.0

    def default_start(self, steps: int) -> int:
        return steps * 2 // 28
