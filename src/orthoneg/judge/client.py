"""Requests to an OpenAI-compatible server: tried again if that may help, and given up when cancelled."""

import re
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any
from urllib.parse import urlsplit

from ..errors import OrthonegError, require
from .base import Cancelled
from .key import key_for, without_key

TIMEOUT = 120.0  # seconds
RETRIES = 4
FIRST_PAUSE, LONGEST_PAUSE = 0.5, 60.0  # seconds
# These come with a 429 or a 500, which otherwise mean "try again".
LASTING = "insufficient_quota|image input is not supported"


@dataclass(frozen=True)
class Failure:
    """A value, not an exception: the client's exceptions hold the key, and would stay in the chain of ours."""

    status: int | None  # None if nothing came back
    message: str  # safe to show
    body: str = field(default="", repr=False)  # only to search
    pause: float | None = None  # that the server asks for

    def says(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.body, re.IGNORECASE))

    @property
    def may_pass(self) -> bool:
        return (self.status is None or self.status in (408, 409, 429) or self.status >= 500) and not self.says(LASTING)


def failure_from(error: Exception) -> Failure:
    import openai

    if isinstance(error, openai.APIConnectionError):
        return Failure(None, without_key(f"{error} {error.__cause__ or ''}")[:300])
    if not isinstance(error, openai.APIStatusError):
        return Failure(200, "the reply is not an OpenAI-compatible server's")
    body, headers, pause = error.body, error.response.headers, None
    text = (body.get("message") or body.get("detail") or body) if isinstance(body, dict) else body
    if error.response.is_redirect:
        text = f"a redirect to {headers.get('location')}, which is not followed"
    with suppress(KeyError, ValueError):
        pause = float(headers.get("retry-after-ms", 0)) / 1000 or float(headers["retry-after"])
    return Failure(error.status_code, f"status {error.status_code}, {without_key(str(text))[:300]}", str(body), pause)


class Client:
    def __init__(self, url: str) -> None:
        require("openai", "judge")
        import openai

        # A redirect would take the pictures, and maybe the key, to an address that nobody named.
        http = openai.DefaultHttpxClient(follow_redirects=False)
        self.api = openai.OpenAI(base_url=url, api_key=key_for(url), timeout=TIMEOUT, max_retries=0, http_client=http)
        self.url = url

    def call[T](self, request: Callable[[Any], T], cancelled: threading.Event) -> T | Failure:
        api = self.api
        outcome = attempt(request, api, cancelled)
        if isinstance(outcome, Failure) and outcome.status == 404 and not urlsplit(str(api.base_url)).path.strip("/"):
            self.api = api.with_options(base_url=f"{self.url.rstrip('/')}/v1")
            outcome = attempt(request, self.api, cancelled)
        for number in range(RETRIES):
            if not isinstance(outcome, Failure) or not outcome.may_pass:
                break
            cancelled.wait(min(LONGEST_PAUSE, outcome.pause or FIRST_PAUSE * 2**number))
            outcome = attempt(request, self.api, cancelled)
        return outcome

    def refusal(self, failure: Failure, field: str) -> OrthonegError:
        wrong = failure.status in (200, 401, 403, 404, 405)
        advice = f" Check the address, `{field}_model` and ORTHONEG_JUDGE_KEY." * wrong
        return OrthonegError(f"{self.url} fails: {failure.message.rstrip('.')}.{advice}", field)


def attempt[T](request: Callable[[Any], T], api: Any, cancelled: threading.Event) -> T | Failure:
    """A thread that waits on a socket cannot be interrupted, so the request gets one that can be left behind."""
    outcomes: SimpleQueue[T | Failure] = SimpleQueue()

    def send() -> None:
        try:
            outcomes.put(request(api))
        except Exception as error:  # reading a malformed reply raises every kind
            outcomes.put(failure_from(error))

    if not cancelled.is_set():
        threading.Thread(target=send, daemon=True).start()
    while not cancelled.is_set():
        with suppress(Empty):
            return outcomes.get(timeout=0.1)
    raise Cancelled
