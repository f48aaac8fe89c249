"""How to load a model. Imports nothing heavy, so that the command can check it at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..errors import OrthonegError

DTYPES = ("bfloat16", "float16", "float32")
OFFLOADS = ("auto", "none", "model", "group", "sequential")
QUANTIZATIONS = ("8bit", "4bit")
SINGLE_FILES: tuple[str, ...] = (".safetensors", ".sft", ".gguf")


class Lora(NamedTuple):
    file: Path
    scale: float = 1.0


@dataclass(frozen=True)
class LoadOptions:
    device: str | None = None
    dtype: str | None = None
    offload: str = "auto"
    quantize: str | None = None
    loras: Sequence[Lora] = ()
    transformer: Path | None = None  # a single file; it replaces every component that it holds
    img2img: bool = False
    compile: bool = False

    def __post_init__(self) -> None:
        for name, choices in (("dtype", DTYPES), ("offload", OFFLOADS), ("quantize", QUANTIZATIONS)):
            if (value := getattr(self, name)) is not None and value not in choices:
                raise OrthonegError(f"{name} must be one of {', '.join(choices)}, not {value!r}", name)
        files = [(file, "lora", SINGLE_FILES[:1]) for file, _ in self.loras]
        files += [(self.transformer, "transformer", SINGLE_FILES)] if self.transformer else []
        for file, field, suffixes in files:
            if not Path(file).is_file():
                raise OrthonegError(f"there is no file {file}", field)
            if Path(file).suffix.lower() not in suffixes:
                raise OrthonegError(f"{file} does not end in {' or '.join(suffixes)}", field)
        if self.offload == "sequential" and (self.quantize or self.is_gguf):
            raise OrthonegError("quantised weights cannot be offloaded sequentially; use group", "offload")

    @property
    def is_gguf(self) -> bool:
        return self.transformer is not None and Path(self.transformer).suffix.lower() == ".gguf"
