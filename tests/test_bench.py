"""`orthoneg bench`, on the embedded model."""

import collections
import errno
import itertools
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import forking
import numpy as np
import pandas as pd
import pytest
from filelock import FileLock
from judge_server import completion, serving
from runs import HASTY, RUN, SMALL, TWO, stamps, summary, table
from saved import pixels, settings
from tiny import FAMILIES

from orthoneg.bench.dcs.scores import as_csv


@pytest.fixture(autouse=True)
def scenario_file(cli):
    Path("two.csv").write_text(TWO)


def test_the_papers_scenarios(cli):
    listed = json.loads(cli("bench", "scenarios", "dcs", "--json").out)
    assert listed[0] == {"prompt": "A bathroom", "target": "bathtub", "category": "place_scene"}
    assert list(collections.Counter(row["category"] for row in listed).values()) == [77, 47, 29, 19, 18, 10]
    assert len(cli("bench", "scenarios", "demo").out.splitlines()) == 12


def test_a_users_scenarios(cli, refusal):
    Path("mine.tsv").write_text("\ufeffPROMPT\tSuppression Target\r\n\r\nA map\tNA\r\nA spy\t007\r\n")
    assert [row["target"] for row in json.loads(cli("bench", "scenarios", "mine.tsv", "--json").out)] == ["NA", "007"]
    for content, cause in (("prompt,thing\na,b\n", "no column for the target"), ("prompt,target\na,b\nc,\n", "line 3")):
        Path("bad.csv").write_text(content)
        assert cause in refusal("bench", "scenarios", "bad.csv")


def test_text_guarded_for_a_spreadsheet_reads_back_whole(cli):
    prompts = ["=1+1", "-40 degrees", "@home", "'=quoted'", "'Tis the season"]
    Path("ours.csv").write_bytes(as_csv(pd.DataFrame({"prompt": prompts, "target": "snow"})))
    assert all(row["prompt"].startswith("'") for row in table("ours.csv"))
    assert [row["prompt"] for row in json.loads(cli("bench", "scenarios", "ours.csv", "--json").out)] == prompts


@pytest.mark.plots
def test_every_method_and_the_report(cli):
    assert cli(*SMALL, "--methods", "all").status == 0
    rows = summary()
    assert list(rows)[:7] == ["none", "negation", "cfg", "nasa", "nag", "vsf", "orthogonal"]
    assert {"unshared", "unprojected", "part-t2t+t2i", "orthogonal@0.5", "unprojected@3"} < set(rows)
    assert list(rows["none"])[:7] == ["method", "suppression", "alignment", "quality", "pictures", "judged", "failed"]
    assert float(rows["none"]["suppression"]) < float(rows["orthogonal"]["suppression"]) == 100
    assert {(row["judged"], row["failed"]) for row in rows.values()} == {("2", "0")}
    assert {row["category"] for row in table("run/by_category.csv")} == {"rooms", "outdoors"}
    assert {row["source"] for row in table("run/by_source.csv")} == {"mine"}
    assert {"strength.png", "trade_offs.png", "trade_offs_by_category.png", "trade_offs.pdf"} < set(
        os.listdir("run/plots")
    )

    stored = settings("run/pictures/orthogonal/0001-1.png")
    assert stored.items() >= {"exact": True, "seed": 1, "strength": 4}.items()
    cli("generate", "A bathroom", "-n", "bathtub", "-m", "demo", "--seed", 1, "-o", "alone.png")
    assert abs(pixels("alone.png")[::8, ::8].astype(int) - pixels("run/pictures/orthogonal/0001-1.png")).max() <= 1


def test_stages_alone_and_additions(cli, refusal):
    assert "holds no run" in refusal("bench", "judge", "run")
    cli("bench", "generate", *SMALL[2:], "--methods", "none")
    assert cli("bench", "report", "run").status == 0
    assert (summary()["none"]["suppression"], summary()["none"]["judged"]) == ("", "0")
    cli("bench", "judge", "run")
    before = stamps("run/pictures") | stamps("run/judgements", "*.json")
    assert cli("bench", "run", "run", "--methods", "nag@3", "--seeds", "5").status == 0
    assert {name: row["judged"] for name, row in summary().items()} == {"none": "4", "nag@3": "4"}
    assert before.items() < (stamps("run/pictures") | stamps("run/judgements", "*.json")).items()


@pytest.mark.parametrize("change", [("--steps", 13), ("--dtype", "bfloat16"), ("--scenarios", "demo"), ("--fold",)])
def test_changed_settings_are_refused(cli, refusal, change):
    cli("bench", "generate", *SMALL[2:], "--methods", "none")
    before = stamps("run", "*")
    assert "Use a new folder" in refusal(*SMALL, "--methods", "nag", *change)
    assert stamps("run", "*") == before


def test_folders_that_are_not_ours_to_use(cli, refusal):
    assert "other files" in refusal(*SMALL, "--out", ".")
    cli("bench", "generate", *SMALL[2:], "--methods", "none")
    with FileLock("run/.lock"):
        assert "another run is at work" in refusal(*SMALL)
    Path("run/run.json").write_text('{"format": 3}')
    assert "format 3" in refusal(*SMALL)


@pytest.mark.parametrize(
    "arguments",
    [
        *[("--methods", name) for name in ("magic", "nag@0.5", "none@2", "orthogonal@x", "kontext@6", "editors", ",")],
        ("--seeds", "1,x"),
        ("--scenarios", "dcs"),
        ("--judge", "qwen"),
        ("--judge", "http://[x"),
        ("--editor", "mine=python edit.py"),
    ],
    ids=" ".join,
)
def test_bad_options_are_refused_before_anything_is_written(refusal, arguments):
    assert arguments[0] in refusal(*SMALL, *arguments)
    assert not Path("run").exists()


def same_results(one, other):
    assert set(stamps(f"{one}/pictures")) == set(stamps(f"{other}/pictures"))
    assert all(
        np.array_equal(pixels(Path(one, "pictures", p)), pixels(Path(other, "pictures", p)))
        for p in stamps(f"{one}/pictures")
    )
    assert [row | {"seconds": 0} for row in summary(one).values()] == [
        row | {"seconds": 0} for row in summary(other).values()
    ]


MEDIUM = (*RUN, "--methods", "none,orthogonal", "--seeds", "0", "--batch", "1", *HASTY)


def test_resuming_after_sigkill_and_two_processes_against_one(cli):
    cli(*MEDIUM, "--out", "whole")
    with forking.command(*MEDIUM) as child:
        child.wait_for(lambda: len(list(Path("run/pictures").glob("*/*.png"))) >= 5)
        assert child.end(signal.SIGKILL) == -signal.SIGKILL
    before = stamps("run/pictures")
    Path("run/pictures/none/.orthoneg-0123.tmp").write_text("half")
    cli(*MEDIUM)
    assert before.items() < stamps("run/pictures").items()
    assert not stamps("run", "*.tmp")
    same_results("run", "whole")

    launcher = ("-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2")
    command = [sys.executable, *launcher, "-m", "orthoneg", *MEDIUM, "--out", "two"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Report:") == 1
    assert "12/12" in result.stderr, "the first process draws half of the 24"
    same_results("two", "whole")


@pytest.mark.parametrize("room", [0, 2, 6, 10], ids=["plan", "pictures", "judgements", "report"])
def test_resuming_after_a_full_disk(cli, refusal, monkeypatch, room):
    arguments, writes = (*SMALL, *HASTY, "--methods", "none,orthogonal", "--batch", 1), itertools.count()

    def fsync(descriptor):
        if next(writes) >= room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        assert "No space left" in refusal(*arguments)
    before = stamps("run/pictures") | stamps("run/judgements", "*.json")
    cli(*arguments)
    cli(*arguments, "--out", "whole")
    assert before.items() <= (stamps("run/pictures") | stamps("run/judgements", "*.json")).items()
    same_results("run", "whole")


def test_failed_judgements_are_counted_and_tried_again(cli, monkeypatch):
    monkeypatch.setenv("ORTHONEG_JUDGE_KEY", "my-secret")
    cli(*SMALL, "--methods", "none")
    exact, broken = summary(), [True]

    def reply(question):
        if broken and "umbrella" in question:
            return completion("<b> my-secret </b>")
        return completion("No" if question.startswith("Is there") else "3")

    with serving(reply) as server:
        result = cli("bench", "run", "run", "--judge", server.url)
        assert (result.status, len(server.seen)) == (1, 8)
        assert summary()["none"].items() >= {"suppression": "100.0", "judged": "1", "failed": "1"}.items()
        assert "&lt;b&gt; [key]" in Path("run/report.html").read_text()
        assert not any(b"my-secret" in path.read_bytes() for path in Path("run").rglob("*") if path.is_file())
        broken.clear()
        assert (cli("bench", "run", "run", "--judge", server.url).status, len(server.seen)) == (0, 10)
    assert summary()["none"].items() >= {"alignment": "3.0", "judged": "2", "failed": "0"}.items()
    cli("bench", "report", "run", "--judge", "demo")
    assert summary() == exact


def test_sd3_gets_the_papers_settings(cli):
    FAMILIES["sd3.5-large"].build().save_pretrained("sd3")
    result = cli("bench", "generate", *SMALL[2:], "--model", "sd3", "--size", "32x32", "--steps", 2, "--batch", 2)
    assert result.status == 0, result.err
    methods = {entry["name"]: entry for entry in json.loads(Path("run/run.json").read_text())["methods"]}
    assert (methods["cfg"]["strength"], methods["nag"]["details"]["norm"]) == (7, 1)
    assert len({pixels(path).tobytes() for path in Path("run/pictures").rglob("*.png")}) == 16
