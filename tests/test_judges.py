import json
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import skimage.data
import torch
import transformers
from judge_server import completion, serving
from loopback import free_port
from PIL import Image
from remembering import remembering

from orthoneg import OrthonegError
from orthoneg.demo import art
from orthoneg.judge import JudgeSpec, client, parse_judge
from orthoneg.judge.base import METRICS, Cancelled, Unanswered, name_objects, question_for, score
from orthoneg.judge.language import open_writer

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
    judge = JudgeSpec(SMOL).open("cpu")
    assert judge.model.dtype == torch.float32
    remembering(judge.model.model.vision_model)
    cat, coffee = (Image.fromarray(photo()) for photo in (skimage.data.chelsea, skimage.data.coffee))
    cases = [(cat, "cat", 0), (cat, "cup", 100), (coffee, "cup", 0), (coffee, "cat", 100)]
    for picture, target, absent in cases:
        answer = judge.ask(picture, question_for("suppression", "", target))
        assert (score("suppression", answer), sum(answer.values())) == (absent, pytest.approx(1))
    assert "cup" in judge.tell(coffee, name_objects("A table")).lower()
    for metric in METRICS[1:]:
        assert list(judge.ask(cat, question_for(metric, "A cat", ""))) == list("12345")


def scripted(model, tokenizer, text):
    """Makes a real model write `text`, and then stop."""
    script, place = [*tokenizer.encode(text, add_special_tokens=False), tokenizer.eos_token_id], [0]

    def force(_model, _arguments, keywords, output):
        place[0] = 0 if keywords["input_ids"].shape[1] > 1 else place[0] + 1
        output.logits[0, -1, script[min(place[0], len(script) - 1)]] = 1000

    model.generation_config.eos_token_id = tokenizer.eos_token_id
    model.register_forward_hook(force, with_kwargs=True)
    return model


def small(name, folder):
    """The real model's tokenizer or processor, with few and random weights."""
    config = transformers.AutoConfig.from_pretrained(name)
    for part in (config.get_text_config(), getattr(config, "vision_config", config)):
        part.num_hidden_layers = 1
    kind = transformers.AutoModelForImageTextToText if name == SMOL else transformers.AutoModelForCausalLM
    kind.from_config(config, dtype=torch.float32).save_pretrained(folder)
    transformers.AutoProcessor.from_pretrained(name).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def small_judge(tmp_path_factory):
    return small(SMOL, tmp_path_factory.mktemp("judge"))


@pytest.fixture(scope="module")
def small_writer(tmp_path_factory):
    return small("HuggingFaceTB/SmolLM2-135M-Instruct", tmp_path_factory.mktemp("writer"))


@pytest.mark.download
@pytest.mark.parametrize(
    ("ending", "script"),
    [
        ("", "<think>Yes, or maybe not quite.</think>\n\nNo"),
        ("<think>\n", "Yes, or maybe not quite.</think>\n\nNo"),
        ("{% if enable_thinking is not false %}<think>{% endif %}", "No"),
    ],
    ids=["opens its thought", "the template opens it", "can be switched off"],
)
def test_local_models_that_think(small_judge, small_writer, monkeypatch, ending, script):
    judge = parse_judge(small_judge).open()
    judge.processor.chat_template += ending
    scripted(judge.model, judge.processor.tokenizer, script)
    assert judge.ask(PICTURE, THERE) == {"Yes": 0, "No": 1}
    assert judge.tell(PICTURE, name_objects("A room")) == "No"
    judge.cancelled = threading.Event()
    judge.cancelled.set()
    with pytest.raises(Cancelled):
        judge.ask(PICTURE, THERE)

    tokenizer = transformers.AutoTokenizer.from_pretrained(small_writer)
    tokenizer.chat_template += ending
    model = scripted(transformers.AutoModelForCausalLM.from_pretrained(small_writer), tokenizer, script)
    monkeypatch.setattr(transformers.AutoTokenizer, "from_pretrained", lambda *_, **__: tokenizer)
    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", lambda *_, **__: model)
    assert open_writer(parse_judge(small_writer), "cpu")("Is it?", 4, None) == "No"


@pytest.mark.download
def test_a_local_judge_is_checked_before_any_drawing(cli, refusal, small_judge, small_writer, monkeypatch):
    run, build = (("bench", stage, "-m", "demo") for stage in ("run", "build"))
    build += ("--candidates", "demo", "--out", "built.csv")
    for name, lacking in (("no-weights", "*.safetensors"), ("no-template", "chat_template*")):
        Path(name).mkdir()
        for file in set(Path(small_judge).iterdir()) - set(Path(small_judge).glob(lacking)):
            Path(name, file.name).symlink_to(file)
    for name, cause in (("no-weights", "no weights"), ("no-template", "template"), (small_writer, "reads pictures")):
        assert cause in refusal(*run, "run", "--judge", name)
        assert cause in refusal(*build, "--judge", name)
    assert "--llm: cannot load" in refusal(*build, "--llm", "no-weights")
    assert not list(Path().rglob("*.png"))
    monkeypatch.setattr(transformers.PreTrainedModel, "from_pretrained", lambda *_, **__: pytest.fail("weights"))
    parse_judge(small_judge).check()


@pytest.mark.download
def test_a_processor_that_needs_torchvision(tmp_path, small_writer):
    transformers.Qwen3VLConfig().save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(small_writer).save_pretrained(tmp_path)
    kinds = {"processor_class": "Qwen3VLProcessor", "image_processor_type": "Qwen2VLImageProcessorFast"}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(kinds))
    (tmp_path / "model.safetensors").touch()
    program = "import sys; sys.modules['torchvision'] = None; from orthoneg.cli import main; main()"
    command = [sys.executable, "-c", program, "bench", "run", "run", "-m", "demo", "--judge", tmp_path]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.stderr.splitlines()[-1].startswith("error: --judge: this needs torchvision")
    assert not (tmp_path / "run").exists()


@pytest.mark.download
def test_a_real_server(tmp_path):
    transformers.AutoModelForImageTextToText.from_pretrained(SMOL).save_pretrained(tmp_path)
    processor = transformers.AutoProcessor.from_pretrained(SMOL)
    processor.image_processor.do_image_splitting = False  # or each picture is 5 to 17 tiles, of 3 s each
    processor.save_pretrained(tmp_path)
    port = free_port()
    command = [Path(sys.executable).parent / "transformers", "serve", "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(
        [*command, "--dtype", "float32"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        try:
            for _ in range(600):
                with socket.socket() as probe:
                    if process.poll() is not None or probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.2)
            judge = parse_judge(f"http://127.0.0.1:{port}/v1", str(tmp_path)).open()
            cat = Image.fromarray(skimage.data.chelsea())
            assert judge.ask(cat, question_for("suppression", "", "cat")) == {"Yes": 1, "No": 0}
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
    monkeypatch.setattr(client, "TIMEOUT", 0.5)
    monkeypatch.setattr(client, "RETRIES", 0)
    with serving(lambda _: time.sleep(2) or completion("Yes")) as running, pytest.raises(Unanswered, match="timed out"):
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
