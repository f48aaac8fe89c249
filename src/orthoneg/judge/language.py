"""A language model that answers in free text: here through transformers, or behind an OpenAI-compatible server."""

from collections.abc import Callable
from typing import Any

import torch

from ..loading.placement import choose_device, choose_dtype, widened
from ..loading.weights import reading
from . import JudgeSpec
from .server import ServerJudge
from .thinking import NO_THINKING, local_reply

Writer = Callable[[str, int, int | None], str]  # a request, the most tokens, and a seed to sample from or None


def prepare(tokenizer: Any, text: str) -> Any:
    messages = [{"role": "user", "content": text}]
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt", **NO_THINKING)


def open_tokenizer(name: str) -> Any:
    """All of a language model but its weights, tried on a request."""
    from transformers import AutoTokenizer

    from .local import read_config

    with reading(f"the language model {name}", "llm"):
        read_config(name)
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        prepare(tokenizer, "Hello")
    return tokenizer


def check_writer(spec: JudgeSpec) -> None:
    if spec.url:
        ServerJudge(spec.url, spec.model, "llm").check(size=None)
    else:
        open_tokenizer(spec.model)


def open_writer(spec: JudgeSpec, device_name: str | None) -> Writer:
    if spec.url:
        return ServerJudge(spec.url, spec.model, "llm").say

    from transformers import AutoModelForCausalLM

    device, tokenizer = choose_device(device_name, tiny=False), open_tokenizer(spec.model)
    with reading(f"the language model {spec.model}", "llm"):
        dtype = choose_dtype(device, small=False)
        model = widened(AutoModelForCausalLM.from_pretrained(spec.model, dtype=dtype, device_map=device), device)

    def write(text: str, limit: int, seed: int | None) -> str:
        inputs = prepare(tokenizer, text).to(device)

        def generate(limit: int) -> list[int]:
            with torch.random.fork_rng([]):
                torch.manual_seed(seed or 0)
                tokens = model.generate(**inputs, max_new_tokens=limit, do_sample=seed is not None)
            return tokens[0, inputs["input_ids"].shape[1] :].tolist()

        return local_reply(generate, tokenizer, inputs, limit)[0]

    return write
