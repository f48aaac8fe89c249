"""A judge behind any OpenAI-compatible server. It learns from the refusals which options the server takes."""

import base64
import io
import math
import threading
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from PIL import Image

from ..errors import OrthonegError
from .base import ANSWER_TOKENS, FREE_TOKENS, Answer, Judge, Question, Unanswered, from_text, from_tokens
from .client import LASTING, Client, Failure
from .key import repeats_key
from .probing import PROBE_SIZE, TEXT_PROBE, probe
from .thinking import NO_THINKING, THINKING_TOKENS, UNFINISHED, answer_start, has_thoughts, without_thoughts

THINKING_TIMEOUT = 600.0  # seconds
FILTERED = r"content[_ ](policy|filter|management)|safety system|moderation"

# For each pattern that a refusal may match, the forms of that option to try in turn. After the last it is left out.
Options = dict[str, list[dict[str, Any]]]
GREEDY: Options = {"temperature": [{"temperature": 0}]}
PROBABILITIES: Options = {"logprobs": [{"logprobs": True, "top_logprobs": count} for count in (20, 5)]}
THINKING_OFF: Options = {
    "reasoning.effort": [{"reasoning_effort": effort} for effort in ("none", "low")],  # OpenAI and Ollama
    "chat_template_kwargs": [{"chat_template_kwargs": NO_THINKING}],  # vLLM and llama.cpp
}


@dataclass(frozen=True)
class Reply:
    text: str = field(repr=False)  # without the thoughts
    thought: bool
    cut_off: bool
    positions: list[list[tuple[str, float]]] = field(repr=False)  # of the text, if the server gives probabilities


def complete(request: dict[str, Any], options: dict[str, Any], api: Any) -> Reply:
    completion = api.chat.completions.create(**request, extra_body=options)
    choice, details = completion.choices[0], getattr(completion.usage, "completion_tokens_details", None)
    content = choice.message.content or getattr(choice.message, "refusal", None) or ""
    apart = any(getattr(choice.message, name, None) for name in ("reasoning", "reasoning_content"))
    thought = apart or has_thoughts(content) or bool(getattr(details, "reasoning_tokens", 0))
    text, places = without_thoughts(content), (choice.logprobs and choice.logprobs.content) or []
    if (start := answer_start([place.token or "" for place in places], text)) is not None or thought:
        places = [] if start is None else places[start:]
    positions = [[(str(top.token), math.exp(top.logprob)) for top in place.top_logprobs or []] for place in places]
    return Reply(text, thought, choice.finish_reason == "length", positions)


def only_model(url: str) -> str:
    client = Client(url)
    names = client.call(lambda api: [str(model.id) for model in api.models.list()], threading.Event())
    if isinstance(names, Failure):
        raise client.refusal(names, "judge")
    if len(names) != 1:
        raise OrthonegError(f"{url} has {len(names)} models; name one", "judge_model")
    if repeats_key(names[0]) or not names[0].isprintable():
        raise OrthonegError(f"{url} gives its model a name that cannot be shown; name it yourself", "judge_model")
    return names[0]


def about(picture: Image.Image, question: Question) -> list[dict[str, Any]]:
    picture.save(png := io.BytesIO(), "PNG", compress_level=1)
    address = "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
    return [{"type": "image_url", "image_url": {"url": address}}, {"type": "text", "text": question.text}]


class ServerJudge(Judge):
    threads = 8

    def __init__(self, url: str, model: str, field: str = "judge") -> None:
        self.client, self.model, self.field = Client(url), model, field
        self.refused: dict[str, int] = {}  # how many forms of each option
        self.thinks: bool | None = None  # until a reply shows it, there is room to think

    def send(self, content: Any, tokens: int, options: Options) -> Reply | Failure:
        limit: Options = {"max_(completion_)?tokens": [{"max_tokens": tokens}, {"max_completion_tokens": tokens}]}
        request: dict[str, Any] = {"model": self.model, "messages": [{"role": "user", "content": content}]}
        request |= {"timeout": THINKING_TIMEOUT} if self.thinks else {}
        options = options | limit
        while True:
            forms = {name: form for name in options if (form := self.refused.get(name, 0)) < len(options[name])}
            chosen = {key: value for name, form in forms.items() for key, value in options[name][form].items()}
            reply = self.client.call(partial(complete, request, chosen), self.cancelled)
            if isinstance(reply, Reply) or reply.status == 429 or reply.says(FILTERED):
                return reply
            if not (blamed := [name for name in forms if reply.says(name)]):
                return reply
            self.refused |= {name: max(forms[name] + 1, self.refused.get(name, 0)) for name in blamed}

    def reply(self, content: Any, tokens: int, options: Options) -> Reply | Failure:
        """A model that is seen to think is asked not to, and has room in case it must."""
        thinks = self.thinks
        room = 0 if thinks is False else THINKING_TOKENS
        reply = self.send(content, tokens + room, options | (THINKING_OFF if thinks else {}))
        if isinstance(reply, Reply) and not thinks:
            thought = reply.thought or (reply.cut_off and (bool(room) or not reply.text))
            self.thinks = self.thinks or thought
            if thought and reply.cut_off:
                return self.reply(content, tokens, options)
        return reply

    def answered(
        self, content: Any, tokens: int, options: Options, size: tuple[int, int] | None, probing: bool
    ) -> Reply:
        """Raises Unanswered if the server fails on this question only. `size` is its picture's."""
        reply = self.reply(content, tokens, options)
        if isinstance(reply, Reply):
            if reply.cut_off and self.thinks and not reply.text:
                raise Unanswered(UNFINISHED)
            return reply
        if not reply.says(FILTERED):
            if probing or reply.status in (401, 413) or reply.says(LASTING):
                raise self.client.refusal(reply, self.field)
            # Servers word their refusals in many ways. One that a harmless question gets too will repeat for all.
            self.check(size)
        raise Unanswered(reply.message)

    def check(self, size: tuple[int, int] | None = PROBE_SIZE) -> None:
        """With a picture of that size, or in text alone."""
        if size:
            probe(partial(self.ask, probing=True), size)
        elif isinstance(reply := self.reply(TEXT_PROBE, FREE_TOKENS, GREEDY), Failure):
            raise self.client.refusal(reply, self.field)

    def say(self, content: Any, tokens: int, seed: int | None = None, size: tuple[int, int] | None = None) -> str:
        """Free text: sampled if there is a seed, else the likeliest."""
        sampling: Options = {"temperature": [{"temperature": 1}], r"\bseed\b": [{"seed": seed}]}
        text = self.answered(content, tokens, GREEDY if seed is None else sampling, size, probing=False).text
        if repeats_key(text):
            raise Unanswered("the reply repeats the key")
        return text

    def tell(self, picture: Image.Image, question: Question) -> str:
        return self.say(about(picture, question), FREE_TOKENS, size=picture.size)

    def ask(self, picture: Image.Image, question: Question, probing: bool = False) -> Answer:
        reply = self.answered(about(picture, question), ANSWER_TOKENS, GREEDY | PROBABILITIES, picture.size, probing)
        if reply.positions and reply.positions[0]:
            return from_tokens(reply.positions, question.options, reply.text)
        return from_text(reply.text, question.options)
