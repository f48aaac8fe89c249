"""Other libraries' attention, for the one large call. Each is imported only if the user has chosen it."""

from importlib import import_module

from torch import Tensor

from .kernels import Attended, Backend


def sage(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, scale: float) -> Attended:
    out, lse = import_module("sageattention").sageattn(q, k, v, tensor_layout="HND", sm_scale=scale, return_lse=True)
    return Attended(out, lse.unsqueeze(-1))


def flash_attn(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, scale: float) -> Attended:
    function = import_module("flash_attn").flash_attn_func
    out, lse, *_ = function(*tokens_first(q, k, v), softmax_scale=scale, return_attn_probs=True)
    return heads_first(out, lse)


def xformers(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, scale: float) -> Attended:
    function = import_module("xformers.ops").memory_efficient_attention_forward_requires_grad
    return heads_first(*function(*tokens_first(q, k, v), scale=scale))


def tokens_first(*tensors: Tensor) -> list[Tensor]:
    return [x.transpose(1, 2) for x in tensors]


def heads_first(out: Tensor, lse: Tensor) -> Attended:
    """From (batch, tokens, heads, features), and (batch, heads, tokens), which some kernels pad."""
    return Attended(out.transpose(1, 2), lse[:, :, : out.shape[1], None])


SAGE = Backend("SageAttention", sage, quantised=True)
FLASH_ATTN = Backend("FlashAttention", flash_attn)
XFORMERS = Backend("xformers", xformers)
