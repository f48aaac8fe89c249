"""`orthoneg calibrate`."""

import shlex
from pathlib import Path

import pandas as pd
import pytest
from judge_server import completion, serving
from PIL import Image
from saved import settings

from orthoneg.bench.calibration import runner
from orthoneg.bench.calibration.search import Candidate, Result, search

DEFAULTS = [Candidate("anchored", 4, 2), Candidate("orthogonal", 4, 2)]
SMALL = ("calibrate", "-m", "demo", "--pictures", 6, "--steps", 4)


def model(removes_from, harms_from, method="anchored", harmless_start=None):
    """On which only `method` works, between two strengths."""

    def measure(one):
        removal = min(1, one.strength / removes_from) * (one.method == method)
        unharmed = 1 if one.start_step == harmless_start else min(1, harms_from / one.strength)
        return Result(removal, unharmed, unharmed, removal * unharmed)

    return measure


@pytest.mark.parametrize(
    ("measure", "expected"),
    [
        (model(3, 9), DEFAULTS[0]),
        (model(4.1, 9), DEFAULTS[0]),  # a gain that small may be chance
        (model(12, 15), Candidate("anchored", 14, 2)),
        (model(1, 1.5), Candidate("anchored", 1.2, 2)),
        (model(3, 9, "orthogonal"), DEFAULTS[1]),
        (model(4, 2, harmless_start=4), Candidate("anchored", 4, 4)),
    ],
)
def test_the_search(measure, expected):
    tried = []
    chosen, results = search(DEFAULTS, 28, lambda one: tried.append(one) or measure(one))
    assert (chosen, list(results)) == (expected, tried)


def test_it_prints_options_that_work_and_resumes(cli, refusal, monkeypatch):
    result = cli(*SMALL)
    folder, options = Path("calibration-demo"), shlex.split(result.out.splitlines()[-1].removeprefix("Use: "))
    table = pd.read_csv(folder / "results.csv")
    assert (result.status, "plain pictures" in result.err) == (0, True)
    assert set(table["method"]) == {"anchored", "orthogonal"}
    (fresh,) = table.query("seeds == 'fresh' and chosen").itertuples()
    assert (fresh.pictures, fresh.removal >= 80, fresh.preservation >= 80) == (6, True, True)
    assert Image.open(folder / "contact-sheet.png").height > 240 * len(table.query("seeds == 'search'"))
    cli("generate", "A bathroom", "-n", "bathtub", "-m", "demo", "--steps", 4, *options, "-o", "o.png")
    assert (settings("o.png")["method"], settings("o.png")["strength"]) == (fresh.method, fresh.strength)

    lost, *others = sorted(folder.glob("pictures/*/*.png"))
    times = [path.stat().st_mtime_ns for path in others]
    lost.unlink()
    assert cli(*SMALL).out == result.out
    assert (lost.exists(), [path.stat().st_mtime_ns for path in others]) == (True, times)
    monkeypatch.setattr(runner, "open_model", lambda *_, **__: pytest.fail("loaded the model with nothing to draw"))
    assert cli(*SMALL).out == result.out
    assert "another steps" in refusal(*SMALL, "--steps", 5)


def test_refusals(refusal):
    Path("rare.csv").write_text("prompt,target\nA bathroom,moon\n")
    assert "saw the target in only" in refusal(*SMALL, "--scenarios", "rare.csv", "-o", "rare")
    assert "holds other files" in refusal(*SMALL, "-o", ".")
    with serving(lambda _: completion("Banana")) as server:
        assert "--judge: it failed on 6" in refusal(*SMALL, "--judge", server.url)
