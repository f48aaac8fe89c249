"""Times one step of the transformer, plain and in each form of guidance, in turns within one run."""

import os
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any

import diffusers
import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count
from tqdm import tqdm

from ...engine.patches import Inputs, Patches, by_name, parameter_names
from ...engine.priming import arguments_at_stop
from ...errors import OrthonegError
from ...generate.sampling import arguments
from ...generate.settings import Resolved
from ...guidance.methods import Method
from ...guidance.settings import Settings
from ...hosts.diffusers.concepts import Concepts
from ...hosts.diffusers.gate import SLOT
from ...hosts.diffusers.pipeline import Call, PipelineView
from ...hosts.diffusers.run import Run
from ...hosts.diffusers.session import NotedEncoder
from ...loading.pipelines import Model
from .counting import Counts, count

Step = Callable[[], Any]
STRENGTH = 4.0


@dataclass(frozen=True)
class Timing:
    form: str
    seconds: float  # the median
    ratio: float  # the median, over the rounds, of its time over the stock step's in that round
    lowest: float
    highest: float
    flops: float  # over the stock step's
    peak_bytes: int  # with the transformer's weights
    memory: float  # over the stock step's


@dataclass(frozen=True)
class CudaCosts:
    """What a form adds to the stock step on CUDA's route."""

    form: str
    operations: float  # for each block
    bytes: float  # for each block
    flops: float  # over the stock step's
    weights: float  # over the stock step's
    waits: int


@dataclass(frozen=True)
class SpeedReport:
    timings: list[Timing]
    cuda: list[CudaCosts]
    stock_block: tuple[float, float] | None  # its operations and bytes
    prompt_tokens: int  # that are computed by default
    negative_tokens: int  # that are computed by default, with those of any blank
    preparation: float  # seconds, once a picture: projecting and folding the texts
    folding_error: float | None  # ‖default − exact‖ / ‖exact − stock‖


def first_call(model: Model, settings: Resolved, rows: int) -> tuple[PipelineView, Call]:
    """Start a real picture without CFG, and stop at its first call of the transformer."""
    view, noted = PipelineView(model.pipe), list[NotedEncoder]()
    if rows > 1 and model.preset.least_area:
        raise OrthonegError("this model draws one picture a call", "batch")
    given = arguments(model.preset, [settings]) | ({"num_images_per_prompt": rows} if rows > 1 else {})
    given |= {"min_generation_area": 32**2} if model.preset.least_area else {}  # a step needs no larger canvas
    given |= {view.adapter.cfg_scale: 0.0} if view.adapter.cfg_scale in given else {}
    names = parameter_names(type(view.transformer).forward)

    def up_to_transformer(stop: Callable[[Inputs], Any]) -> None:
        with Patches() as patches:
            noted.append(NotedEncoder(view, patches))
            patches.shadow(view.model, SLOT, lambda *args, **kwargs: stop(by_name(names, args, kwargs)))
            model.pipe(**given)

    inputs = arguments_at_stop(up_to_transformer, type(model.pipe).__name__)
    uncached = {name: value for name, value in inputs.items() if not name.startswith("kv_cache")}
    return view, Call(view.model, uncached, request=noted[0].request)


def exact_and_default(
    view: PipelineView, call: Call, concepts: Concepts, method: Method, start: int, end: int | None = None
) -> list[tuple[Run, Call]]:
    calls = {exact: replace(call, memo={}) for exact in (True, False)}
    return [(Run(view, concepts, Settings(method, start, end, exact), own), own) for exact, own in calls.items()]


@contextmanager
def clock(device: torch.device) -> Iterator[list[float]]:
    def now() -> float:
        if device.type != "cpu":
            torch.accelerator.synchronize(device)
        return time.perf_counter()

    seconds: list[float] = []
    start = now()
    yield seconds
    seconds.append(now() - start)


def count_flops(step: Step, model: nn.Module) -> tuple[int, Tensor]:
    def attention(q: Any, k: Any, v: Any, *_: Any, **__: Any) -> int:
        return sdpa_flop_count(q, k, v)

    mapping = {torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: attention}
    with Patches() as patches, FlopCounterMode(display=False, custom_mapping=mapping) as counter:
        patches.uncompile(model)
        output = step()[0]
    return counter.get_total_flops(), output[0].float()


def peak_bytes(step: Step, device: torch.device) -> int:
    """Above what was allocated before the step."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        step()
        return torch.cuda.max_memory_allocated(device) - before
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # else it reports each start and stop
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        step()
    events = sorted((e.start_ns(), e.nbytes()) for e in profile.kineto_results.events() if e.name() == "[memory]")
    return max(accumulate(size for _, size in events), default=0)


@torch.no_grad()
def measure(
    view: PipelineView,
    call: Call,
    concepts: Concepts,
    method: Method,
    forms: list[str],
    rounds: int,
    counted: bool = True,
) -> SpeedReport:
    device, scheduler = view.prompt_embeds(call.inputs).device, diffusers.FlowMatchEulerDiscreteScheduler()
    scheduler.set_timesteps(3)
    scheduler.set_begin_index(0)
    with Patches() as patches:
        patches.shadow(view.pipe, "scheduler", scheduler)
        (exact, exact_call), _ = exact_and_default(view, call, concepts, method, 1, 2)
        fusing, fusing_call = Run(view, concepts, Settings(method, 1, 2, fuse=True), own := replace(call, memo={})), own
        with clock(device) as preparation:
            default = Run(view, concepts, Settings(method, 1, 2), default_call := replace(call, memo={}))
            prompt = default.prompts.for_step(default_call, not default.patched)[1]
    stock = partial(call.forward, **call.inputs)
    steps: dict[str, Step] = {
        "stock": stock,
        "unguided": partial(default.forward, default_call, 0),
        "default": partial(default.forward, default_call, 1),
        "fused": partial(fusing.forward, fusing_call, 1),
        "exact": partial(exact.forward, exact_call, 1),
        "two-branch": lambda: exact.two_streams(exact_call, *exact.arrange(exact_call, 1))[0],
        "cfg": lambda: [stock(), stock()][0],
    }
    wanted = {"stock", *forms, *["default"] * ("fused" in forms)} - (
        set() if view.adapter.text_norms and not method.anchors else {"two-branch"}
    )
    steps = {name: step for name, step in steps.items() if name in wanted}
    for run, own in ((exact, exact_call), (default, default_call), (fusing, fusing_call)):
        if method.anchors:
            open_gates(run, own)
    model, blocks = view.model, len(view.blocks())
    # The first of these steps compiles, or computes the negative's keys.
    repeated = set(steps) if default.compiled else {"fused", *["default", "exact"] * bool(view.adapter.cross)}
    timings, outputs = time_steps(steps, rounds, device, model, repeated) if rounds else ([], {})
    runs, warm = (exact, default, fusing), ("unguided", "cfg")  # those repeat the stock step
    counts = {name: count(step, model, *runs, warm=name in warm) for name, step in steps.items() if counted}
    cuda = [cuda_costs(name, own, counts["stock"], blocks) for name, own in counts.items() if name != "stock"]
    stock_block = (counts["stock"].operations / blocks, counts["stock"].bytes / blocks) if counted else None
    error = None
    if {"default", "exact"} <= outputs.keys():
        error = float((outputs["default"] - outputs["exact"]).norm() / (outputs["exact"] - outputs["stock"]).norm())
    carried = sum(len(rows[0][1].tokens) for rows in default.arrange(default_call, 1)[0])
    return SpeedReport(timings, cuda, stock_block, prompt.shape.length, carried, preparation[0], error)


def open_gates(run: Run, call: Call) -> None:
    """Time the steps after the first, with no concept muted: random weights would mute some by chance."""
    for gate in run.arrange(call, 1)[1].gates:
        gate.fix(torch.ones_like(gate.value))
    run.gates.muted = [[] for _ in run.rows]


def cuda_costs(form: str, own: Counts, stock: Counts, blocks: int) -> CudaCosts:
    added = own - stock
    return CudaCosts(
        form,
        added.operations / blocks,
        added.bytes / blocks,
        own.flops / stock.flops,
        own.weights / stock.weights,
        added.waits,
    )


def time_steps(
    steps: dict[str, Step], rounds: int, device: torch.device, model: nn.Module, repeated: set[str]
) -> tuple[list[Timing], dict[str, Tensor]]:
    flops, outputs, peaks, weights = {}, {}, {}, sum(parameter.nbytes for parameter in model.parameters())
    times: dict[str, list[float]] = {name: [] for name in steps}
    with tqdm(total=len(steps) * (rounds + 1), desc="timing", leave=False, disable=None) as bar:
        for name, step in steps.items():
            if name in repeated:
                step()
            peaks[name] = weights + peak_bytes(step, device)  # this warms up too
            flops[name], outputs[name] = count_flops(steps["default" if name == "fused" else name], model)
            bar.update()
        for turn in range(rounds):
            for name in list(steps)[:: -1 if turn % 2 else 1]:  # back and forth, so that drift favours none
                with clock(device) as seconds:
                    steps[name]()
                times[name] += seconds
                bar.update()
    timings = []
    for name, own in times.items():
        ratios = [seconds / stock for seconds, stock in zip(own, times["stock"], strict=True)]
        spread = statistics.median(ratios), min(ratios), max(ratios)
        work, memory = flops[name] / flops["stock"], peaks[name] / peaks["stock"]
        timings.append(Timing(name, statistics.median(own), *spread, work, peaks[name], memory))
    return timings, outputs
