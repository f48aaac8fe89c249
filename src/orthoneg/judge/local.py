"""A vision-language model, run here through transformers."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from huggingface_hub import try_to_load_from_cache
from PIL import Image
from transformers import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING, AutoConfig, AutoModelForImageTextToText, AutoProcessor

from ..errors import require
from ..loading.placement import choose_device, choose_dtype, free_memory, release_memory, widened
from ..loading.weights import Mismatch, reading
from . import DEFAULT
from .base import ANSWER_TOKENS, FREE_TOKENS, Answer, Cancelled, Judge, Question, from_tokens
from .probing import PROBE, circle
from .thinking import NO_THINKING, local_reply

log = logging.getLogger("orthoneg")

LONGEST_SIDE = 1024
LIKELIEST = 40
WORKING_ROOM = 1.5e9  # bytes


def read_config(name: str) -> Any:
    config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    if Path(name).is_dir() and not any(file.suffix in (".safetensors", ".bin") for file in Path(name).iterdir()):
        raise OSError("the folder has no weights")
    return config


def open_processor(name: str) -> Any:
    """All of a judge but its weights, tried on a question."""
    with reading(f"the judge {name}", "judge"):
        if type(read_config(name)) not in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
            raise ValueError("it is not a model that reads pictures")
        try:
            processor = AutoProcessor.from_pretrained(name, trust_remote_code=False)
            if hasattr(processor.image_processor, "do_image_splitting"):  # 17 tiles tell it no more than one
                processor.image_processor.do_image_splitting = False
            prepare(processor, circle("blue"), PROBE)
        except (ImportError, ValueError) as error:
            if "torchvision" in str(error).lower():
                require("torchvision", "judge")
            raise
    return processor


def prepare(processor: Any, picture: Image.Image, question: Question) -> Any:
    picture = picture.copy()
    picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    content = [{"type": "image", "image": picture}, {"type": "text", "text": question.text}]
    template = str(processor.chat_template)
    # The processor takes any name that its template does not use for an option of its own.
    switches = {name: value for name, value in NO_THINKING.items() if re.search(rf"\b{name}\b", template)}
    return processor.apply_chat_template(
        [{"role": "user", "content": content}],
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
        **switches,
    )


class LocalJudge(Judge):
    def __init__(self, name: str, device_name: str | None = None, takes_turns: bool = False) -> None:
        self.device = device = choose_device(device_name, tiny=False)
        if not Path(name).is_dir():
            with reading(name, "judge"):
                cached = isinstance(try_to_load_from_cache(name, "config.json"), str)
            if not cached:
                log.warning("Downloading the judge %s%s.", name, ": about 18 GB, Apache-2.0" if name == DEFAULT else "")
        self.processor = open_processor(name)
        with reading(f"the judge {name}", "judge"):
            dtype, home = choose_dtype(device, small=False), "cpu" if takes_turns else device
            model, found = AutoModelForImageTextToText.from_pretrained(
                name, dtype=dtype, device_map=home, output_loading_info=True
            )
        Mismatch(missing=list(found["missing_keys"])).refuse(name, "judge")
        self.model = widened(model, device)
        self.size = sum(parameter.nbytes for parameter in self.model.parameters())

    @contextmanager
    def at_work(self) -> Iterator[None]:
        """Visit the device if there is room now; else answer from the CPU."""
        home = self.model.device
        release_memory()
        if (free := free_memory(self.device)) is None or self.size + WORKING_ROOM <= free:
            self.model.to(self.device)
        try:
            yield
        finally:
            self.model.to(home)

    def reply(self, picture: Image.Image, question: Question, limit: int) -> tuple[str, list[Any]]:
        """The text after any thoughts, and the likeliest tokens at each of its places."""
        inputs = prepare(self.processor, picture, question).to(self.model.device, self.model.dtype)
        likeliest: list[Any] = []  # all the logits of a long thought would take gigabytes

        def after_step(_model: Any, _arguments: Any, output: Any) -> None:
            if self.cancelled.is_set():
                raise Cancelled
            likeliest.append(output.logits[0, -1].float().softmax(-1).topk(LIKELIEST))

        def generate(limit: int) -> list[int]:
            likeliest.clear()
            with self.model.register_forward_hook(after_step):
                tokens = self.model.generate(**inputs, max_new_tokens=limit, do_sample=False, num_beams=1)
            return tokens[0, -len(likeliest) :].tolist()

        text, start = local_reply(generate, self.processor.tokenizer, inputs, limit)
        return text, likeliest[start:]

    def tell(self, picture: Image.Image, question: Question) -> str:
        return self.reply(picture, question, FREE_TOKENS)[0]

    def ask(self, picture: Image.Image, question: Question) -> Answer:
        text, tops = self.reply(picture, question, ANSWER_TOKENS)
        decode = self.processor.tokenizer.decode
        positions = ([(decode([i]), p) for p, i in zip(t[0].tolist(), t[1].tolist(), strict=True)] for t in tops)
        return from_tokens(positions, question.options, text)
