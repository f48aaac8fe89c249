"""Guidance under torch.compile: the right result, and no new graphs for a block, step, strength or negative."""

from dataclasses import replace
from functools import partial
from itertools import product

import pytest
import torch
from reference import assert_matches, literal
from tiny import FAMILIES, flux1

from orthoneg import Orthogonal, suppress
from orthoneg.hosts.diffusers.compiling import compile_blocks
from orthoneg.hosts.diffusers.pipeline import PipelineView

flux = FAMILIES["flux-dev"]
STEPS = {"num_inference_steps": 3}


@pytest.fixture
def graphs():
    """A list of the graphs compiled, and a backend that adds to it."""
    torch.compiler.reset()
    counted = []
    return counted, lambda graph, inputs: counted.append(graph) or graph.forward


def compile_in_place(pipe, **options):
    pipe.transformer.compile(fullgraph=True, **options)


def compile_wrapped(pipe, **options):
    pipe.transformer = torch.compile(pipe.transformer, fullgraph=True, **options)


def compile_repeated(pipe, **options):
    pipe.transformer.compile_repeated_blocks(fullgraph=True, **options)


@pytest.mark.parametrize("compile_model", [compile_in_place, compile_wrapped, compile_repeated])
@pytest.mark.parametrize("when", ["before", "inside", "after"])
def test_compiling_before_inside_and_after_a_block(graphs, compile_model, when):
    (counted, backend), pipe = graphs, flux.build()
    plain, right = flux.draw(pipe, **STEPS), literal(flux, pipe, "A bathroom", {"bathtub": 2}, range(1, 2), **STEPS)
    guidance = partial(suppress, pipe, "bathtub", start_step=1, end_step=2)
    if when == "after":
        with guidance():
            flux.draw(pipe, **STEPS)
    if when != "inside":
        compile_model(pipe, backend=backend)
        assert_matches(flux.draw(pipe, **STEPS), plain)
    with guidance():
        if when == "inside":
            compile_model(pipe, backend=backend)
        assert_matches(flux.draw(pipe, **STEPS), right, plain)
    assert any("orthoneg.attention" in graph.code for graph in counted)
    assert_matches(flux.draw(pipe, **STEPS), plain)

    before = len(counted)
    with suppress(pipe, "a red mirror", strength=7):
        flux.draw(pipe, **STEPS)
    assert len(counted) == before


def test_57_blocks_take_no_more_graphs_than_five(graphs):
    (counted, backend), totals = graphs, []
    for double, single in ((2, 3), (19, 38)):
        torch.compiler.reset()
        counted.clear()
        pipe = replace(flux, components=partial(flux1, num_layers=double, num_single_layers=single)).build()
        compile_blocks(PipelineView(pipe), backend=backend)
        with suppress(pipe, "bathtub", start_step=1):
            flux.draw(pipe, **STEPS)
        totals.append(len(counted))
    assert totals[0] == totals[1]


@pytest.mark.parametrize(
    "name", [name for name in FAMILIES if name not in ("flux-schnell", "flux2-dev", "sd3.5-large")]
)
def test_every_family_compiles_whole_and_once(graphs, name):
    (counted, backend), tiny = graphs, FAMILIES[name]
    pipe, twin = tiny.build(), tiny.build()
    compile_blocks(PipelineView(pipe), backend=backend)
    for negative, strength in (("bathtub", 2), ("a red mirror and blue sky", 5)):
        before = len(counted)
        with suppress(pipe, negative, strength=strength):
            assert_matches(tiny.draw(pipe), literal(tiny, twin, "A bathroom", {negative: strength}))
    assert len(counted) == before > 0


@pytest.mark.parametrize(
    ("name", "compile_model"),
    [
        ("flux-dev", compile_in_place),
        ("sd3.5-medium", lambda pipe, **options: compile_blocks(PipelineView(pipe), **options)),
        *[(name, compile_repeated) for name in ("flux-dev", "z-image", "qwen-image")],
    ],
)
def test_mixed_requests_take_at_most_three_times_the_stock_graphs(graphs, name, compile_model):
    (counted, backend), tiny = graphs, FAMILIES[name]
    pipe, twin, prompts = tiny.build(), tiny.build(), ["A bathroom", "A beach", "trees"]
    compile_model(pipe, backend=backend)
    for rows in (1, 2, 3):
        tiny.draw(pipe, prompts[:rows])
    stock = len(counted)
    for rows, count in product((1, 2, 3), (0, 1, 2, 3)):
        concepts = dict(list({"bathtub": 2, "a red mirror": 3, "sky": 1}.items())[:count])
        with suppress(pipe, concepts):
            got = tiny.draw(pipe, prompts[:rows])
        with suppress(twin, concepts):
            assert_matches(got, tiny.draw(twin, prompts[:rows]))
    assert stock < len(counted) <= 3 * stock


@pytest.mark.parametrize("compiled", [False, True])
def test_a_method_sees_the_step_the_timestep_and_the_block(graphs, compiled):
    class Noting(Orthogonal):
        def guide_(self, parts, strengths):
            seen.append((parts.step, parts.timestep, parts.block))
            super().guide_(parts, strengths)

    pipe, seen = flux.build(), []
    if compiled:
        compile_repeated(pipe, backend=graphs[1])
    with suppress(pipe, "bathtub", start_step=1, method=Noting()):
        flux.draw(pipe, **STEPS)
    assert seen == [(step, pipe.scheduler.timesteps[step].item(), block) for step in (1, 2) for block in range(3)]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_inductor(device):
    torch.compiler.reset()
    pipe = replace(flux, components=partial(flux1, num_single_layers=1)).build().to(device)
    right = literal(flux, pipe, "A bathroom", {"bathtub": 2})
    compile_blocks(PipelineView(pipe))
    with suppress(pipe, "bathtub"):
        assert_matches(flux.draw(pipe), right)
