"""Guidance must act or say that it could not. A plain picture never passes for a guided one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from ..errors import OrthonegError


class Core(ABC):
    """Stands in for the core of the joint attentions, during one call of a model."""

    def __init__(self) -> None:
        self.finished = False  # the call is over
        self.attended = False  # in the block that is running
        self.acted = False  # in any block
        self.missed = False  # some block ran without it

    def takes(self, q: Tensor, k: Tensor) -> bool:
        """If true, the host must call `attend`."""
        if self.finished or not self.is_joint(q, k):
            return False
        self.attended = self.acted = True
        return True

    @abstractmethod
    def is_joint(self, q: Tensor, k: Tensor) -> bool:
        """Tell the attention over text and image from a block's others, such as an IP-Adapter's."""

    @abstractmethod
    def attend(self, block: int, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scale: float | None) -> Tensor:
        """Tensors are (batch, heads, tokens, features)."""


@dataclass
class Outcome:
    """Of one picture's sampling."""

    due: bool = False  # some step was to be guided
    acted: bool = False

    def note(self, core: Core, guided: bool, cache_skips: Literal["blocks", "attention"] | None, advice: str) -> None:
        """After a call of the model. `cache_skips` is the smallest thing that a step cache may rightly leave out."""
        self.due |= guided
        self.acted |= guided and core.acted
        if (core.missed and cache_skips != "attention") or (not core.acted and cache_skips is None):
            raise OrthonegError(f"the negative could not act: a block's attention never reached orthoneg. {advice}")

    def check(self) -> None:
        """After the last step."""
        if self.due and not self.acted:
            raise OrthonegError("the negative could not act: a step cache, or another patch, skipped every guided step")
