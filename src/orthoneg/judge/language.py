"""A language model that answers in free text: here through transformers, or behind an OpenAI-compatible server."""

from collections.abc import Callable

import torch

from ..loading.placement import choose_device, choose_dtype
from ..loading.weights import reading
from . import JudgeSpec

Writer = Callable[[str, int, int | None], str]  # a request, the most tokens, and a seed to sample from or None


def open_writer(spec: JudgeSpec, device_name: str | None) -> Writer:
    if spec.url:
        from .server import ServerJudge

        return ServerJudge(spec.url, spec.model).say

    from transformers import pipeline

    device = choose_device(device_name, tiny=False)
    with reading(f"the language model {spec.model}", "--llm"):
        chat = pipeline("text-generation", spec.model, dtype=choose_dtype(device, small=False), device=device)

    def write(text: str, tokens: int, seed: int | None) -> str:
        with torch.random.fork_rng([]):
            torch.manual_seed(seed or 0)
            replies = chat([{"role": "user", "content": text}], max_new_tokens=tokens, do_sample=seed is not None)
        return str(replies[0]["generated_text"][-1]["content"])

    return write
