"""The compiled merge: the same result, few graphs, and only where the user has asked for compiling."""

import numpy as np
import pytest
import torch
from reference import STRONG, assert_matches
from tiny import FAMILIES

from orthoneg import suppress
from orthoneg.guidance import fusing

flux = FAMILIES["flux-dev"]
CASES = {
    "orthogonal": ("sd3.5-medium", "bathtub", {"keep": "mirror"}),
    "anchored": ("z-image", "bathtub, sky", {"strength": STRONG, "keep": "mirror", "mask": np.array([[0.5], [1]])}),
    "nag": ("flux-dev", "bathtub", {}),
    "nasa": ("flux-dev", "bathtub", {}),
}


@pytest.fixture(autouse=True)
def afresh():
    yield
    fusing.compiled.cache_clear()
    fusing.FAILED.clear()


@pytest.fixture
def graphs(monkeypatch):
    """Merges are traced and counted, with no kernels made."""
    counted, real = [], torch.compile

    def counting(function, **options):
        if getattr(function, "__name__", "") == "on_copies":
            options["backend"] = lambda graph, inputs: counted.append(graph) or graph.forward
        return real(function, **options)

    monkeypatch.setattr(torch, "compile", counting)
    return counted


def drawn(method, fuse, device="cpu", **options):
    name, negative, settings = CASES[method]
    with suppress(pipe := FAMILIES[name].build().to(device), negative, method=method, fuse=fuse, **settings):
        return FAMILIES[name].draw(pipe, **options)


@pytest.mark.parametrize("method", CASES)
@pytest.mark.filterwarnings("error:torch.compile failed")
def test_no_step_or_block_takes_a_graph_of_its_own(method, graphs):
    assert_matches(drawn(method, True, num_inference_steps=4), drawn(method, False, num_inference_steps=4))
    assert len(graphs) == (2 if method == "anchored" else 1)  # its gates are measured in the first step


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.filterwarnings("error:torch.compile failed")
def test_with_inductor(device):
    assert_matches(drawn("anchored", True, device), drawn("anchored", False, device))


def test_by_default_only_a_model_that_inductor_compiles_is_fused(graphs):
    pipe = flux.build()
    for backend in (None, "eager", "inductor"):
        if backend:
            pipe.transformer.norm_out.compile(backend=backend)
        with suppress(pipe, "bathtub"):
            flux.draw(pipe)
        assert len(graphs) == (backend == "inductor")


def test_without_a_compiler_it_says_so_once_and_draws_the_same(monkeypatch):
    def broken(graph, inputs):
        raise RuntimeError("no Triton")

    monkeypatch.setattr(fusing, "compiled", lambda *_: torch.compile(fusing.twin(fusing.on_copies), backend=broken))
    with pytest.warns(UserWarning, match="not fused") as told:
        got = drawn("anchored", True)
    monkeypatch.undo()
    assert len([x for x in told if "fused" in str(x.message)]) == 1
    assert torch.equal(got, drawn("anchored", False))
