"""Replaces the core of an attention and keeps the rest: the stock processor still projects, normalises and rotates."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, wraps
from typing import Any, Protocol

import torch
from diffusers import AttentionBackendName, attention_backend
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

from ..patching import shadowed


class Core(Protocol):
    def is_joint(self, q: Tensor, k: Tensor) -> bool:
        """Tell the attention over text and image from others in the same processor, such as an IP-Adapter's."""

    def attend(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scale: float | None) -> Tensor: ...


class Intercept(TorchFunctionMode):
    def __init__(self, core: Core) -> None:
        super().__init__()
        self.core = core

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is scaled_dot_product_attention:
            return self.attention(*args, **kwargs)
        if func is Tensor.unflatten:  # torch.compile cannot trace the method under a mode
            func = torch.unflatten
        return func(*args, **kwargs)

    def attention(
        self, query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None, *args: Any, **kwargs: Any
    ) -> Tensor:
        if not self.core.is_joint(query, key):
            return scaled_dot_product_attention(query, key, value, attn_mask, *args, **kwargs)
        device = query.device.type
        if not torch.is_autocast_enabled(device):
            return self.core.attend(query, key, value, attn_mask, kwargs.get("scale"))
        query, key, value = (x.to(torch.get_autocast_dtype(device)) for x in (query, key, value))
        with torch.autocast(device, enabled=False):
            return self.core.attend(query, key, value, attn_mask, kwargs.get("scale"))


@cache
def wrapper_of(stock_class: Any) -> type:
    """A class for each stock class, because attention modules filter keywords by their processor's signature."""

    class GuidedProcessor:
        def __init__(self, stock: Any, core: Core) -> None:
            self.stock, self.core = stock, core

        @wraps(stock_class.__call__)
        def __call__(self, *args: Any, **kwargs: Any) -> Any:
            with Intercept(self.core):
                return self.stock(*args, **kwargs)

    return GuidedProcessor


@contextmanager
def cores_replaced(attentions: list[Any], cores: Sequence[Core]) -> Iterator[None]:
    """Only the native backend passes through torch's attention, so guided calls use that one."""
    with ExitStack() as stack:
        stack.enter_context(attention_backend(AttentionBackendName.NATIVE))
        for attention, core in zip(attentions, cores, strict=True):
            stock = attention.processor
            if getattr(stock, "_attention_backend", None) is not None:
                stack.enter_context(shadowed(stock, "_attention_backend", None))
            stack.enter_context(shadowed(attention, "processor", wrapper_of(stock.__class__)(stock, core)))
        yield
