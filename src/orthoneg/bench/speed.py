"""Times one step of the transformer, plain and in each form of guidance, in turns within one run."""

import os
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any

import diffusers
import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count
from tqdm import tqdm

from ..generate.drawing import arguments, with_defaults
from ..generate.request import Request
from ..guidance.methods import Orthogonal
from ..guidance.settings import Settings
from ..hosts.diffusers import Embeddings
from ..hosts.diffusers.concepts import parse
from ..hosts.diffusers.families import find_family
from ..hosts.diffusers.families.pooled import PooledFamily
from ..hosts.diffusers.family import Call, Family, Reached
from ..hosts.diffusers.run import Run
from ..hosts.diffusers.setups import is_compiled
from ..hosts.diffusers.two_branch import two_branch_forward
from ..hosts.patching import by_name, parameter_names, shadowed
from ..loading.pipelines import Model

Step = Callable[[], Any]
WINDOW = {"start_step": 1, "end_step": 2}  # of a schedule of three steps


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
class Report:
    timings: list[Timing]
    negative_tokens: int  # that ride by default
    preparation: float  # seconds, once a picture: projecting and folding the negative
    folding_error: float | None  # ‖default − exact‖ / ‖exact − stock‖


def first_call(model: Model, request: Request, rows: int) -> tuple[Family, Call]:
    """Start a real picture without CFG, and stop at its first call of the transformer."""
    family, calls = find_family(model.pipe), []
    given = arguments(model, [with_defaults(model, request, None)], None) | {"num_images_per_prompt": rows}
    given |= {name: 0.0 for name in ("guidance_scale", "true_cfg_scale") if name in given}
    owner, method = family.encoder()
    encode = getattr(owner, method)
    noted: dict[str, Any] = {}

    def stop(module: Any, args: Any, kwargs: Any) -> None:
        inputs = by_name(parameter_names(type(family.transformer).forward), args, kwargs)
        uncached = {name: value for name, value in inputs.items() if not name.startswith("kv_cache")}
        calls.append(Call(model.pipe.transformer, uncached, None, 0, noted))
        raise Reached

    def noting(**kwargs: Any) -> Any:
        noted.update({name: copy(value) for name, value in kwargs.items()})
        return encode(**kwargs)

    hook = model.pipe.transformer.register_forward_pre_hook(stop, with_kwargs=True, prepend=True)
    with hook, shadowed(owner, method, noting), suppress(Reached):
        model.pipe(**given)
    return family, calls[0]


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


def count_flops(step: Step) -> tuple[int, Tensor]:
    def attention(q: Any, k: Any, v: Any, *_: Any, **__: Any) -> int:
        return sdpa_flop_count(q, k, v)

    mapping = {torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: attention}
    with torch.compiler.set_stance("force_eager"), FlopCounterMode(display=False, custom_mapping=mapping) as counter:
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
def measure(family: Family, call: Call, negative: Embeddings, forms: list[str], rounds: int) -> Report:
    device = family.prompt_embeds(call.inputs).device
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler()
    scheduler.set_timesteps(3)
    runs, calls = {}, {}
    with shadowed(family.pipe, "scheduler", scheduler):
        for name in ("exact", "default"):
            settings, calls[name] = Settings(Orthogonal(), exact=name == "exact", **WINDOW), replace(call, memo={})
            with clock(device) as preparation:
                runs[name] = Run(family, parse(negative, 4), settings, calls[name])

    def stock() -> Any:
        return call.forward(**call.inputs)

    def two_branch() -> Any:
        arranged = runs["exact"].arrange(calls["exact"], family.guided_rows(call), active=True)
        with torch.compiler.set_stance("force_eager"):
            return two_branch_forward(family, calls["exact"], *arranged)[0]

    steps: dict[str, Step] = {
        "stock": stock,
        "unguided": partial(runs["default"].forward, calls["default"], 0),
        "default": partial(runs["default"].forward, calls["default"], 1),
        "exact": partial(runs["exact"].forward, calls["exact"], 1),
        "two-branch": two_branch,
        "cfg": lambda: [stock(), stock()][0],
    }
    wanted = {"stock", *forms} - (set() if isinstance(family, PooledFamily) else {"two-branch"})
    steps = {name: step for name, step in steps.items() if name in wanted}
    weights = sum(parameter.nbytes for parameter in family.transformer.parameters())
    timings, outputs = time_steps(steps, rounds, device, weights, is_compiled(family))
    error = None
    if {"default", "exact"} <= wanted:
        error = float((outputs["default"] - outputs["exact"]).norm() / (outputs["exact"] - outputs["stock"]).norm())
    return Report(timings, len(runs["default"].prepared[negative].text.tokens), preparation[0], error)


def time_steps(
    steps: dict[str, Step], rounds: int, device: torch.device, weights: int, compiled: bool
) -> tuple[list[Timing], dict[str, Tensor]]:
    flops, outputs, peaks = {}, {}, {}
    times: dict[str, list[float]] = {name: [] for name in steps}
    with tqdm(total=len(steps) * (rounds + 1), desc="timing", leave=False, disable=None) as bar:
        for name, step in steps.items():
            if compiled:
                step()
            peaks[name] = weights + peak_bytes(step, device)  # this warms up too
            flops[name], outputs[name] = count_flops(step)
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
