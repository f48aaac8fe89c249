"""Models that think before they answer."""

import re
from collections.abc import Callable
from typing import Any

from .base import Unanswered

THINKING_TOKENS = 4096  # allowed on top of the answer's
NO_THINKING = {"enable_thinking": False, "thinking": False}  # chat templates know the switch by either name
UNFINISHED = "the model was still thinking when its tokens ran out"
OPENING = re.compile(r"<think(?:ing)?>|\[THINK\]|◁think▷")
CLOSING = re.compile(r"</think(?:ing)?>|\[/THINK\]|◁/think▷")


def has_thoughts(reply: str) -> bool:
    return bool(OPENING.search(reply) or CLOSING.search(reply))


def is_thinking(text: str) -> bool:
    """Whether it ends in the middle of a thought."""
    return bool(OPENING.search(CLOSING.split(text)[-1]))


def without_thoughts(reply: str) -> str:
    """Nothing, if the thinking was cut off."""
    return "" if is_thinking(reply) else CLOSING.split(reply)[-1].strip()


def answer_start(tokens: list[str], answer: str) -> int | None:
    """The place of the answer's first token: probabilities come for the thoughts too, which may name any option."""
    if (start := "".join(tokens).rfind(answer)) >= 0:
        for place, token in enumerate(tokens):
            if (start := start - len(token)) < 0:
                return place
    return None


def local_reply(generate: Callable[[int], list[int]], tokenizer: Any, inputs: Any, limit: int) -> tuple[str, int]:
    """The text after any thoughts, and the place of its first token. `generate` gives at most so many new tokens."""
    prompt = tokenizer.decode(inputs["input_ids"][0, -8:]).rstrip()
    opening = "".join(OPENING.findall(prompt[-10:]))  # some chat templates write it for the model
    for room in [THINKING_TOKENS] if opening else [0, THINKING_TOKENS]:
        tokens = generate(limit + room)
        pieces = [tokenizer.decode([token]) for token in tokens]
        if not is_thinking(text := opening + "".join(pieces)):
            answer = without_thoughts(text)
            start = (answer_start(pieces, answer) or 0) if answer else len(pieces)
            return tokenizer.decode(tokens[start:], skip_special_tokens=True).strip(), start
    raise Unanswered(UNFINISHED)
