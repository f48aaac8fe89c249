"""Runs keep each judge's answers apart, and outlast a judge that fails."""

import signal
from pathlib import Path

import forking
import pytest
from judge_server import agreeable, answering, completion, error, filtered, question_in, serving, stalling
from judging import BUILD, RUN, VERIFY, figures, files

from orthoneg.bench.dcs import judging
from orthoneg.judge import JudgeSpec
from orthoneg.judge.probing import PROBE
from orthoneg.judge.server import ServerJudge


@pytest.fixture(autouse=True)
def scenario_file(cli):
    Path("one.csv").write_text("prompt,target\nA bathroom,bathtub\n")


# Whose answers they are


def test_two_servers_with_one_model_name(cli):
    with serving(agreeable) as first, serving(lambda text: completion("Yes" if "Is there" in text else "2")) as second:
        for server, mark, built in ((first, 4, 1), (second, 2, 0), (first, 4, 1)):
            assert cli(*RUN, "--judge", server.url).status == 0
            assert figures()["quality"]["none"] == mark
            assert cli(*BUILD, "--judge", server.url, "--llm", server.url).status == built
        assert (len(first.seen), len(second.seen)) == (4 + 4, 4 + 4 + 1)
        assert cli(*BUILD, "--judge", second.url, "--llm", first.url).status == 0
        assert len(first.seen) == 4 + 4 + 1
        cli(*RUN, "--methods", "verified", "--verify-judge", first.url, "--judge", second.url)
        assert "also the judge" not in Path("run/report.html").read_text()
        assert "another verifying judge" in cli(*RUN, "--verify-judge", second.url).err


def test_two_folders_with_one_name(cli, monkeypatch):
    opened, demo = [], JudgeSpec("demo").open()
    monkeypatch.setattr(JudgeSpec, "check", lambda _: None)
    monkeypatch.setattr(JudgeSpec, "open", lambda spec, _: opened.append(Path(spec.model).parent.name) or demo)
    for name in ("a/final", "b/final", "./a/final/"):
        Path(name).mkdir(parents=True, exist_ok=True)
        assert cli(*RUN, "--judge", name).status == 0
    assert opened == ["a", "b"]


# Judges that fail


@pytest.mark.parametrize("answers", ["nothing", "only Yes or No"])
def test_a_judge_that_answers_nothing_leaves_the_figures(cli, refusal, answers):
    cli(*RUN)
    before = files()
    with serving(lambda _: filtered() if answers == "nothing" else completion("No")) as server:
        for stage in ("run", "judge"):
            assert "no answer" in refusal("bench", stage, "run", "--judge", server.url)
        if answers == "nothing":
            assert "has not judged" in refusal("bench", "report", "run", "--judge", server.url)
    assert before.items() <= files().items()


def test_a_new_judge_scores_every_method(cli):
    cli(*RUN)
    with serving(agreeable) as server:
        cli(*RUN, "--methods", "nag", "--judge", server.url)
    assert list(figures()["quality"]) == [4, 4]


def test_a_judge_that_breaks_is_given_up_on(cli, refusal, monkeypatch):
    monkeypatch.setattr(judging, "ROUND", 2)
    with answering(lambda _: completion("Yes" if len(server.requests) < 3 else "Banana")) as server:
        assert "Banana" in refusal(*RUN, "--scenarios", "demo", "--judge", server.url)
    assert len(list(Path("run/judgements").rglob("*.json"))) == 2


@pytest.mark.parametrize(
    "refuse", [filtered(), error(403, "Blocked"), error(500, "Oops"), completion(None, refusal="I can't help")]
)
def test_a_judge_that_always_refuses_the_same_third(cli, monkeypatch, refuse):
    monkeypatch.setattr(judging, "ROUND", 2)
    monkeypatch.setattr(ServerJudge, "threads", 1)
    run, refused = (*RUN, "--scenarios", "demo"), set()

    def respond(request):
        picture, question = request["messages"][0]["content"][0]["image_url"]["url"], question_in(request)
        if question != PROBE.text and len(refused) < 2:  # the first 4 of 12: two scenarios share each picture
            refused.add(picture)
        return refuse if picture in refused else agreeable(question)

    with answering(respond) as server:
        for seeds, judged in (("1", 8), ("1", 8), ("2", 20)):
            Path("run/report.html").unlink(missing_ok=True)
            assert cli(*run, "--seeds", seeds, "--judge", server.url).status == 1
            assert list(figures().loc["none", ["judged", "failed"]]) == [judged, 4]
            assert Path("run/report.html").is_file()
        assert "failed on 4 picture(s)" in cli("bench", "judge", "run", "--judge", server.url).err


@pytest.mark.parametrize("command", [RUN, VERIFY, BUILD], ids=["run", "verify", "build"])
def test_ctrl_c_while_the_server_stalls(command):
    with stalling() as server, forking.command(*command, "--judge", server.url) as child:
        child.wait_for(server.stalled.is_set)
        assert child.end(signal.SIGINT, timeout=20) == 130
        assert child.printed("err").endswith("error: interrupted\n")
