"""Drawing a prompt file: seeds, negatives, and resuming."""

import signal
from pathlib import Path

import forking
import numpy as np
import pytest
from PIL import Image
from saved import pixels, settings

from orthoneg.cli import running
from orthoneg.generate import layouts, runner
from orthoneg.generate.jobs import Job, JobOptions
from orthoneg.generate.request import Request
from orthoneg.generate.resuming import with_keys
from orthoneg.loading.options import LoadOptions

RUN = ("generate", "--prompts", "p.csv", "-m", "demo", "--steps", 2, "-o", "out")


def stored(*keys):
    return [tuple(settings(path)[key] for key in keys) for path in sorted(Path("out").glob("*.png"))]


def files():
    return {path.name: path.stat().st_mtime_ns for path in Path("out").glob("*.png")}


@pytest.fixture
def drawn(monkeypatch):
    """The prompt of each picture, as it is sampled."""
    prompts, draw = [], layouts.draw_batch
    monkeypatch.setattr(layouts, "draw_batch", lambda *a: prompts.append(a[1][0].prompt) or draw(*a))
    return prompts


def test_the_model_is_loaded_once_and_a_rows_negative_joins_the_commands(cli, monkeypatch):
    loads, open_model = [], runner.open_model
    monkeypatch.setattr(runner, "open_model", lambda *a, **k: loads.append(a) or open_model(*a, **k))
    Path("p.csv").write_text('prompt,negative,seed\nA bathroom,"bathtub, clouds",\nA beach,,7\nA party,-,\n')
    assert cli(*RUN, "-n", "clouds", "--seed", 1).status == 0
    assert sorted(files()) == ["001-a-bathroom-1.png", "002-a-beach-7.png", "003-a-party-3.png"]
    assert stored("negative") == [("clouds, bathtub",), ("clouds",), ("clouds",)]
    assert len(loads) == 1


def test_a_rows_negative_has_its_strength_beside_the_commands_concepts(cli):
    Path("p.csv").write_text("prompt,negative,strength\nA bathroom,bathtub,3\nA party,sofa,9\n")
    cli(*RUN, "-n", "sofa", "-s", 1, "-n", "kite", "-s", 2)
    assert stored("concepts") == [([["sofa", 1], ["kite", 2], ["bathtub", 3]],), ([["sofa", 9], ["kite", 2]],)]


@pytest.mark.parametrize("seed", [(), ("--seed", 2**63 - 2)])
def test_rows_without_a_seed_get_different_ones(cli, seed):
    Path("p.csv").write_text("prompt\n" + "A beach\n" * 3)
    cli(*RUN, *seed)
    assert len(set(stored("seed"))) == 3


def test_a_killed_run_resumes(cli, drawn):
    Path("p.csv").write_text("prompt,negative\n" + "A beach,umbrella\nA party,\n" * 15)
    with forking.command(*RUN) as child:
        child.wait_for(lambda: child.printed().count("\n") >= 3)
        child.end(signal.SIGKILL)
        assert all(line.startswith("Saved") for line in child.printed().splitlines()[:3])
    before = {name: time for name, time in files().items() if Path("out", name).stat().st_size}
    assert 3 <= len(before) < 30
    assert f"{len(before)} of 30 pictures are in out already" in cli(*RUN, "--offload", "none").err
    assert len(drawn) == 30 - len(before)
    assert files().items() >= before.items()
    assert sorted(name[:3] for name in files()) == [f"{number:03}" for number in range(1, 31)]


@pytest.mark.parametrize("seed", [(), ("--seed", 5)])
def test_a_run_killed_between_a_map_and_its_picture_leaves_nothing_twice(cli, monkeypatch, seed):
    def write(path, *rest):
        if path.name.startswith("002") and "heatmap" not in path.name:
            path.touch()  # the name is claimed
            raise KeyboardInterrupt
        real(path, *rest)

    Path("p.csv").write_text("prompt,negative\nA beach,umbrella\nA party,cake\n")
    with monkeypatch.context() as patch:
        real = running.write_whole
        patch.setattr(running, "write_whole", write)
        assert cli(*RUN, "--heatmap", *seed).status == 130
    assert cli(*RUN, "--heatmap", *seed).status == 0
    assert stored("layout") == [("heatmap",), ("single",)] * 2


@pytest.mark.parametrize("seed", [(), ("--seed", 5)])
def test_a_finished_run_loads_no_model_and_a_changed_row_is_drawn(cli, drawn, monkeypatch, seed):
    Path("p.csv").write_text("prompt,negative\nA beach,umbrella\nA party,cake\n")
    cli(*RUN, *seed)
    Image.new("RGB", (8, 8)).save("out/holiday.png")
    with monkeypatch.context() as patch:
        patch.setattr(runner, "resolve", lambda *_: pytest.fail("looked for the model"))
        assert cli(*RUN, *seed).status == 0
    Path("p.csv").write_text("prompt,negative\nA bathroom,\nA beach,umbrella\nA party,balloons\n")
    cli(*RUN, *seed)
    assert drawn == ["A beach", "A party", "A bathroom", "A party"]


def test_a_changed_row_or_mask_gets_a_new_picture_beside_the_old(cli, drawn):
    Path("p.csv").write_text("prompt,negative,seed\nA beach,umbrella,1\n")
    Image.new("L", (8, 8), 255).save("mask.png")
    cli(*RUN, "--mask", "mask.png")
    before = files()
    cli(*RUN, "--mask", "mask.png", "-s", 1)
    Image.new("L", (8, 8), 5).save("mask.png")
    cli(*RUN, "--mask", "mask.png")
    assert files().items() > before.items()
    assert settings("out/001-a-beach-1-2.png")["strength"] == 1
    assert not np.array_equal(pixels("out/001-a-beach-1-3.png"), pixels("out/001-a-beach-1.png"))


def test_force_replaces_each_rows_picture(cli, drawn):
    Path("p.csv").write_text("prompt\nA beach\nA party\n")
    cli(*RUN)
    before = files()
    cli(*RUN, "--force")
    assert (files().keys(), len(drawn)) == (before.keys(), 4)


def test_an_added_row_gets_a_seed_of_its_own(cli):
    for rows in ("A beach\nA party\n", "A bathroom\nA beach\nA party\n"):
        Path("p.csv").write_text(f"prompt\n{rows}")
        cli(*RUN, "--seed", 5)
    assert sorted(stored("prompt", "seed")) == [("A bathroom", 7), ("A beach", 5), ("A party", 6)]


def test_a_picture_that_was_taken_away_is_drawn_again_and_nothing_is_deleted(cli):
    Path("p.csv").write_text("prompt,negative\nA beach,umbrella\n")
    cli(*RUN, "--heatmap")
    Path("out/2027-01-08.png").touch()
    before = files()
    taken = next(Path("out").glob("001*[0-9].png")).rename("taken.png")
    cli(*RUN, "--heatmap")
    assert files().keys() == before.keys()
    assert np.array_equal(pixels(next(Path("out").glob("001*[0-9].png"))), pixels(taken))


def test_two_authors_models_of_one_name_are_told_apart():
    def key(model):
        return with_keys([Job(Request("A beach"))], JobOptions(model, LoadOptions(), "single"), None)[0].key

    assert key("alice/model") != key("bob/model")
    assert key(None) == key("flux-schnell")


def test_a_row_that_cannot_have_a_map_is_named(refusal):
    Path("p.csv").write_text("prompt,negative\nA beach,umbrella\nA party,\n")
    assert "--heatmap: line 3: needs a negative" in refusal(*RUN, "--heatmap")


def test_an_unverified_picture_still_fails_the_resumed_run_until_it_gets_more_tries(cli, refusal, drawn):
    Path("p.csv").write_text("prompt,negative,seed,strength\nA bathroom,bathtub,1,0.01\n")
    options = (*RUN, "--steps", 12, "--verify", "--tries", 1)
    assert "1 picture(s) stayed unverified" in refusal(*options)
    drawn.clear()
    assert "1 picture(s) stayed unverified" in refusal(*options)
    assert not drawn
    cli(*options, "--tries", 2)
    assert [len(tries) for (tries,) in stored("tries")] == [2]
