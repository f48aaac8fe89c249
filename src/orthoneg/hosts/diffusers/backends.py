"""The attention backend that the user has chosen in diffusers, as a kernel with a log-sum-exp."""

from functools import cache, partial
from typing import Any

from diffusers import AttentionBackendName
from diffusers.models.attention_dispatch import _HUB_KERNELS_REGISTRY, _AttentionBackendRegistry, dispatch_attention_fn
from torch import Tensor

from ...guidance.backends import XFORMERS, heads_first, tokens_first
from ...guidance.kernels import KERNELS, Attended, Backend

NATIVE = {
    "_native_cudnn": "cudnn",
    "_native_flash": "flash",
    "_native_efficient": "efficient",
    "_native_math": "matmul",
}
DISPATCHED = ("flash", "flash_hub", "_flash_3", "_flash_3_hub", "aiter_fa2_hub", "sage", "sage_hub")


def dispatched(name: str, q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, scale: float) -> Attended:
    asks = {"return_attn_probs" if name == "_flash_3_hub" else "return_lse": True}
    found: Any = dispatch_attention_fn(
        *tokens_first(q, k, v), scale=scale, attention_kwargs=asks, backend=AttentionBackendName(name)
    )
    out, lse, *_ = found
    return heads_first(out, lse.mT if name == "_flash_3" else lse)


def flash_4(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, scale: float) -> Attended:
    """diffusers does not ask this one for its log-sum-exp."""
    function: Any = _HUB_KERNELS_REGISTRY[AttentionBackendName.FLASH_4_HUB].kernel_fn
    return heads_first(*function(*tokens_first(q, k, v), softmax_scale=scale, return_lse=True))


@cache
def backend_named(name: str) -> Backend | None:
    if name in NATIVE:
        return Backend(name, KERNELS[NATIVE[name]])
    if name in DISPATCHED or name.startswith("_sage_qk"):
        return Backend(name, partial(dispatched, name), quantised="sage" in name)
    return {"native": None, "xformers": XFORMERS, "flash_4_hub": Backend(name, flash_4)}.get(name, Backend(name))


def chosen_backend(processor: Any) -> Backend | None:
    if not hasattr(processor, "_attention_backend"):  # it calls torch itself
        return None
    name = processor._attention_backend or _AttentionBackendRegistry.get_active_backend()[0]
    return backend_named(AttentionBackendName(name).value)
