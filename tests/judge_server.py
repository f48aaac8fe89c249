"""An OpenAI-compatible server on loopback that misbehaves on request."""

import json
import math
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

from loopback import listening

from orthoneg.judge.probing import PROBE, TEXT_PROBE


def completion(text, top=None, finish="stop", usage=None, **message):
    """`top` has, for each place in the reply, tokens with their probabilities."""
    places = [
        {
            "token": max(place, key=place.get),
            "top_logprobs": [{"token": token, "logprob": math.log(p)} for token, p in place.items()],
        }
        for place in top or []
    ]
    choice = {"message": {"content": text} | message, "logprobs": top and {"content": places}, "finish_reason": finish}
    return 200, json.dumps({"choices": [choice], "usage": usage})


def error(status, message, **more):
    return status, json.dumps({"error": {"message": message} | more})


def filtered():
    return error(400, "Your input image may contain content that is not allowed.", code="content_policy_violation")


def agreeable(question):
    return completion("No" if question.startswith("Is there") else "4")


def question_in(request):
    content = request["messages"][0]["content"]
    return content if isinstance(content, str) else content[1]["text"]


@contextmanager
def answering(respond, model="only-one"):
    """`respond(request)` gives a status, a body and maybe headers. Yields the address, and all that was requested."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def send(self, status, body, headers=()):
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", "Retry-After-Ms": "1", **dict(headers)}.items():
                self.send_header(name, value)
            with suppress(ConnectionError):  # a client that timed out has gone
                self.end_headers()
                self.wfile.write(body.encode())

        def do_GET(self):
            requests.append({"headers": self.headers})
            listing = 200, json.dumps({"data": [{"id": model}]})
            self.send(*(listing if self.path == "/v1/models" else (404, "404 page not found")))

        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append(request := request | {"headers": self.headers})
            self.send(*(respond(request) if self.path == "/v1/chat/completions" else (404, "404 page not found")))

        def log_message(self, *_):
            pass

    with listening(Handler) as address:
        yield SimpleNamespace(url=f"{address}/v1", requests=requests)


@contextmanager
def serving(reply):
    """It passes the test questions, and gives each other one to `reply(question)`. `.seen` has those ones' headers."""
    seen = []

    def respond(request):
        if question_in(request) in (PROBE.text, TEXT_PROBE):
            return completion("Yes")
        seen.append(request["headers"])
        return reply(question_in(request))

    with answering(respond) as server:
        server.seen = seen
        yield server


@contextmanager
def stalling():
    """It passes the test questions, and never answers another. `.stalled` is set once one waits."""
    stalled, over = threading.Event(), threading.Event()
    with serving(lambda _: (stalled.set(), over.wait(), completion("No"))[-1]) as server:
        server.stalled = stalled
        try:
            yield server
        finally:
            over.set()
