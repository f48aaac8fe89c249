"""How OpenAI, vLLM, Ollama and llama.cpp answer and refuse. Each is a `respond` for `judge_server.answering`.

The model behind them all sees no target and gives a 4. If it thinks, its thoughts begin with another option.
"""

import base64
import io
from dataclasses import dataclass

from judge_server import completion, error, question_in
from PIL import Image

MODEL = "only-one"


@dataclass
class Product:
    thinks: str = "never"  # or "by default", or "always"
    sees: bool = True
    context: int = 32_000

    def picture(self, request):
        content = request["messages"][0]["content"]
        if not isinstance(content, str):
            return Image.open(io.BytesIO(base64.b64decode(content[0]["image_url"]["url"].partition(",")[2])))

    def prompt_tokens(self, request):
        picture = self.picture(request)
        return 30 + (picture.width * picture.height // 28**2 if picture else 0)

    def generate(self, request, limit, switched_off):
        """The thoughts, the answer, the likeliest tokens at each place of both, and why it ended."""
        right, wrong = ("No", "Yes") if question_in(request).startswith("Is there") else ("4", "1")
        thinks = self.thinks == "always" or (self.thinks == "by default" and not switched_off)
        thoughts = [wrong, "?", *[" Hmm"] * 50, f" {right}", "</think>", "\n\n"] if thinks else []
        places = ([{token: 1} for token in thoughts] + [{right: 0.75, wrong: 0.25}])[:limit]
        done = len(places) > len(thoughts)
        top = places if request.get("logprobs") else None
        return "".join(thoughts[:limit]), right * done, top, "stop" if done else "length"

    def apart(self, request, limit, switched_off, field):
        """The thoughts come in a field of their own, but the probabilities cover them."""
        thoughts, answer, top, finish = self.generate(request, limit, switched_off)
        return completion(answer, top, finish, **{field: thoughts.partition("</think>")[0] or None})

    def template_is_off(self, request):
        return request.get("chat_template_kwargs", {}).get("enable_thinking") is False


@dataclass
class OpenAI(Product):
    funded: bool = True

    def __call__(self, request):
        effort, reasons = request.get("reasoning_effort"), self.thinks != "never"
        off = effort == "none"
        if not self.funded:
            return error(429, "You exceeded your current quota.", code="insufficient_quota")
        if request["model"] != MODEL:
            return error(404, f"The model `{request['model']}` does not exist.", code="model_not_found")
        for name in {"chat_template_kwargs", *["reasoning_effort"] * (not reasons)} & set(request):
            return error(400, f"Unknown parameter: '{name}'.", param=name)
        if off and self.thinks == "always":
            return error(400, "Unsupported value: 'reasoning_effort' does not support 'none' with this model.")
        if reasons and "max_tokens" in request:
            return error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
        if reasons and not off and request.get("temperature", 1) != 1:
            return error(400, "Unsupported value: 'temperature' does not support 0 with this model.")
        if reasons and not off and request.get("logprobs"):
            return error(403, "You are not allowed to request logprobs from this model")
        if request.get("top_logprobs", 0) > (5 if reasons else 20):
            return error(400, "Invalid value for 'top_logprobs': must be less than or equal to 5.")
        if self.picture(request) and not self.sees:
            return error(400, "Invalid content type. image_url is only supported by certain models.")
        if self.prompt_tokens(request) > self.context:
            return error(400, "The model's maximum context length is exceeded.", code="context_length_exceeded")
        limit = request.get("max_tokens") or request.get("max_completion_tokens")
        thoughts, answer, top, finish = self.generate(request, limit, off)
        usage = {"completion_tokens_details": {"reasoning_tokens": len(thoughts.split())}}
        return completion(answer, top, finish, usage)


@dataclass
class VLLM(Product):
    most_logprobs: int = 20
    parses_thoughts: bool = True  # without --reasoning-parser they stay in the text, which lacks the opening mark

    def __call__(self, request):
        limit = request.get("max_completion_tokens") or request.get("max_tokens")
        if request["model"] != MODEL:
            return error(404, f"The model `{request['model']}` does not exist.")
        if self.picture(request) and not self.sees:
            return error(400, f"{MODEL} is not a multimodal model")
        if (count := request.get("top_logprobs", 0)) > self.most_logprobs:
            return error(400, f"Requested sample logprobs of {count}, which is greater than max allowed")
        if (room := self.context - self.prompt_tokens(request)) < 0:
            return error(400, f"This model's maximum context length is {self.context} tokens.")
        if limit and limit > room:
            return error(400, f"'max_tokens' or 'max_completion_tokens' is too large: {limit}.")
        if self.parses_thoughts:
            return self.apart(request, limit or room, self.template_is_off(request), "reasoning")
        thoughts, answer, top, finish = self.generate(request, limit or room, self.template_is_off(request))
        return completion(thoughts + answer, top, finish)


class Ollama(Product):
    """It ignores max_completion_tokens and chat_template_kwargs."""

    def __call__(self, request):
        effort = request.get("reasoning_effort")
        if request.get("top_logprobs", 0) > 20:
            return error(400, "top_logprobs must be between 0 and 20")
        if request["model"] != MODEL:
            return error(404, f"model '{request['model']}' not found")
        if effort not in (None, "none") and self.thinks == "never":
            return error(400, f'"{MODEL}" does not support thinking')
        if self.picture(request) and not self.sees:
            return error(500, "image input is not supported - hint: you may need to provide the mmproj")
        if self.prompt_tokens(request) > self.context:
            return error(400, "the prompt is longer than the context length currently available to the model")
        return self.apart(request, request.get("max_tokens"), effort == "none", "reasoning")


class LlamaCpp(Product):
    """It answers to any model name, and switches thinking off through the chat template."""

    def __call__(self, request):
        if self.picture(request) and not self.sees:
            return error(500, "image input is not supported - hint: you may need to provide the mmproj")
        if self.prompt_tokens(request) > self.context:
            return error(400, "the request exceeds the available context size", type="exceed_context_size_error")
        return self.apart(request, request.get("max_tokens"), self.template_is_off(request), "reasoning_content")
