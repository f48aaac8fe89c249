"""A judge behind any OpenAI-compatible server."""

import base64
import io
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from PIL import Image

from ..errors import OrthonegError, first_line, require
from .base import FREE_TOKENS, Answer, Judge, Question, Unanswered, from_text, from_tokens

TIMEOUT = 120.0  # seconds
RETRIES = 4  # on time-outs, lost connections, 429 and 5xx, with the client's own back-off


def key_for(url: str) -> str | None:
    """OpenAI's key goes to OpenAI alone."""
    theirs = os.environ.get("OPENAI_API_KEY") if urlsplit(url)[:2] == ("https", "api.openai.com") else None
    return (os.environ.get("ORTHONEG_JUDGE_KEY") or theirs or "").strip() or None


def connect(url: str) -> Any:
    require("openai", "--judge")
    import openai

    return openai.OpenAI(base_url=url, api_key=key_for(url) or "none", timeout=TIMEOUT, max_retries=RETRIES)


@contextmanager
def asking(url: str) -> Iterator[None]:
    """Sorts failures into those of one question and those of all, and keeps the key out of both."""
    import openai

    def without_key(error: Exception) -> str:
        text = f"status {error.status_code}, {error.body}" if isinstance(error, openai.APIStatusError) else str(error)
        return first_line(Exception(text.replace(key_for(url) or "\0", "[key]")))

    try:
        yield
    except (openai.AuthenticationError, openai.PermissionDeniedError, openai.NotFoundError) as error:
        advice = "Check the address, --judge-model and ORTHONEG_JUDGE_KEY."
        raise OrthonegError(f"{url} refuses: {without_key(error)}. {advice}", "--judge") from None
    except (openai.OpenAIError, Unanswered) as error:
        raise Unanswered(without_key(error)) from None
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError):
        raise Unanswered("the server's reply is not a chat completion") from None


def only_model(url: str) -> str:
    client = connect(url)
    try:
        with asking(url):
            names = [model.id for model in client.models.list()]
    except Unanswered as error:
        raise OrthonegError(f"cannot list the models at {url}: {error}", "--judge") from None
    if len(names) != 1:
        raise OrthonegError(f"{url} has {len(names)} models; name one", "--judge-model")
    return str(names[0])


def about(picture: Image.Image, question: Question) -> list[dict[str, Any]]:
    picture.save(png := io.BytesIO(), "PNG", compress_level=1)
    address = "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
    return [{"type": "image_url", "image_url": {"url": address}}, {"type": "text", "text": question.text}]


class ServerJudge(Judge):
    threads = 8

    def __init__(self, url: str, model: str) -> None:
        self.url, self.model, self.client = url, model, connect(url)

    def complete(self, content: Any, **options: Any) -> Any:
        messages = [{"role": "user", "content": content}]
        return self.client.chat.completions.create(model=self.model, messages=messages, **options).choices[0]

    def say(self, content: Any, tokens: int, seed: int | None = None) -> str:
        """Free text: sampled if there is a seed, else the likeliest."""
        sampling = {"temperature": 0} if seed is None else {"temperature": 1, "seed": seed}
        with asking(self.url):
            text = self.complete(content, max_tokens=tokens, **sampling).message.content or ""
            return text.replace(key_for(self.url) or "\0", "[key]")

    def tell(self, picture: Image.Image, question: Question) -> str:
        return self.say(about(picture, question), FREE_TOKENS)

    def ask(self, picture: Image.Image, question: Question) -> Answer:
        with asking(self.url):
            choice = self.complete(
                about(picture, question), temperature=0, max_tokens=4, logprobs=True, top_logprobs=20
            )
            places = choice.logprobs.content if choice.logprobs else None
            if not places or not places[0].top_logprobs:
                return from_text(choice.message.content or "", question.options)
            positions = ([(top.token, math.exp(top.logprob)) for top in place.top_logprobs] for place in places)
            return from_tokens(positions, question.options)
