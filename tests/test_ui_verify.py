"""Verifying on the page, and what it does when the judge or the model fails. In a real browser."""

import weakref

import pytest
import torch
from judge_server import stalling
from PIL import Image
from playwright.sync_api import expect
from remembering import remembering
from saved import settings

from orthoneg.demo.reader import read
from orthoneg.generate.verifying import SEED_STRIDE, Verifier
from orthoneg.judge import JudgeSpec, parse_judge
from orthoneg.judge.base import Unanswered

pytest_plugins = ["drawing_server"]


def test_each_concept_is_reported_and_an_error_replaces_the_result(visitor, studio, monkeypatch, tmp_path):
    visitor.box("Verify").check()
    said = visitor.press(keep_out="bathtub\nmirror", strength=0.5, seed=3)
    assert "bathtub: gone. mirror: gone" in said
    assert settings(visitor.download(tmp_path / "a.png"))["verified"]

    monkeypatch.setattr(studio, "verifier", lambda: Verifier(JudgeSpec("demo").open(), tries=2))
    said = visitor.press(keep_out="mirror = 4\nbathtub = 0.01")
    assert "mirror: gone. bathtub: still there. Try a higher strength" in said
    assert visitor.labels() == ["plain", "UNVERIFIED: without mirror and bathtub"]

    visitor.page.clock.install()
    visitor.press(keep_out="dragon")
    visitor.page.clock.fast_forward("01:00")
    expect(visitor.error).to_contain_text("Keep out: the demo model does not know the word 'dragon'")
    assert visitor.result.inner_text().strip() == visitor.error.inner_text()


def test_a_prompt_that_asks_for_the_thing(visitor, tmp_path):
    asks = "The prompt itself asks for bathtub"
    assert asks in visitor.press(prompt="A bathroom with a bathtub", seed=3)
    visitor.box("Verify").check()
    assert asks in visitor.press()
    file = visitor.download(tmp_path / "a.png")
    assert settings(file)["tries"]
    assert not read(Image.open(file)).has("bathtub")


def test_the_form_follows_the_seed_and_the_strength_that_verifying_chose(visitor, studio, monkeypatch, tmp_path):
    verifier = Verifier(JudgeSpec("demo").open())
    ask, pictures = verifier.judge.ask, []

    def fails_on_the_first_picture(picture, question):
        pictures.append(picture)
        if picture is pictures[0]:
            raise Unanswered("no idea")
        return ask(picture, question)

    monkeypatch.setattr(verifier.judge, "ask", fails_on_the_first_picture)
    monkeypatch.setattr(studio, "verifier", lambda: verifier)
    visitor.box("Verify").check()
    assert "bathtub: gone" in visitor.press(strength=0.3, seed=2)
    stored = settings(visitor.download(tmp_path / "a.png"))
    assert stored["seed"] == 2 + SEED_STRIDE
    assert stored["strength"] > 0.3
    for _ in range(2):
        expect(visitor.field("Seed")).to_have_value(str(stored["seed"]))
        expect(visitor.strength).to_have_value(f"{stored['strength']:g}")
        visitor.page.reload()


def test_cancel_while_the_judges_server_stalls(visitor, studio, monkeypatch):
    before = visitor.press()
    with stalling() as server:
        monkeypatch.setattr(studio, "verifier", lambda: Verifier(parse_judge(server.url).open()))
        visitor.box("Verify").check()
        visitor.button("Draw").click()
        assert server.stalled.wait(120)
        expect(visitor.page.locator("#status")).to_contain_text("Verifying")
        visitor.button("Cancel").click()
        expect(visitor.page.locator("#status")).to_have_text("Cancelled.")
        assert visitor.result.inner_text() == before

        server.stalled.clear()
        visitor.button("Draw").click()
        assert server.stalled.wait(120)
        visitor.page.reload()  # a visitor who leaves holds nobody up
        expect(visitor.result).to_contain_text("without bathtub")
        assert "without mirror" in visitor.press(keep_out="mirror")


@pytest.mark.download
def test_a_real_judge(visitor, studio, monkeypatch, tmp_path):
    judge = JudgeSpec("HuggingFaceTB/SmolVLM-256M-Instruct").open("cpu", takes_turns=True)
    remembering(judge.model.model.vision_model)
    monkeypatch.setattr(studio, "verifier", lambda: Verifier(judge, tries=1))
    visitor.box("Verify").check()
    said = visitor.press()
    assert "after 1 try. bathtub: gone" in said  # so it saw one in the plain picture
    (attempt,) = settings(visitor.download(tmp_path / "a.png"))["tries"]
    assert (attempt["error"], attempt["strengths"]) == (None, {"bathtub": 6})
    assert ("UNVERIFIED" in said) == (min(attempt["alignment"], attempt["quality"]) < 4 or bool(attempt["lost"]))


def test_out_of_memory_says_what_to_do_and_the_page_draws_again(visitor, studio, tmp_path):
    held = []

    def allocate(*_):
        held.append(weakref.ref(activations := torch.ones(8)))
        return activations + torch.empty(2**60, dtype=torch.uint8)

    visitor.press()
    with studio.model.pipe.transformer.transformer_blocks[0].register_forward_pre_hook(allocate):
        visitor.press(seed=5)
    expect(visitor.error).to_contain_text("Out of memory. Set a smaller Size")
    expect(visitor.error).to_contain_text("--offload")
    assert visitor.labels() == []
    assert [reference() for reference in held] == [None]
    visitor.press()
    assert visitor.labels() == ["plain", "without bathtub"]
    assert not read(Image.open(visitor.download(tmp_path / "a.png"))).has("bathtub")
