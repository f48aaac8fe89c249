"""Attention that also returns the log-sum-exp of its scores. Tensors are (batch, heads, tokens, features).

Public attention in torch never returns it, so the fused kernels are private operators. Each is checked
against the matmul form before its first use.
"""

import warnings
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend
from torch.nn.functional import pad

from ..errors import first_line

aten = torch.ops.aten

MASKED = -30000.0  # finite in float16. The kernels give a wrong log-sum-exp for a row of minus infinities.
SCORES_PER_CHUNK = 2**25


class Attended(NamedTuple):
    out: Tensor
    lse: Tensor  # (batch, heads, tokens, 1), float32 or wider

    def rows(self, span: slice) -> "Attended":
        return Attended(self.out[:, :, span], self.lse[:, :, span])


def wide(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def matmul(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, scale: float) -> Attended:
    """Any device. Works through the queries in chunks, so that the whole score matrix never exists."""
    dtype = wide(q.dtype)
    keys, values = k.to(dtype).mT * scale, v.to(dtype)
    size = max(1, SCORES_PER_CHUNK // k.shape[:3].numel())
    outs, lses = [], []
    for start in range(0, q.shape[2], size):
        scores = q[:, :, start : start + size].to(dtype) @ keys
        if bias is not None:
            scores += bias if bias.shape[2] == 1 else bias[:, :, start : start + size]
        outs.append((scores.softmax(-1) @ values).to(q.dtype))
        lses.append(scores.logsumexp(-1, keepdim=True))
    return Attended(torch.cat(outs, 2), torch.cat(lses, 2))


def cpu(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, scale: float) -> Attended:
    mask = None if bias is None else bias.to(wide(q.dtype))
    # Hosts interleave the heads. The kernel reads each head's keys many times, and is faster with them side by side.
    k, v = k.contiguous(), v.contiguous()
    out, lse = aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, attn_mask=mask, scale=scale)
    return Attended(out, lse.unsqueeze(-1))


def flash(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, scale: float) -> Attended:
    out, lse, *_ = aten._scaled_dot_product_flash_attention(q, k, v, scale=scale)
    return Attended(out, lse.unsqueeze(-1))


def cudnn(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, scale: float) -> Attended:
    out, lse, *_ = aten._scaled_dot_product_cudnn_attention(q, k, v, None, True, scale=scale)
    return Attended(out, lse.reshape(*q.shape[:3], 1))


def efficient(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, scale: float) -> Attended:
    keys = k.shape[2]
    if bias is not None:  # the kernel wants the full shape, and rows that start on multiples of 16
        bias = pad(bias.to(q.dtype), (0, 16 - keys % 16)).narrow(-1, 0, keys).expand(*q.shape[:3], keys)
    out, lse, *_ = aten._scaled_dot_product_efficient_attention(q, k, v, bias, True, scale=scale)
    return Attended(out, lse.narrow(-1, 0, q.shape[2]).unsqueeze(-1))


Kernel = Callable[[Tensor, Tensor, Tensor, Tensor | None, float], Attended]
KERNELS: dict[str, Kernel] = {kernel.__name__: kernel for kernel in (matmul, cpu, flash, cudnn, efficient)}


def candidates(probe: Tensor, plain: bool) -> list[str]:
    """The fused kernels that might serve, best first. `plain` means no bias and more than one query and key."""
    if probe.device.type == "cpu":
        return ["cpu"]
    if probe.device.type != "cuda" or probe.dtype == torch.float64:
        return []
    if not plain or probe.dtype == torch.float32:
        return ["efficient"]
    # Start with the kernel that torch gives the unguided model on this card.
    if torch._fused_sdp_choice(probe, probe, probe) == SDPBackend.CUDNN_ATTENTION.value:
        return ["cudnn", "flash", "efficient"]
    return ["flash", "cudnn", "efficient"]


@cache
def checked_kernel(device: torch.device, dtype: torch.dtype, features: int, plain: bool) -> str:
    """Name the first fused kernel that runs here and agrees with the matmul form."""
    generator = torch.Generator().manual_seed(0)
    q, k, v = torch.randn(3, 2, 45, 3, features, generator=generator, device="cpu").to(device, dtype).transpose(2, 3)
    k, v = k[:, :, 8:], v[:, :, 8:]
    bias = None if plain else torch.randn(2, 1, 1, 37, generator=generator, device="cpu").to(device, dtype)
    expected = matmul(q, k, v, bias, features**-0.5)
    tolerance = max(8 * torch.finfo(dtype).eps, 5e-3 if q.is_cuda else 1e-4)  # CUDA may multiply in TF32
    failures = []
    for name in candidates(q, plain):
        try:
            got = KERNELS[name](q, k, v, bias, features**-0.5)
            torch.testing.assert_close(got, expected, atol=tolerance, rtol=0)
        except torch.OutOfMemoryError:
            raise
        except (AssertionError, AttributeError, RuntimeError, TypeError) as error:
            failures.append(f"{name}: {first_line(error)}")
        else:
            return name
    if failures:
        warnings.warn(f"no fused attention passed its check ({'; '.join(failures)}); using a slower form", stacklevel=2)
    return "matmul"


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def kernel_name(device: torch.device, dtype: torch.dtype, features: int, plain: bool) -> str:
    return checked_kernel(device, dtype, features, plain)


def attend(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None = None, scale: float | None = None) -> Attended:
    """softmax(scale·qkᵀ + bias)·v. `bias` is (batch or 1, heads or 1, queries or 1, keys)."""
    if k.shape[2] == 0:  # the CPU kernel would kill the process
        raise ValueError("attention needs at least one key")
    q, k, v = (x if x.stride(-1) == 1 else x.contiguous() for x in (q, k, v))  # else silently wrong
    features = int(q.shape[3])
    plain = False
    if bias is not None:
        bias = bias.to(q.device)
    elif q.shape[2] > 1 and k.shape[2] > 1:
        plain = True
    kernel = KERNELS[kernel_name(q.device, q.dtype, features, plain)]
    return kernel(q, k, v, bias, features**-0.5 if scale is None else scale)
