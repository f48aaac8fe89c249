"""Judges answer a question about a picture with a probability for each option."""

import re
from dataclasses import dataclass
from pathlib import Path

from ..errors import OrthonegError
from .base import Judge

DEFAULT = "Qwen/Qwen3-VL-8B-Instruct"


@dataclass(frozen=True)
class JudgeSpec:
    """`model` is "demo", a Hub id or a folder's absolute path; with `url`, it is the name that the server knows."""

    model: str
    url: str | None = None

    @property
    def title(self) -> str:
        return Path(self.model).name if self.is_folder else self.model

    @property
    def is_folder(self) -> bool:
        return not self.url and Path(self.model).is_absolute()

    @property
    def is_demo(self) -> bool:
        return self == JudgeSpec("demo")

    @property
    def identity(self) -> str:
        """Equal for two judges only if one's answers can stand for the other's."""
        return f"{self.model} at {self.url.rstrip('/').removesuffix('/v1')}" if self.url else self.model

    def check(self) -> None:
        """Find out, without loading any weights, whether it will work."""
        if self.url:
            self.open().check()
        elif not self.is_demo:
            from .local import open_processor

            open_processor(self.model)

    def open(self, device: str | None = None, takes_turns: bool = False) -> Judge:
        if self.url:
            from .server import ServerJudge

            return ServerJudge(self.url, self.model)
        if self.is_demo:
            from .demo import DemoJudge

            return DemoJudge()
        from .local import LocalJudge

        return LocalJudge(self.model, device, takes_turns)


def judge_for(given: JudgeSpec | None, demo: bool) -> JudgeSpec:
    """The given judge, or else the default one, for the demo model's pictures or another's."""
    if given and given.is_demo and not demo:
        raise OrthonegError("the demo judge reads only the demo model's pictures", "judge")
    return given or JudgeSpec("demo" if demo else DEFAULT)


def local_judge(name: str) -> JudgeSpec:
    return JudgeSpec(str(Path(name).resolve()) if name != "demo" and Path(name).is_dir() else name)


def parse_judge(judge: str, model: str | None = None) -> JudgeSpec:
    if "://" not in judge:
        if model:
            raise OrthonegError("names a model on a server, so `judge` must be that server's address", "judge_model")
        if judge != "demo" and "/" not in judge and not Path(judge).is_dir():
            raise OrthonegError(f"{judge!r} is not demo, a Hub id, a folder or a server's address", "judge")
        return local_judge(judge)
    if not re.fullmatch(r"https?://([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?(/[^?#\s]*)?", judge):
        message = "give a plain address such as http://localhost:8000/v1, and any key in ORTHONEG_JUDGE_KEY"
        raise OrthonegError(message, "judge")
    from .server import only_model

    return JudgeSpec(model or only_model(judge), judge)
