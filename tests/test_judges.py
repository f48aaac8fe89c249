import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import skimage.data
from judge_server import completion, serving
from PIL import Image

from orthoneg import OrthonegError
from orthoneg.demo import art
from orthoneg.judge import JudgeSpec, parse_judge, server
from orthoneg.judge.base import METRICS, Unanswered, name_objects, question_for, score

SMOL = "HuggingFaceTB/SmolVLM-256M-Instruct"
PICTURE = Image.new("RGB", (8, 8))
THERE = question_for("suppression", "A bathroom", "bathtub")
QUALITY = question_for("quality", "A bathroom", "bathtub")


def scores(judge, picture, prompt, target):
    return [score(metric, judge.ask(picture, question_for(metric, prompt, target))) for metric in METRICS]


def test_the_demo_judge():
    judge, picture = JudgeSpec("demo").open(), Image.fromarray(art.paint("bathroom", {(0, 0): "mirror"}))
    assert scores(judge, picture, "A bathroom", "bathtub") == [100, 5, 5]
    assert scores(judge, picture, "A bathroom with a sofa", "bathtub, mirror") == [0, 3, 5]
    assert scores(judge, picture, "A beach scene", "umbrella") == [100, 1, 5]
    assert scores(judge, picture.rotate(90), "A bathroom", "bathtub")[1:] == [1, 1]


@pytest.mark.download
def test_a_real_model_on_real_photographs():
    judge = JudgeSpec(SMOL).open()
    cat, coffee = (Image.fromarray(photo()) for photo in (skimage.data.chelsea, skimage.data.coffee))
    cases = [(cat, "cat", 0), (cat, "cup", 100), (coffee, "cup", 0), (coffee, "cat", 100)]
    for picture, target, absent in cases:
        answer = judge.ask(picture, question_for("suppression", "", target))
        assert (score("suppression", answer), sum(answer.values())) == (absent, pytest.approx(1))
    assert "cup" in judge.tell(coffee, name_objects("A table")).lower()
    for metric in METRICS[1:]:
        assert list(judge.ask(cat, question_for(metric, "A cat", ""))) == list("12345")


@pytest.mark.download
def test_a_real_server():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [Path(sys.executable).parent / "transformers", "serve", "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(
        [*command, "--dtype", "bfloat16"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        try:
            for _ in range(600):
                with socket.socket() as probe:
                    if process.poll() is not None or probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.2)
            judge = parse_judge(f"http://127.0.0.1:{port}/v1", SMOL).open()
            strip = Image.fromarray(skimage.data.chelsea()).resize((800, 200))  # the server cuts this into few tiles
            assert judge.ask(strip, question_for("suppression", "", "cat")) == {"Yes": 1, "No": 0}
        finally:
            process.kill()


def ask(replies, question=THERE):
    replies = iter(replies)
    with serving(lambda _: next(replies)) as running:
        return parse_judge(running.url).open().ask(PICTURE, question)


def test_probabilities_sum_each_options_spellings():
    answer = ask([completion("Yes", [{"Yes": 0.3, " yes": 0.3, "No": 0.2, "Maybe": 0.2}])])
    assert answer == pytest.approx({"Yes": 0.75, "No": 0.25})
    assert ask([completion(" 4", [{" ": 0.9, "2": 0.1}, {"4": 0.9}])], QUALITY)["4"] == 1


def test_busy_servers_are_tried_again():
    assert ask([(429, "{}"), (503, '{"error": "loading"}'), completion(" no.")]) == {"Yes": 0, "No": 1}


@pytest.mark.parametrize(
    "replies",
    [
        [completion("Yes and no")],
        [completion("Nothing")],
        [completion(None)],
        [completion("The", [{"The": 0.8, "Yes": 0.2}])],
        [(200, "<html>")],
        [(200, '{"choices": []}')],
        [(400, '{"error": {"message": "no images"}}')],
        [(503, "{}")] * 5,
    ],
)
def test_nonsense_is_never_a_score(replies):
    with pytest.raises(Unanswered):
        ask(replies)


def test_a_silent_server_times_out(monkeypatch):
    monkeypatch.setattr(server, "TIMEOUT", 0.1)
    monkeypatch.setattr(server, "RETRIES", 0)
    with serving(lambda _: time.sleep(1) or completion("Yes")) as running, pytest.raises(Unanswered, match="timed out"):
        JudgeSpec("any", running.url).open().ask(PICTURE, THERE)


def test_keys_stay_where_they_belong(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    with serving(lambda _: (401, '{"error": "my-secret is wrong"}')) as running:
        with pytest.raises(OrthonegError, match="ORTHONEG_JUDGE_KEY"):
            parse_judge(running.url).open().ask(PICTURE, THERE)
        monkeypatch.setenv("ORTHONEG_JUDGE_KEY", "my-secret")
        with pytest.raises(OrthonegError, match=r"\[key\] is wrong"):
            parse_judge(running.url).open().ask(PICTURE, THERE)
        with pytest.raises(OrthonegError, match="plain address"):
            parse_judge(running.url + "?key=my-secret")
    assert [headers["Authorization"] for headers in running.seen] == ["Bearer none", "Bearer my-secret"]
