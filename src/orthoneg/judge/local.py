"""A vision-language model, run here through transformers."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import try_to_load_from_cache
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

from ..loading.placement import choose_device, choose_dtype, free_memory, release_memory
from ..loading.weights import reading
from . import DEFAULT
from .base import FREE_TOKENS, Answer, Judge, Question, from_tokens

log = logging.getLogger("orthoneg")

LONGEST_SIDE = 1024
LIKELIEST = 40
WORKING_ROOM = 1.5e9  # bytes


class LocalJudge(Judge):
    def __init__(self, name: str, device_name: str | None = None, takes_turns: bool = False) -> None:
        self.device = device = choose_device(device_name, tiny=False)
        if not Path(name).is_dir():
            with reading(name, "--judge"):
                cached = isinstance(try_to_load_from_cache(name, "config.json"), str)
            if not cached:
                log.warning("Downloading the judge %s%s.", name, ": about 18 GB, Apache-2.0" if name == DEFAULT else "")
        with reading(f"the judge {name}", "--judge"):
            self.processor = AutoProcessor.from_pretrained(name)
            dtype, home = choose_dtype(device, small=False), "cpu" if takes_turns else device
            self.model = AutoModelForImageTextToText.from_pretrained(name, dtype=dtype, device_map=home)
        self.size = sum(parameter.nbytes for parameter in self.model.parameters())
        if hasattr(self.processor.image_processor, "do_image_splitting"):  # 17 tiles tell it no more than one
            self.processor.image_processor.do_image_splitting = False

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

    @torch.no_grad()
    def reply(self, picture: Image.Image, question: Question, tokens: int) -> Any:
        picture = picture.copy()
        picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
        content = [{"type": "image", "image": picture}, {"type": "text", "text": question.text}]
        inputs = self.processor.apply_chat_template(
            [{"role": "user", "content": content}],
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
        ).to(self.model.device, self.model.dtype)
        return self.model.generate(
            **inputs, max_new_tokens=tokens, do_sample=False, output_logits=True, return_dict_in_generate=True
        )

    def tell(self, picture: Image.Image, question: Question) -> str:
        reply = self.reply(picture, question, FREE_TOKENS)
        return str(self.processor.tokenizer.decode(reply.sequences[0, -len(reply.logits) :], skip_special_tokens=True))

    def ask(self, picture: Image.Image, question: Question) -> Answer:
        reply = self.reply(picture, question, 2)
        tops = (logits[0].float().softmax(-1).topk(LIKELIEST) for logits in reply.logits)
        decode = self.processor.tokenizer.decode
        positions = ([(decode([i]), p) for p, i in zip(t[0].tolist(), t[1].tolist(), strict=True)] for t in tops)
        return from_tokens(positions, question.options)
