"""What a step would cost a GPU, counted on any machine.

All that depends on a weight is a fake tensor, which takes CUDA's route through the guidance, and is never computed.
"""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import astuple, dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.flop_counter import flop_registry, sdpa_flop_count

from ...engine.patches import Patches
from ...errors import OrthonegError
from ...guidance.fusing import fused, fuses, on_copies, twin
from ...guidance.methods import Method, Parts

aten = torch.ops.aten

FREE = (aten.promote_types, aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty, aten._unsafe_view)
GATHERS = (aten.index, aten.index_select, aten.embedding)  # they read only what they write
WAITING = (aten._local_scalar_dense, aten.nonzero, aten.equal, aten.lift_fresh)  # the last copies a list to the device


@dataclass
class Counts:
    operations: int = 0
    bytes: int = 0  # that operations read and write, with no credit for caches
    weights: int = 0  # bytes of weights used, which streamed offloading would upload
    waits: int = 0  # of the host for the device
    flops: int = 0

    def __sub__(self, other: "Counts") -> "Counts":
        return Counts(*(own - theirs for own, theirs in zip(astuple(self), astuple(other), strict=True)))


def stored_bytes(tree: Any) -> int:
    """Without the repeats of an expanded tensor."""
    tensors = [x for x in tree_leaves(tree) if isinstance(x, Tensor)]
    return sum(
        x.itemsize * torch.Size(n for n, step in zip(x.shape, x.stride(), strict=True) if step).numel() for x in tensors
    )


class AsOnCuda(TorchFunctionMode):
    def __init__(self, counts: Counts) -> None:
        super().__init__()
        self.counts = counts

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (nn.functional.rms_norm, torch.rms_norm):  # one kernel there, and several on a CPU
            weight = args[2] if len(args) > 2 else (kwargs or {}).get("weight")
            return args[0].clone() if weight is None else (args[0] * weight).to(args[0].dtype)
        self.counts.waits += func in (Tensor.tolist, Tensor.cpu, Tensor.numpy)
        return func(*args, **(kwargs or {}))


class Counter(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.fake, self.counts = FakeTensorMode(allow_non_fake_inputs=True), Counts()
        self.schedules: dict[str, tuple[int, int]] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, kind = kwargs or {}, func.overloadpacket
        inputs = tree_leaves([args, {name: value for name, value in kwargs.items() if name != "out"}])
        weights = [x for x in inputs if isinstance(x, nn.Parameter)]
        with self.fake if weights or any(isinstance(x, FakeTensor) for x in inputs) else nullcontext():
            output = func(*args, **kwargs)
        if func.namespace != "aten":
            return output
        self.counts.weights += stored_bytes(weights)
        self.counts.waits += kind in WAITING
        if "attention" in kind.__name__:
            self.counts.flops += sdpa_flop_count(*(x.shape for x in args[:3]))
        elif kind in flop_registry:
            self.counts.flops += flop_registry[kind](*args, **kwargs, out_val=output)
        if not func.is_view and kind not in FREE:
            read = output if kind in GATHERS else inputs[1:] if kind is aten.copy_ else inputs
            self.counts.operations += 1
            self.counts.bytes += stored_bytes([read, output[:2] if "attention" in kind.__name__ else output])
        return output

    def fused_merge(self, method: Method, parts: Parts, strengths: list[Tensor]) -> None:
        if not fuses(method, parts):
            return method.guide_(parts, strengths)
        if (
            key := repr([[x.shape for x in tree_leaves(parts) if isinstance(x, Tensor)], len(strengths)])
        ) not in self.schedules:
            with _disable_current_modes(), torch._C.DisableTorchFunction():
                self.schedules[key] = triton_schedule(method, parts, strengths)
        self.counts.operations += self.schedules[key][0]
        self.counts.bytes += self.schedules[key][1]
        return None


def triton_schedule(method: Method, parts: Parts, strengths: list[Tensor]) -> tuple[int, int]:
    """The number of kernels that the compiler plans for a merge, and their bytes. It is stopped before it makes any."""
    kernels: list[int] = []

    def stop(nodes: list[Any]) -> list[Any]:
        kernels.extend(node.get_read_write_buffers_sizes() for node in nodes)
        raise InterruptedError

    real = tree_map_only(
        Tensor, lambda x: torch.empty_like(torch.empty_strided(x.shape, x.stride(), dtype=x.dtype)), parts
    )
    real = real._replace(words=real.prompt.out) if parts.words is parts.prompt.out else real
    options: dict[str, Any] = {"cpu_backend": "triton", "_post_fusion_custom_pass": stop, "fx_graph_cache": False}
    with suppress(torch._dynamo.exc.TorchDynamoException):
        torch.compile(twin(on_copies), fullgraph=True, dynamic=False, options=options)(method, real, strengths)
    if not kernels:
        raise OrthonegError("this version of torch does not show the kernels that it would fuse", "form")
    return len(kernels), sum(kernels)


def count(step: Callable[[], Any], model: nn.Module, *runs: Any, warm: bool = False) -> Counts:
    """Of a step after the first, which a `warm` one has had. Each of `runs` that fuses has its `merge` counted so."""
    counter = Counter()
    with Patches() as patches:
        patches.uncompile(model)
        for run in runs:
            if run.merge is fused:
                patches.shadow(run, "merge", counter.fused_merge)
        with AsOnCuda(counter.counts), counter:
            if not warm:
                step()
            first = replace(counter.counts)
            step()
    return counter.counts - first
