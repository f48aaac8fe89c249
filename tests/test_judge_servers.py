"""Judges behind a server: the four common products, the key, and runs that meet a server that fails."""

import json
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import pandas as pd
import pytest
from judge_products import MODEL, VLLM, LlamaCpp, Ollama, OpenAI
from judge_server import agreeable, answering, completion, error, filtered, question_in, serving, stalling
from PIL import Image
from saved import settings

import orthoneg
from orthoneg import OrthonegError
from orthoneg.bench.dcs import stages
from orthoneg.judge import JudgeSpec, parse_judge
from orthoneg.judge.base import Unanswered, name_objects, question_for, score
from orthoneg.judge.probing import PROBE
from orthoneg.judge.server import ServerJudge

PICTURE = Image.new("RGB", (8, 8))
THERE, QUALITY = (question_for(metric, "A bathroom", "bathtub") for metric in ("suppression", "quality"))
PRODUCTS = [OpenAI, VLLM, Ollama, LlamaCpp]
KEY = "sk-proj-Zq7/Xw3+Kv9JhT2mB8cYd4NfR6gLp1SuE5oAi0WbQxMz"
RUN = ("bench", "run", "run", "-m", "demo", "--scenarios", "one.csv", "--seeds", 1, "--methods", "none")
BUILD = ("bench", "build", "-m", "demo", "--candidates", "one.csv", "--out", "built.csv", "--force")
VERIFY = ("generate", "A bathroom", "-n", "bathtub", "-m", "demo", "--seed", 1, "--verify", "-o", "v.png")


@pytest.fixture(autouse=True)
def scenario_file(cli):
    Path("one.csv").write_text("prompt,target\nA bathroom,bathtub\n")


def figures(folder="run"):
    return pd.read_csv(f"{folder}/summary.csv", index_col="method")


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


# The products


@pytest.mark.parametrize("thinks", ["never", "by default", "always"])
@pytest.mark.parametrize("product", PRODUCTS)
def test_each_product_judges(product, thinks):
    with answering(product(thinks)) as server:
        judge = parse_judge(server.url.removesuffix("/v1")).open()
        exact = product is OpenAI and thinks != "never"  # it gives no probabilities
        for _ in range(2):
            assert judge.ask(PICTURE, THERE) == pytest.approx(
                {"No": 1, "Yes": 0} if exact else {"No": 0.75, "Yes": 0.25}
            )
        before = len(server.requests)
        assert score("quality", judge.ask(PICTURE, QUALITY)) == 4
        assert judge.tell(PICTURE, name_objects("A room")) == judge.say("Say it", 12, seed=1) == "4"
    assert len(server.requests) == before + 3, "what was refused is not sent again"
    last = server.requests[before]
    assert (last.get("max_tokens") == 4) == (thinks == "never")
    if thinks == "by default":
        assert last["reasoning_effort"] == "none"
        assert product is OpenAI or last["chat_template_kwargs"]["enable_thinking"] is False


@pytest.mark.parametrize(
    ("product", "no"),
    [
        (VLLM("always", parses_thoughts=False), 0.75),
        (VLLM("always", context=2048), 0.75),
        (VLLM(most_logprobs=5), 0.75),
        (VLLM(most_logprobs=0), 1),
        (lambda _: completion("<think>Yes? No.</think>\n**No**"), 1),
    ],
)
def test_other_ways_to_set_a_server_up(product, no):
    with answering(product) as server:
        judge = parse_judge(server.url).open()
        assert [judge.ask(PICTURE, THERE)["No"] for _ in range(2)] == pytest.approx([no, no])


def test_a_model_that_thinks_only_about_hard_pictures():
    with answering(product := Ollama()) as server:
        judge = parse_judge(server.url).open()
        judge.check()
        product.thinks = "always"
        assert score("suppression", judge.ask(PICTURE, THERE)) == 100


@pytest.mark.parametrize("text", ["Yes, or", "<think>Yes, or"])
def test_an_unfinished_thought_is_no_answer(text):
    endless = (
        completion(None, [{"Yes": 1}], "length", reasoning=text)
        if text[0] == "Y"
        else completion(text, finish="length")
    )
    with answering(lambda _: endless) as server, pytest.raises(Unanswered, match="still thinking"):
        parse_judge(server.url).open().ask(PICTURE, THERE)


@pytest.mark.parametrize(
    ("product", "model", "cause"),
    [
        *[(product(sees=False), MODEL, "image|multimodal") for product in PRODUCTS],
        *[(product(context=500), MODEL, "context") for product in PRODUCTS],
        *[(product(), "typo", "typo.*`judge_model`") for product in (OpenAI, VLLM, Ollama)],
        (OpenAI(funded=False), MODEL, "quota"),
    ],
)
def test_a_refusal_that_will_repeat_is_final(product, model, cause):
    with answering(product) as server, pytest.raises(OrthonegError, match=cause):
        JudgeSpec(model, server.url).open().ask(Image.new("RGB", (1024, 1024)), THERE)
    assert len(server.requests) <= 2


def test_a_quota_that_runs_out_stops_the_run(cli, refusal):
    product = OpenAI()

    def respond(request):
        product.funded = len(server.requests) < 10
        return product(request)

    with answering(respond) as server:
        assert "quota" in refusal(*RUN, "--scenarios", "demo", "--seeds", "1,2", "--judge", server.url)
    assert len(server.requests) < 10 + 2 * 8 + 1, "of 72"


# Before any drawing


@pytest.mark.parametrize("respond", [Ollama(sees=False), lambda _: completion("Banana")], ids=["blind", "nonsense"])
@pytest.mark.parametrize(
    "command",
    [(*RUN, "--judge"), (*RUN, "--methods", "verified", "--verify-judge"), (*VERIFY, "--judge"), (*BUILD, "--judge")],
    ids=["run", "verified", "verify", "build"],
)
def test_a_server_is_checked_before_any_drawing(refusal, command, respond):
    with answering(respond) as server:
        assert re.search("image input|Banana", refusal(*command, server.url))
    assert not list(Path().rglob("*.png"))


def test_the_library_the_page_and_the_language_model_are_checked_too(refusal):
    pipe = orthoneg.load("demo")
    pipe.transformer.register_forward_pre_hook(lambda *_: pytest.fail("it drew"))
    with answering(OpenAI(funded=False)) as server:
        with pytest.raises(OrthonegError, match="quota"):
            orthoneg.verify(pipe, "A bathroom", "bathtub", judge=server.url)
        assert re.search("--llm: .*quota", refusal(*BUILD, "--llm", server.url))
        command = [sys.executable, "-m", "orthoneg", "ui", "-m", "demo", "--judge", server.url]
        assert "quota" in subprocess.run(command, capture_output=True, text=True, timeout=300).stderr
    assert not list(Path().rglob("*.png"))


# The key


@pytest.mark.parametrize("role", ["judge", "verifier"])
def test_a_stored_address_gets_no_request_until_it_is_named(cli, refusal, role):
    option, method = {"judge": ("--judge", "none"), "verifier": ("--verify-judge", "verified")}[role]
    with serving(agreeable) as server:
        assert cli(*RUN, "--methods", method, option, server.url).status == 0
        server.requests.clear()
        assert cli("bench", "run", "run").status == 0, "with no work left, nothing needs naming"
        before = files()
        line = refusal("bench", "run", "run", "--seeds", 2)
        assert f"{option}: " in line
        assert server.url in line
        assert files() == before
        assert cli("bench", "generate", "run", "--seeds", 2).status == (role == "verifier")
        assert cli("bench", "judge", "run").status == (role == "judge")
        assert cli("bench", "report", "run").status == 0
        assert not server.requests
        assert cli("bench", "run", "run", "--seeds", 2, option, server.url).status == 0
    assert figures()["judged"][method] == 2


@pytest.mark.parametrize("name", ["someone/model", "run"])
def test_a_stored_hub_id_or_folder_is_not_loaded_until_it_is_named(cli, refusal, monkeypatch, name):
    cli("bench", "generate", *RUN[2:])
    plan = json.loads(Path("run/run.json").read_text())
    Path("run/run.json").write_text(json.dumps(plan | {"judges": [{"model": name, "url": None}]}))
    monkeypatch.setattr(JudgeSpec, "check", lambda _: pytest.fail("it was read"))
    assert "name it again" in refusal("bench", "run", "run")


def test_a_redirect_is_not_followed():
    with (
        serving(agreeable) as other,
        answering(lambda _: (307, "", {"Location": f"{other.url}/chat/completions"})) as first,
    ):
        with pytest.raises(OrthonegError, match=f"redirect to {other.url}"):
            parse_judge(first.url).open().ask(PICTURE, THERE)
        assert not other.requests


ECHOES = {
    "whole": KEY,
    "late": "x" * 25 + " you sent " + KEY,
    "cut": KEY[:20] + "...",
    "masked": KEY[:8] + "*" * 30 + KEY[-4:],
    "spaced": " ".join(KEY),
    "in tokens": str([KEY[i : i + 3] for i in range(0, len(KEY), 3)]),
    "in a link": "http://host/?key=" + quote(KEY, safe=""),
    "escaped": "".join(f"\\u{ord(letter):04x}" for letter in KEY),
    "entities": "".join(f"&#{ord(letter)};" for letter in KEY),
}


def assert_clean(text):
    text = re.sub(r"\W", "", text)
    for form in ECHOES.values():
        form = re.sub(r"\W", "", form.rpartition("=")[2].rpartition("sent ")[2])
        assert not [piece for i in range(len(form) - 4) if (piece := form[i : i + 5]) in text and not piece.isdigit()]
    assert KEY[-4:] not in text


@pytest.mark.parametrize("echo", ECHOES.values(), ids=ECHOES)
def test_no_part_of_an_echoed_key_is_in_an_exception(monkeypatch, echo):
    monkeypatch.setenv("ORTHONEG_JUDGE_KEY", KEY)
    replies = [
        completion(echo),
        completion(echo, [{echo: 1}]),
        completion(None, refusal=echo),
        (200, echo),
        (502, echo),
    ]
    replies += [error(401, f"Incorrect API key provided: {echo}."), error(400, echo), (307, "", {"Location": echo})]
    for reply in replies:
        with answering(lambda _, reply=reply: reply, model=echo) as server:
            judge = JudgeSpec("any", server.url).open()
            for method, arguments in [
                (judge.ask, (PICTURE, THERE)),
                (judge.say, ("Hi", 9)),
                (parse_judge, [server.url]),
            ]:
                with pytest.raises((OrthonegError, Unanswered)) as caught:
                    method(*arguments)
                link = caught.value
                while link:
                    assert_clean(repr(link))
                    link = link.__cause__ or link.__context__


def test_no_part_of_an_echoed_key_is_shown_or_stored(cli, monkeypatch):
    monkeypatch.setenv("ORTHONEG_JUDGE_KEY", KEY)
    Path("one.csv").write_text("prompt,target\nA bathroom,bathtub\nA beach,umbrella\n")
    Path("captions.txt").write_text("A bathroom\n")
    with serving(lambda text: completion(ECHOES["late"]) if "bath" in text else agreeable(text)) as server:
        commands = [(*RUN, "--methods", "verified"), VERIFY, (*BUILD, "--captions", "captions.txt")]
        results = [cli(*command, "--judge", server.url) for command in commands]
    shown = [result.out + result.err for result in results]
    stored = [json.dumps(settings(path)) for path in (Path("v.png"), *Path("run/pictures").rglob("*.png"))]
    stored += [text.decode() for path, text in files().items() if path.suffix in (".json", ".html", ".csv")]
    assert "[key]" in shown[1]
    assert "[key]" in Path("run/report.html").read_text()
    assert_clean(" ".join(shown + stored))


@pytest.mark.parametrize("key", ["ollama", "lm-studio", "EMPTY", "token-abc123", "none", KEY])
def test_ordinary_words_are_not_taken_for_the_key(monkeypatch, key):
    monkeypatch.setenv("ORTHONEG_JUDGE_KEY", key)
    text = "a llama, an empty studio, a projector, a token or none"
    with answering(lambda _: completion(text), model="llama3.2-vision") as server:
        assert parse_judge(server.url).open().say("Hi", 9) == text


# Whose answers they are


def test_two_servers_with_one_model_name(cli):
    with serving(agreeable) as first, serving(lambda text: completion("Yes" if "Is there" in text else "2")) as second:
        for server, mark, built in ((first, 4, 1), (second, 2, 0), (first, 4, 1)):
            assert cli(*RUN, "--judge", server.url).status == 0
            assert figures()["quality"]["none"] == mark
            assert cli(*BUILD, "--judge", server.url, "--llm", server.url).status == built
        assert (len(first.seen), len(second.seen)) == (3 + 4, 3 + 4 + 1)
        assert cli(*BUILD, "--judge", second.url, "--llm", first.url).status == 0
        assert len(first.seen) == 3 + 4 + 1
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


def test_a_format_1_folder_keeps_its_servers_answers(cli, refusal, monkeypatch):
    monkeypatch.setenv("ORTHONEG_JUDGE_KEY", KEY)
    shutil.copytree(Path(__file__).parent / "stored" / "run-1", "run")
    answers = Path("run/judgements/demo").rename("run/judgements/only-one@server")
    file = answers / "none" / "0001-1.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"quality": f"the reply '{KEY[:33]}' is not one of"}))
    with serving(agreeable) as first, serving(agreeable) as second:
        plan = json.loads(Path("run/run.json").read_text())
        Path("run/run.json").write_text(json.dumps(plan | {"judges": [{"model": MODEL, "url": first.url}]}))
        assert cli("bench", "report", "run").status == 0
        assert list(figures()["suppression"]) == [0, 100]
        assert_clean(Path("run/report.html").read_text())
        for server, expected in ((second, [100, 100]), (first, [0, 100])):
            assert cli("bench", "run", "run", "--judge", server.url).status == 0
            assert list(figures()["suppression"]) == expected
    assert (len(first.seen), len(second.seen)) == (1, 6)
    plan = json.loads(Path("run/run.json").read_text())
    assert plan["format"] == 2
    Path("run/run.json").write_text(json.dumps(plan | {"old_folders": {"demo": "../../elsewhere"}}))
    assert "run.json: old_folders: demo" in refusal("bench", "report", "run")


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
    monkeypatch.setattr(stages, "ROUND", 2)
    with answering(lambda _: completion("Yes" if len(server.requests) < 3 else "Banana")) as server:
        assert "Banana" in refusal(*RUN, "--scenarios", "demo", "--judge", server.url)
    assert len(list(Path("run/judgements").rglob("*.json"))) == 2


@pytest.mark.parametrize(
    "refuse", [filtered(), error(403, "Blocked"), error(500, "Oops"), completion(None, refusal="I can't help")]
)
def test_a_judge_that_always_refuses_the_same_third(cli, monkeypatch, refuse):
    monkeypatch.setattr(stages, "ROUND", 2)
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
    with stalling() as server:
        arguments = [sys.executable, "-m", "orthoneg", *map(str, command), "--judge", server.url]
        with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
            try:
                assert server.stalled.wait(300)
                process.send_signal(signal.SIGINT)
                assert process.communicate(timeout=20)[1].endswith("error: interrupted\n")
            finally:
                process.kill()
    assert process.returncode == 130
