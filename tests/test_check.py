"""`orthoneg check` passes where guidance is right, and fails where it is not."""

from dataclasses import replace

import pytest
from tiny import FAMILIES

from orthoneg.bench.speed import check
from orthoneg.engine.modulation import Modulation
from orthoneg.guidance.methods import orthogonal
from orthoneg.hosts.diffusers.embeddings import Embeddings


@pytest.fixture(autouse=True)
def few_rounds(monkeypatch):
    monkeypatch.setattr(check, "MOST_ROUNDS", 2)


@pytest.fixture
def checked(cli):
    def run(*arguments):
        result = cli("check", *arguments)
        first, *lines, last = result.out.splitlines()
        assert first == last == "```"
        return result.status, {line[:13].strip(): line[13:] for line in lines}

    return run


def error(block):
    return float(block["two branches"].split()[1].removesuffix("%")) / 100


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_passes_with_no_path_or_key_in_the_block(name, checked, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    FAMILIES[name].save(tmp_path / "mine")
    status, block = checked("--model", tmp_path / "mine", "--size", "64x32")
    assert (status, block["result"], block["kernel"]) == (0, "passed", "cpu; with a mask, cpu")
    assert error(block) < 1e-3
    assert block["model"] == f"mine, {FAMILIES[name].pipeline}"
    assert not any(secret in str(block) for secret in (str(tmp_path), "hf_secret", "/"))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("fault", [None, "projection", "tokens"])
def test_the_demo_passes_unless_guidance_is_broken(fault, dtype, checked, monkeypatch):
    if fault == "projection":
        monkeypatch.setattr(orthogonal, "reject_", lambda vector, direction: vector)
    elif fault == "tokens":
        monkeypatch.setattr(Embeddings, "like", lambda self, _: replace(self, prompt_embeds=-self.prompt_embeds))
    status, block = checked("--model", "demo", "--dtype", dtype)
    assert (status, block["result"]) == ((1, "FAILED") if fault else (0, "passed")), block


def test_a_negative_with_the_prompts_modulation_fails(checked, tmp_path, monkeypatch):
    FAMILIES["flux-dev"].save(tmp_path)  # the demo has no pooled vector
    monkeypatch.setattr(Modulation, "attach", lambda *_: None)
    assert checked("--model", tmp_path, "--size", "64x32")[1]["result"] == "FAILED"


def test_it_reports_folding(checked, tmp_path):
    FAMILIES["flux-dev"].save(tmp_path)
    status, block = checked("--model", tmp_path, "--size", "64x64", "--dtype", "bfloat16")
    assert status == 0
    assert block["folding"].startswith("512 tokens to ")


def test_rounding_that_hides_the_guidance_is_no_pass():
    assert check.Findings(0.9, 0.4, None, (1, 1), ("cpu", "cpu"), 1, [1]).verdict == "INCONCLUSIVE"
    assert check.Findings(float("nan"), 0, None, (1, 1), ("cpu", "cpu"), 1, [1]).verdict == "FAILED"


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_on_a_gpu(checked, dtype):
    status, block = checked("--model", "demo", "--device", "cuda", "--dtype", dtype)
    assert (status, block["result"]) == (0, "passed")
    assert "matmul" not in block["kernel"]
