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
    """Each picture is a tuple: the things in it, its alignment and its quality."""

    def ask(self, picture, question):
        if picture is None:
            raise Unanswered("no idea")
        present, *marks = picture
        chosen = {"alignment": str(marks[0]), "quality": str(marks[1])}.get(question.metric)
        return {chosen or ("Yes" if question.subject in present else "No"): 1.0}


class Listing(Scripted):
    def tell(self, picture, question):
        return ", ".join([*picture[0], "ghost"])


def showing(things, alignment=5, quality=5):
    return things.split(), alignment, quality


ROOM = showing("tub rug sink lamp")


def search(pictures, first, plain=ROOM, judge=Listing, prompt="a room", keep=()):
    stream = iter(pictures)

    def draw(seed, strengths):
        return (next(stream) if any(strengths.values()) else plain,) * 2

    return Verifier(judge(), len(pictures)).search(draw, prompt, 7, first, keep)


def path(result):
    return [(one.seed // SEED_STRIDE, *one.strengths.values()) for one in result.tries]


def test_the_strength_rises_for_what_is_left_and_then_the_seed_changes():
    left = ["tub sink lamp", "tub lamp", "rug lamp", "rug lamp", "lamp"]
    result = search([showing(things) for things in left], {"tub, rug": 4, "sink": 2})
    assert path(result) == [(0, 4, 2), (0, 6, 3), (0, 9, 3), (0, 13.5, 3), (1, 4, 2)]
    assert (result.verified, result.chosen) == (True, result.tries[-1])
    assert result.verdict == "verified after 5 tries. tub: gone. rug: gone. sink: gone. Kept: lamp"


@pytest.mark.parametrize("harmed", [showing("rug sink"), showing("rug sink lamp", 3), showing("rug sink lamp", 5, 3)])
def test_harm_lowers_the_strength_and_the_search_then_closes_in(harmed):
    result = search([harmed, ROOM, showing("rug sink lamp")], {"tub": 8})
    assert (result.verified, path(result)) == (True, [(0, 8), (0, 4), (0, 5.66)])


def test_a_flaw_that_the_plain_picture_has_too_changes_the_seed_and_not_the_strength():
    result = search([showing("", 5, 3)] * 2, {"tub": 4}, plain=showing("tub", 5, 3))
    assert (result.verified, path(result)) == (False, [(0, 4), (1, 4)])


def test_an_empty_room_is_no_success_but_is_preferred_to_the_target():
    with_target = search([ROOM, showing("", 1, 1), None, showing("rug", 2, 2), ROOM], {"tub": 4})
    assert (with_target.verified, with_target.image) == (False, showing("rug", 2, 2))
    assert with_target.tries[2].error == "no idea"
    assert "tub: gone. Lost: sink, lamp" in with_target.verdict
    assert search([ROOM, showing("", 1, 1)], {"tub": 4}).image == showing("", 1, 1)


def test_each_concept_is_reported():
    result = search([showing("tub sink lamp")], {"tub, rug": 4})
    assert result.gone == {"tub": False, "rug": True}
    assert "tub: still there. rug: gone. Try a higher strength" in result.verdict
    assert search([None], {"tub": 4}).gone == {"tub": None}


def test_the_plain_picture_is_returned_if_the_target_was_never_there():
    result = search([showing("")], {"kite": 4})
    assert (result.verified, result.image, result.chosen.strengths) == (True, ROOM, {"kite": 0})
    assert "kite: not there" in result.verdict


def test_keep_must_survive_with_a_judge_that_lists_nothing():
    assert search([showing("")], {"tub": 4}, judge=Scripted).verdict.endswith("no other object to keep")
    result = search([showing("rug")], {"tub": 4}, judge=Scripted, keep=["rug, lamp", "piano"])
    assert (result.verified, result.chosen.kept, result.chosen.lost) == (False, ["rug"], ["lamp"])


@pytest.mark.parametrize(
    ("prompt", "asked"),
    [("Two Tubs.", True), ("no rug, a tub", True), ("a room without a tub", False), ("a tuba", False)],
)
def test_a_prompt_that_asks_for_the_target(prompt, asked):
    result = search([showing("rug sink lamp", 3)], {"tub": 4}, prompt=prompt)
    assert result.verified == ("The prompt itself asks for tub" in result.verdict) == asked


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
        plain = read(pipe(scene.prompts[0], generator=torch.Generator().manual_seed(result.chosen.seed)).images[0])
        assert all(map(reading.has, set(plain.objects.values()) - {target}))
    assert np.mean([len(result.tries) for result in results]) <= 1.3

    weak = orthoneg.verify(pipe, "A bathroom", {"bathtub": None}, seed=1, strength=0.2, num_inference_steps=12)
    assert [one.strengths["bathtub"] for one in weak.tries[:2]] == [0.2, 0.3]
    with orthoneg.suppress(pipe, weak.chosen.strengths):
        generator = torch.Generator().manual_seed(weak.chosen.seed)
        assert pipe("A bathroom", num_inference_steps=12, generator=generator).images[0] == weak.image


def test_in_python_a_doubtful_result_warns():
    pipe = orthoneg.load("demo")
    with pytest.warns(orthoneg.VerificationWarning, match="UNVERIFIED after 1 try. bathtub: still there"):
        orthoneg.verify(pipe, "A bathroom", "bathtub", seed=1, strength=0.01, tries=1)
    with pytest.warns(orthoneg.VerificationWarning, match="The prompt itself asks for bathtub"):
        result = orthoneg.verify(pipe, "A bathroom with a bathtub", "bathtub", seed=3, strength=12)
    assert not read(result.image).has("bathtub")


def test_the_command_saves_the_plain_picture_if_the_target_was_never_there(cli):
    result = cli(*BATHROOM, "-n", "kite, cake", "--verify", "--heatmap", "-o", "v.png")
    cli(*BATHROOM, "-o", "plain.png")
    assert (result.status, settings("v.png")["strength"]) == (0, 0)
    assert "kite: not there. cake: not there" in result.out
    assert np.array_equal(pixels("v.png"), pixels("plain.png"))


def test_the_stored_settings_reproduce_the_verified_picture(cli):
    result = cli(*BATHROOM, "-n", "bathtub", "-s", 0.2, "--verify", "-o", "v.png")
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
    cli(*BATHROOM, "-n", "bathtub", "-s", 0.125, "-n", "mirror", "-s", 4, "-o", "o.png")
    assert settings("o.png")["concepts"] == [["bathtub", 0.125], ["mirror", 4]]
    pipe = orthoneg.load("demo")
    with orthoneg.suppress(pipe, {"bathtub": 0.125, "mirror": 4}):
        expected = pipe("A bathroom", num_inference_steps=12, generator=torch.Generator().manual_seed(1)).images[0]
    assert np.array_equal(pixels("o.png")[::8, ::8], expected)
    assert list(read(Image.open("o.png")).objects.values()) == ["bathtub"]

    cli(*BATHROOM, "-n", "bathtub", "-s", 0.125, "-n", "mirror", "-s", 4, "--compare", "-o", "both.png")
    cli(*BATHROOM, "-o", "plain.png")
    assert np.array_equal(panels("both.png", 2), [pixels("plain.png"), pixels("o.png")])
