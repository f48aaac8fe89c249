"""Attention that also returns the log-sum-exp of its scores. Tensors are (batch, heads, tokens, features).

Public attention in torch never returns it, so the fused kernels are private operators. Each is checked
against the matmul form before its first use.
"""

import math
import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch._subclasses import FakeTensor
from torch.nn.attention import SDPBackend
from torch.nn.functional import pad
from torch.utils.weak import WeakTensorKeyDictionary

from ..errors import first_line

aten = torch.ops.aten

MASKED = -30000.0  # finite in float16. The kernels give a wrong log-sum-exp for a row of minus infinities.
SCORES_PER_CHUNK = 2**25
FEW_KEYS = 512  # up to which cuDNN is avoided: it builds a plan for each new shape, and texts have many
QUANTISED_TOLERANCE = 0.2  # a log-sum-exp in base 2, or without its correction for smoothed keys, errs by over 1
READY_BIASES = WeakTensorKeyDictionary()  # every block has the same few, and each is converted once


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
    bias = None if bias is None else bias.to(q.device)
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


def aligned(bias: Tensor, q: Tensor) -> Tensor:
    """Like `q`, and with rows that start on multiples of 16."""
    ready = None if torch.compiler.is_dynamo_compiling() else READY_BIASES.get(bias)
    if ready is None or (ready.device, ready.dtype) != (q.device, q.dtype):
        keys = bias.shape[3]
        ready = pad(bias.to(q), (0, 16 - keys % 16)).narrow(-1, 0, keys)
        if not torch.compiler.is_dynamo_compiling():
            READY_BIASES[bias] = ready
    return ready


def efficient(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, scale: float) -> Attended:
    bias = None if bias is None else aligned(bias, q).expand(*q.shape[:3], k.shape[2])
    out, lse, *_ = aten._scaled_dot_product_efficient_attention(q, k, v, bias, True, scale=scale)
    return Attended(out, lse.narrow(-1, 0, q.shape[2]).unsqueeze(-1))


Kernel = Callable[[Tensor, Tensor, Tensor, Tensor | None, float], Attended]


def in_base_two(kernel: Kernel, q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, scale: float) -> Attended:
    """For older ROCm."""
    out, lse = kernel(q, k, v, bias, scale)
    return Attended(out, lse * math.log(2))


KERNELS: dict[str, Kernel] = {kernel.__name__: kernel for kernel in (matmul, cpu, flash, cudnn, efficient)}
KERNELS |= {f"{name} in base 2": partial(in_base_two, KERNELS[name]) for name in ("flash", "efficient")}


class Backend(NamedTuple):
    """The attention that a user has chosen in place of torch's default."""

    name: str
    kernel: Kernel | None = None  # None: it returns no log-sum-exp
    quantised: bool = False


def route(x: Tensor) -> str:
    """The kind of device. Fake tensors go CUDA's way, so that its costs can be counted on any machine."""
    return "cuda" if isinstance(x, FakeTensor) else x.device.type


def turned_on() -> tuple[str, ...]:
    cuda = torch.backends.cuda
    switches = {"flash": cuda.flash_sdp_enabled, "cudnn": cuda.cudnn_sdp_enabled}
    return tuple(name for name, on in (switches | {"efficient": cuda.mem_efficient_sdp_enabled}).items() if on())


def candidates(probe: Tensor, plain: bool, allowed: tuple[str, ...]) -> list[str]:
    """The fused kernels that might serve, best first. `plain` means no bias and more than one query and key."""
    if probe.device.type == "cpu":
        return ["cpu"]
    names = ["flash", "cudnn", "efficient"] if plain and probe.dtype.itemsize == 2 else ["efficient"]
    names = [name for name in names if name in allowed and probe.dtype != torch.float64]
    if probe.device.type != "cuda":
        return [name for name in names if (probe.device.type, name) == ("xpu", "flash")]
    # Start with the kernel that torch gives the unguided model on this card.
    if "cudnn" in names and torch._fused_sdp_choice(probe, probe, probe) == SDPBackend.CUDNN_ATTENTION.value:
        names.sort(key=lambda name: name != "cudnn")
    return names + [f"{name} in base 2" for name in names if torch.version.hip and name != "cudnn"]


def probes(device: torch.device, dtype: torch.dtype, features: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Queries, keys, values and a bias. The keys have a mean, which some kernels take off and must put back."""
    generator = torch.Generator().manual_seed(0)
    q, k, v = torch.randn(3, 2, 173, 3, features, generator=generator, device="cpu").to(device, dtype).transpose(2, 3)
    bias = torch.randn(2, 1, 1, 165, generator=generator, device="cpu").to(device, dtype)
    return q, (k + 0.5)[:, :, 8:], v[:, :, 8:], bias


def failure(kernel: Kernel, q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, loose: bool = False) -> str | None:
    """Why a kernel does not run here, or does not agree with the matmul form."""
    tolerance = max(8 * torch.finfo(q.dtype).eps, 1e-4 if q.is_cpu else 5e-3)  # a GPU may multiply in TF32
    expected = matmul(q, k, v, bias, q.shape[3] ** -0.5)
    try:
        got = kernel(q, k, v, bias, q.shape[3] ** -0.5)
        torch.testing.assert_close(got, expected, atol=QUANTISED_TOLERANCE if loose else tolerance, rtol=0)
    except torch.OutOfMemoryError:
        raise
    except (AssertionError, AttributeError, ImportError, LookupError, RuntimeError, TypeError, ValueError) as error:
        return first_line(error)
    return None


@cache
def checked_kernel(
    device: torch.device, dtype: torch.dtype, features: int, plain: bool, allowed: tuple[str, ...]
) -> str:
    """Name the first fused kernel that passes its check."""
    (q, k, v, bias), failures = probes(device, dtype, features), []
    for name in candidates(q, plain, allowed):
        if (reason := failure(KERNELS[name], q, k, v, None if plain else bias)) is None:
            return name
        failures.append(f"{name}: {reason}")
    if plain or failures:  # else the call is a small one, or has a mask that no kernel of this device takes
        why = "; ".join(failures) or "there is none, or it is turned off"
        message = f"no fused attention of torch's gives a log-sum-exp on {device} in {dtype} ({why})"
        warnings.warn(f"{message}; guided steps use a slower form, in float32", stacklevel=2)
    return "matmul"


@cache
def checked_backend(backend: Backend, device: torch.device, dtype: torch.dtype, features: int) -> bool:
    reason: str | None = "it returns no log-sum-exp"
    if backend.kernel is not None:
        reason = failure(backend.kernel, *probes(device, dtype, features)[:3], None, backend.quantised)
    if reason is not None:
        used = checked_kernel(device, dtype, features, True, turned_on())
        warnings.warn(
            f"guided steps cannot use {backend.name} ({reason}); they use torch's {used} kernel", stacklevel=2
        )
    return reason is None


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def kernel_name(device: torch.device, dtype: torch.dtype, features: int, plain: bool, small: bool = False) -> str:
    allowed = turned_on()
    if small:
        allowed = tuple(name for name in allowed if name != "cudnn") or allowed
    return checked_kernel(device, dtype, features, plain, allowed)


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None = None,
    scale: float | None = None,
    backend: Backend | None = None,
) -> Attended:
    """softmax(scale·qkᵀ + bias)·v. `bias` is (batch or 1, heads or 1, queries or 1, keys)."""
    if k.shape[2] == 0:  # the CPU kernel would kill the process
        raise ValueError("attention needs at least one key")
    q, k, v = (x if x.stride(-1) == 1 else x.contiguous() for x in (q, k, v))  # else silently wrong
    kind, plain = (q.device, q.dtype, int(q.shape[3])), bias is None and bool(q.shape[2] > 1 and k.shape[2] > 1)
    if isinstance(q, FakeTensor):
        kernel = KERNELS["flash" if plain else "efficient"]
    elif backend is not None and plain and checked_backend(backend, *kind) and backend.kernel is not None:
        kernel = backend.kernel
    else:
        kernel = KERNELS[kernel_name(*kind, plain, bool(k.shape[2] <= FEW_KEYS))]
    return kernel(q, k, v, bias, q.shape[3] ** -0.5 if scale is None else scale)
