"""The page's form, jobs and results, without a browser."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from drawing_page import demo_studio
from saved import pixels
from tiny import FAMILIES

from orthoneg import OrthonegError
from orthoneg.families import PRESETS
from orthoneg.generate import layouts
from orthoneg.generate.request import Request
from orthoneg.loading.options import LoadOptions
from orthoneg.loading.pipelines import open_model, resolve
from orthoneg.ui import results
from orthoneg.ui.form import Form, request_from, scales_for
from orthoneg.ui.jobs import Job
from orthoneg.ui.messages import explain
from orthoneg.ui.studio import Studio

FORM = Form("A bathroom", "bathtub", "anchored", 4, steps="4")


@pytest.fixture
def studio(tmp_path):
    return demo_studio(tmp_path)


def request(**fields):
    return request_from(replace(FORM, **fields), Request(""))[0]


def test_a_lines_own_strength():
    assert request(negative="sofa = .5\n\nlamp=2,5\nrug").concepts == (("sofa", 0.5), ("lamp", 2.5), ("rug", 4))
    assert request(prompt="A room without a rug", negative="sofa = 1").concepts == (("sofa", 1), ("rug", 4))


def test_a_line_that_names_nothing_is_no_negative():
    assert request(negative=",\nsofa\n- = 2") == request(negative="sofa")
    assert request(negative=" , ").negative == ""


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"negative": "sofa = -1"}, "Keep out: the strength '-1' is not a number from 0 to 100"),
        ({"seed": "1,000"}, "Seed: the value"),
        ({"steps": "0"}, "Steps: the value '0' is not a number from 1 to 500"),
        ({"size": "big"}, "Size: 'big' is not WIDTHxHEIGHT"),
        ({"start_step": "3", "end_step": "2"}, "Start step and End step: "),
        ({"prompt": " "}, "Prompt: write what to draw"),
        ({"method": "code.py"}, "Method: choose one of anchored"),
        ({"method": "cfg", "heatmap": True}, "Map: needs"),
    ],
)
def test_an_error_names_the_field_by_its_label(studio, fields, said):
    with pytest.raises(OrthonegError) as refusal:
        studio.draw(replace(FORM, **fields), Job())
    assert explain(refusal.value).startswith(said)


def test_an_error_names_the_commands_options():
    assert explain(OrthonegError("lower the `strength`", "judge_model")) == "--judge-model: lower the Strength"


@pytest.mark.parametrize("name", [name for name, preset in PRESETS.items() if preset.image_use != "required reference"])
def test_every_model_is_offered_the_methods_that_suit_it(name):
    preset = PRESETS[name]
    scales = scales_for(Request(""), preset)
    assert 0 < scales[preset.method].default < scales[preset.method].top
    assert ("cfg" in scales) == preset.takes_negative


def test_an_editing_model_is_refused(refusal):
    assert "--model: this model edits a picture, and the page" in refusal("ui", "-m", "qwen-image-edit")


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_draws_and_says_what_was_cut(name, tmp_path):
    FAMILIES[name].save(tmp_path / "model")
    model = open_model(*resolve(str(tmp_path / "model"), LoadOptions()), quiet=True)
    studio = Studio(model, Request("", steps=2, size=(32, 32)), None, tmp_path)

    def draw(prompt):
        form = Form(prompt, "bathtub", model.preset.method, 4)
        return studio.jobs.start("a", partial(studio.draw, form)).outcome.result(120)

    short, long = draw("A bathroom"), draw("a sofa " * 600 + "lamp")
    assert [panel.label for panel in short.panels] == ["plain", "without bathtub"]
    cuts = [sum("This was cut" in note for note in result.notes) for result in (short, long)]
    assert cuts == [0, not name.startswith(("qwen-image-2.1", "flux3"))]  # these read any length, and 8,192 tokens


def test_a_new_strength_does_not_redraw_the_plain_picture(studio, monkeypatch):
    drawn, draw_batch = [], layouts.draw_batch
    monkeypatch.setattr(layouts, "draw_batch", lambda *a: drawn.append(a[1][0].negative) or draw_batch(*a))
    for strength in (4, 1, 2, 4):
        studio.draw(replace(FORM, strength=strength), Job())
    assert drawn == ["bathtub", "", "bathtub", "bathtub"]


def test_a_cancelled_or_failed_job_leaves_the_model_clean(studio):
    def run(form, during=lambda: None):
        studio.remembered.clear()
        with studio.model.pipe.transformer.transformer_blocks[0].register_forward_hook(lambda *_: during()):
            return studio.jobs.start("a", partial(studio.draw, form)).outcome.result(120)

    before, other = pixels(run(FORM).panels[1].path), replace(FORM, negative="mirror")
    assert run(FORM, lambda: studio.jobs.cancel("someone else"))
    assert run(other, lambda: studio.jobs.cancel("a")) is None
    with pytest.raises(ZeroDivisionError):
        run(other, lambda: 1 / 0)
    assert np.array_equal(pixels(run(FORM).panels[1].path), before)


def test_a_visitor_who_waits_can_cancel(studio):
    with studio.jobs.turn:
        job = studio.jobs.start("a", partial(studio.draw, FORM))
        studio.jobs.cancel("a")
        assert job.outcome.result(120) is None


def test_old_results_are_deleted(studio, monkeypatch):
    monkeypatch.setattr(results, "KEPT", 2)
    names = [studio.draw(FORM, Job()).name for _ in range(3)]
    assert {folder.name for folder in studio.results.folder.iterdir()} == set(studio.results.by_name) == set(names[1:])
