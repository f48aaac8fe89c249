"""The families and the local judge with the published tokenizers of Qwen, T5 and CLIP, which ComfyUI carries.

The chat templates are ours. They render the turns used here as the published ones do.
"""

import os
import warnings
from functools import cache

import parts
import pytest
import torch
import transformers
from comfyui.host import CHECKOUT
from PIL import Image
from reference import STRONG, assert_matches, in_the_paper, literal
from saved import pixels, settings
from tiny import FAMILIES, KONTEXT_AND_QWEN_EDIT, PICTURE

import orthoneg
from orthoneg.judge import parse_judge
from orthoneg.judge.base import METRICS, question_for

pytestmark = pytest.mark.skipif(
    not CHECKOUT.is_dir() and not os.environ.get("CI"), reason="needs the ComfyUI that `make test` sets up"
)

QWEN_CHAT = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n" + parts.CONTENT + "<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
THINKING = "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"  # Qwen3 has this; Qwen3-VL does not
MISTRAL_CHAT = (
    "<s>{% for m in messages %}{% set tag = 'SYSTEM_PROMPT' if m.role == 'system' else 'INST' %}"
    "[{{ tag }}]" + parts.CONTENT + "[/{{ tag }}]{% endfor %}"
)
# How many tokens the model reads besides a text's own: its end token, or what is kept of its template.
AROUND = {
    "flux-dev": 1,
    "sd3.5-large": 1,
    "chroma": 1,
    "z-image": 8,
    "flux2-klein": 12,
    "flux2-dev": 31,  # a system message of 26, and five marks
    "qwen-image": 5,
    "krea2": 5,
    "flux3": 8,
}
TEXTS = {
    "english": "a claw-foot bathtub, blurry",
    "chinese": "浴缸，模糊的水印",
    "mixed": "Badewanne, Straße, ванна 🛁👩‍👩‍👧",
    "markup": " {tub} [IMG] wet!\n",
}


@cache
def qwen():
    """Qwen3 has the vocabulary of Qwen2.5, and two tokens for its thinking."""
    folder = CHECKOUT / "comfy/text_encoders/qwen25_tokenizer"
    words = transformers.Qwen2Tokenizer.from_pretrained(folder, chat_template=QWEN_CHAT + THINKING)
    words.add_tokens(["<think>", "</think>"])
    return words


def qwen3_vl(words):
    processor = parts.qwen3_vl_processor(words)
    processor.chat_template = QWEN_CHAT
    return processor


@cache
def t5():
    return transformers.T5Tokenizer.from_pretrained(CHECKOUT / "comfy/text_encoders/t5_tokenizer")


@cache
def clip(pad="<|endoftext|>"):
    return transformers.CLIPTokenizer.from_pretrained(
        CHECKOUT / "comfy/sd1_tokenizer", pad_token=pad, model_max_length=77
    )


def mistral():
    """The tiny vocabulary, with Mistral's template, its start token and its padding on the left."""
    words = parts.tokenizer("<s> $A", bos_token="<s>", padding_side="left")
    words.add_tokens(["[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[INST]", "[/INST]"])
    words.chat_template = MISTRAL_CHAT
    return words


def tokenizers(name):
    """By the suffix of the encoder that each feeds. The last sets the limit."""
    if name == "flux-dev":
        return {"": clip(), "_2": t5()}
    if name == "sd3.5-large":
        return {"": clip(), "_2": clip("!"), "_3": t5()}
    return {"": {"chroma": t5, "flux2-dev": mistral}.get(name, qwen)()}


@cache
def real(name):
    """The tiny family, and its pipeline with the real tokenizers."""

    def components():
        built = FAMILIES[name].components()
        for suffix, words in tokenizers(name).items():
            built["text_encoder" + suffix].resize_token_embeddings(len(words), mean_resizing=False)
            slot = "processor" if "processor" in built else "tokenizer" + suffix
            wrap = {"PixtralProcessor": parts.pixtral_processor, "Qwen3VLProcessor": qwen3_vl}
            built[slot] = wrap.get(type(built[slot]).__name__, lambda words: words)(words)
        return built

    options = {"max_sequence_length": 64} if name in AROUND else {}
    tiny = FAMILIES[name].variant(FAMILIES[name].pipeline, components, **options)
    return tiny, tiny.build()


def count(name, text):
    *_, words = tokenizers(name).values()
    text = text.replace("[IMG]", "") if name == "flux2-dev" else text  # as its pipeline does
    if words is qwen():  # white space at the start joins the template's
        return len(words.tokenize("user\n" + text)) - 2
    return len(words.tokenize(text))


def encoded(name, text, limit):
    """The embeddings, and whether they came with a warning."""
    options = {"max_sequence_length": limit} | ({"hidden_states_layers": (1, 2)} if name == "flux3" else {})
    with warnings.catch_warnings(record=True, action="always") as caught:
        embeddings = orthoneg.encode(real(name)[1], text, **options)
    return embeddings, any(warning.category is orthoneg.TruncationWarning for warning in caught)


@pytest.mark.parametrize("name", [*AROUND, "qwen-image-2.1"])
def test_equals_the_reference(name):
    (tiny, pipe), prompt = real(name), "Une salle de bain, 浴室 🚿"
    scale = 1 if in_the_paper(tiny) else STRONG
    concepts = {TEXTS["mixed"]: 3 * scale, TEXTS["chinese"] + TEXTS["markup"]: 2 * scale}
    with (
        warnings.catch_warnings(action="error", category=orthoneg.TruncationWarning),
        orthoneg.suppress(pipe, concepts),
    ):
        got = tiny.draw(pipe, prompt)
    assert_matches(got, literal(tiny, pipe, prompt, concepts), tiny.draw(pipe, prompt))


@pytest.mark.parametrize("name", AROUND)
def test_a_negative_that_is_cut_equals_the_reference(name):
    (tiny, pipe), negative = real(name), "a red bathtub 🛁, " * 20
    with pytest.warns(orthoneg.TruncationWarning), orthoneg.suppress(pipe, negative, strength=3, method="orthogonal"):
        got = tiny.draw(pipe)
    assert_matches(got, literal(tiny, pipe, "A bathroom", {negative: 3}, method="orthogonal"), tiny.draw(pipe))


@pytest.mark.parametrize("name", AROUND)
@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
def test_the_warning_comes_with_the_first_token_that_is_cut(name, text):
    needed = count(name, text) + AROUND[name]
    assert [encoded(name, text, needed + spare)[1] for spare in (-1, 0, 1)] == [True, False, False]


@pytest.mark.parametrize("name", ["qwen-image", "z-image"])
def test_the_warning_at_the_default_and_the_greatest_length(name):
    pipe, fits = real(name)[1], " tub" * (512 - AROUND[name])
    with warnings.catch_warnings(action="error", category=orthoneg.TruncationWarning):
        assert orthoneg.encode(pipe, fits).prompt_embeds.shape[1] == 512
    with pytest.warns(orthoneg.TruncationWarning, match="needs 513 tokens.* the 512"):
        orthoneg.encode(pipe, fits + " tub")
    assert encoded(name, " tub" * 1100, 2000)[1] == (name == "qwen-image")  # it never reads more than 1024


def test_without_t5_sd3_warns_at_the_end_of_clip(monkeypatch):
    monkeypatch.setattr(real("sd3.5-large")[1], "text_encoder_3", None)
    assert [encoded("sd3.5-large", "tub " * words, 12)[1] for words in (75, 76)] == [False, True]


@pytest.mark.parametrize(("name", "suffix"), [("flux-dev", "_2"), ("chroma", "")])
def test_each_vector_of_a_textual_inversion_counts(name, suffix):
    pipe = FAMILIES[name].build()
    pair = {part: getattr(pipe, part + suffix) for part in ("tokenizer", "text_encoder")}
    pipe.load_textual_inversion({"<tub>": torch.randn(3, parts.WIDTH)}, **pair)
    with warnings.catch_warnings(action="error", category=orthoneg.TruncationWarning):
        orthoneg.encode(pipe, "<tub>", max_sequence_length=4)
    with pytest.warns(orthoneg.TruncationWarning):
        orthoneg.encode(pipe, "<tub>", max_sequence_length=3)


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
def test_masks(text):
    def mask(name):
        return encoded(name, text, 64)[0].mask[0].tolist()

    def first(tokens, length=64):
        return [True] * tokens + [False] * (length - tokens)

    own = count("flux-dev", text) + 1
    assert mask("flux-dev") == first(own)
    assert mask("chroma") == first(own + 1)  # it keeps one token of padding
    in_clip = max(len(words.tokenize(text)) for words in (clip(), clip("!"))) + 2
    assert mask("sd3.5-large") == first(in_clip, 77) + first(own)
    assert mask("krea2") == first(count("krea2", text), 59) + [True] * 5  # its padding lies inside the template


def test_the_editors_text_encoder_sees_the_picture():
    pipe = KONTEXT_AND_QWEN_EDIT["qwen-edit"].build()
    one, other = (pipe.encode_prompt("no bathtub", picture)[0] for picture in (PICTURE, PICTURE.rotate(180)))
    assert not torch.allclose(one[:, -1], other[:, -1], atol=1e-3)


BATHROOM = ("generate", "A bathroom", "--negative", "bathtub", "--model", "demo", "--seed", 1)
ANSWERS = [("Yes", "4", "5"), ("No", "5", "5")]  # with and without the bathtub


@pytest.fixture
def taught(cli):
    """Saves a random Qwen3-VL as `judge`, and returns two pictures. Its last layer is fitted to tell them apart."""
    assert cli(*BATHROOM, "--strength", 0, "-o", "with.png").status == cli(*BATHROOM, "-o", "without.png").status == 0
    pictures = [Image.fromarray(pixels(name)) for name in ("with.png", "without.png")]
    torch.manual_seed(0)
    parts.vision_language_model(words=qwen()).save_pretrained("random")
    model = transformers.AutoModelForImageTextToText.from_pretrained("random", dtype=torch.bfloat16)  # as a judge runs
    model.requires_grad_(False)
    processor, states, replies = qwen3_vl(qwen()), [], []
    for picture, answers in zip(pictures, ANSWERS, strict=True):
        for metric in METRICS:
            question = question_for(metric, "A bathroom", "bathtub").text
            turn = f"<|im_start|>user\n<|vision_start|><|image_pad|><|vision_end|>{question}<|im_end|>\n"
            inputs = processor(text=turn + "<|im_start|>assistant\n", images=picture, return_tensors="pt")
            states.append(model.model(**inputs.to(model.dtype)).last_hidden_state[0, -1])
        replies += qwen().convert_tokens_to_ids(answers)
    logits = 50.0 * torch.nn.functional.one_hot(torch.tensor(replies), len(qwen()))
    model.lm_head.weight.copy_((torch.stack(states).float().pinverse() @ logits).T)
    model.save_pretrained("judge")
    processor.save_pretrained("judge")
    return pictures


def test_qwen3_vl_as_a_local_judge(taught, cli):
    judge = parse_judge("judge").open()
    assert type(judge.processor) is transformers.Qwen3VLProcessor
    for picture, expected in zip(taught, ANSWERS, strict=True):
        for metric, option in zip(METRICS, expected, strict=True):
            assert judge.ask(picture, question_for(metric, "A bathroom", "bathtub"))[option] > 0.99
    assert judge.tell(taught[0], question_for("suppression", "", "bathtub")).startswith("Yes")
    result = cli(*BATHROOM, "--verify", "--judge", "judge", "-o", "out.png")
    assert result.status == 0, result.out + result.err
    assert (pixels("out.png") == pixels("without.png")).all()
    result = cli(*BATHROOM, "--strength", 1e-9, "--verify", "--tries", 1, "--judge", "judge", "-o", "kept.png")
    assert result.status == 1
    assert settings("kept.png")["tries"][0]["present"] == ["bathtub"]
