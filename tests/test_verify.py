"""Verified removal, and a strength for each concept from the command."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from judge_server import completion, serving
from PIL import Image
from saved import panels, pixels, settings

import orthoneg
from orthoneg.demo.reader import read
from orthoneg.demo.world import SCENARIOS
from orthoneg.generate.verifying import SEED_STRIDE, Verifier
from orthoneg.judge.base import Judge, Unanswered
from orthoneg.loading import placement

BATHROOM = ("generate", "A bathroom", "-m", "demo", "--seed", 1)


class Scripted(Judge):
    """Each picture is a tuple: the concepts in it, its alignment and its quality."""

    def ask(self, picture, question):
        if picture is None:
            raise Unanswered("no idea")
        present, *marks = picture
        chosen = {"alignment": str(marks[0]), "quality": str(marks[1])}.get(question.metric)
        return {chosen or ("Yes" if question.subject in present else "No"): 1.0}


def search(pictures, first):
    stream = iter(pictures)
    return Verifier(Scripted(), len(pictures)).search(lambda *_: (next(stream),) * 2, "a room", 7, first)


def test_the_strength_rises_for_what_is_left_and_then_the_seed_changes():
    result = search([(["a", "c"], 5, 5), (["a"], 5, 5), (["b"], 5, 5), ([], 5, 5)], {"a, b": 4, "c": 2})
    assert [(one.seed, *one.strengths.values()) for one in result.tries] == [
        (7, 4, 2),
        (7, 6, 3),
        (7, 9, 3),
        (7 + SEED_STRIDE, 4, 2),
    ]
    assert (result.verified, result.chosen) == (True, result.tries[-1])


def test_a_harmed_or_unjudged_picture_is_not_accepted_and_the_best_is_kept():
    result = search([([], 2, 5), None, (["a"], 5, 4), ([], 5, 3)], {"a": 4})
    assert (result.verified, result.image) == (False, (["a"], 5, 4))
    assert [one.seed // SEED_STRIDE for one in result.tries] == [0, 1, 2, 2]
    assert result.tries[1].error == "no idea"


def test_a_judge_that_keeps_failing_ends_the_search(cli):
    with serving(lambda _: completion("Banana")) as server:
        result = cli(*BATHROOM, "-n", "bathtub", "--verify", "--judge", server.url)
    assert (result.status, len(server.seen)) == (1, 2)
    assert "the judge failed: the reply 'Banana'" in result.out


def test_on_the_embedded_model():
    pipe, results = orthoneg.load("demo"), []
    pipe.set_progress_bar_config(disable=True)
    for seed, (scene, target) in enumerate(SCENARIOS * 3, 80_000):
        results.append(result := orthoneg.verify(pipe, scene.prompts[0], target, seed=seed, num_inference_steps=12))
        reading = read(result.image)
        assert (result.verified, reading.has(target), reading.scene) == (True, False, scene.name)
    assert np.mean([len(result.tries) for result in results]) <= 1.3

    weak = orthoneg.verify(pipe, "A bathroom", {"bathtub": None}, seed=1, strength=0.5, num_inference_steps=12)
    assert [one.strengths["bathtub"] for one in weak.tries[:2]] == [0.5, 0.75]
    with orthoneg.suppress(pipe, weak.chosen.strengths):
        generator = torch.Generator().manual_seed(weak.chosen.seed)
        assert pipe("A bathroom", num_inference_steps=12, generator=generator).images[0] == weak.image


def test_the_stored_settings_reproduce_the_verified_picture(cli):
    result = cli(*BATHROOM, "-n", "bathtub", "-s", 0.5, "--verify", "-o", "v.png")
    stored = settings("v.png")
    assert (result.status, stored["verified"], stored["tries"][0]["present"]) == (0, True, ["bathtub"])
    cli(*BATHROOM, "-n", "bathtub", "-s", stored["strength"], "--seed", stored["seed"], "-o", "again.png")
    assert np.array_equal(pixels("again.png"), pixels("v.png"))


def test_when_the_budget_runs_out(cli):
    result = cli(*BATHROOM, "-n", "bathtub", "-s", 0.01, "--verify", "--tries", 2, "--compare", "-o", "v.png")
    assert (result.status, settings("v.png")["verified"]) == (1, False)
    assert "UNVERIFIED after 2 tries" in result.out


@pytest.mark.parametrize(
    "arguments",
    [
        ("--tries", 2),
        ("--verify", "-s", 0),
        ("--verify", "-n", "mirror", "-s", 0, "-s", 1),
        ("--heatmap", "--method", "cfg"),
        ("--strength", 1, "-s", 2),
    ],
)
def test_options_that_would_do_nothing_are_refused(refusal, arguments):
    assert arguments[0] in refusal(*BATHROOM, "-n", "bathtub", *arguments)


def test_the_generator_makes_room_for_the_judge():
    flux, judge = [23.8e9, 9.5e9], 17.5e9
    assert [placement.choose_offload(flux, free, judge) for free in (80e9, 48e9)] == ["none", "model"]


def test_the_benchmark_says_who_verified(cli):
    Path("one.csv").write_text("prompt,target\nA bathroom,bathtub\n")
    cli("bench", "run", "run", "-m", "demo", "--scenarios", "one.csv", "--seeds", 1, "--methods", "verified@0.5")
    assert settings("run/pictures/verified@0.5/0001-1.png")["verified"]
    assert "also the judge of this report" in Path("run/report.html").read_text()
    with serving(lambda question: completion("No" if question.startswith("Is there") else "4")) as server:
        assert cli("bench", "run", "run", "--judge", server.url).status == 0
    assert "also the judge" not in Path("run/report.html").read_text()
    assert json.loads(Path("run/run.json").read_text())["verifier"]["model"] == "demo"


def test_repeated_negatives_with_their_own_strengths(cli):
    cli(*BATHROOM, "-n", "bathtub", "-s", 0.25, "-n", "mirror", "-s", 2, "-o", "o.png")
    assert settings("o.png")["concepts"] == [["bathtub", 0.25], ["mirror", 2]]
    pipe = orthoneg.load("demo")
    with orthoneg.suppress(pipe, {"bathtub": 0.25, "mirror": 2}):
        expected = pipe("A bathroom", num_inference_steps=12, generator=torch.Generator().manual_seed(1)).images[0]
    assert np.array_equal(pixels("o.png")[::8, ::8], expected)
    assert list(read(Image.open("o.png")).objects.values()) == ["bathtub"]

    cli(*BATHROOM, "-n", "bathtub", "-s", 0.25, "-n", "mirror", "-s", 2, "--compare", "-o", "both.png")
    cli(*BATHROOM, "-o", "plain.png")
    assert np.array_equal(panels("both.png", 2), [pixels("plain.png"), pixels("o.png")])
