"""An OpenAI-compatible server on loopback that misbehaves on request."""

import json
import math
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

from loopback import listening


def completion(text, top=None):
    """`top` has, for each place in the reply, tokens with their probabilities."""
    places = [
        {"token": "", "logprob": 0, "top_logprobs": [{"token": t, "logprob": math.log(p)} for t, p in place.items()]}
        for place in top or []
    ]
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "logprobs": top and {"content": places}}
    return 200, json.dumps({"choices": [choice]})


@contextmanager
def serving(reply):
    """`reply(question)` gives a status and a body. Yields the address, and the headers of each request."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def send(self, status, body):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Retry-After-Ms", "1")
            with suppress(ConnectionError):  # a client that timed out has gone
                self.end_headers()
                self.wfile.write(body.encode())

        def do_GET(self):
            self.send(200, '{"data": [{"id": "only-one"}]}')

        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            seen.append(self.headers)
            content = request["messages"][0]["content"]
            self.send(*reply(content if isinstance(content, str) else content[1]["text"]))

        def log_message(self, *_):
            pass

    with listening(Handler) as address:
        yield SimpleNamespace(url=f"{address}/v1", seen=seen)
