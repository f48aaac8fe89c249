"""Typed records that are stored as JSON."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from ..errors import OrthonegError, first_line


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class LoraRecord(Record):
    file: str
    scale: float


class ModelRecord(Record):
    """Which model drew, and how it was loaded. A run's folder stores absolute paths here, and a picture only names."""

    model: str  # "demo", a Hub id or a folder
    transformer: str | None
    loras: list[LoraRecord]
    quantize: str | None
    compile: bool
    dtype: str
    device: str | None  # None in a run of format 1


class HashedModel(ModelRecord):
    weights_hash: str | None = None  # of a single file or a folder's denoiser. A Hub id has none.
    lora_hashes: tuple[str, ...] = ()


@contextmanager
def parsing(path: Path, field: str | None = None, advice: str = "") -> Iterator[None]:
    """Turn any fault in a stored file into one line that names it."""
    try:
        yield
    except (KeyError, OSError, RecursionError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
        if isinstance(error, RecursionError):
            cause = "it is nested too deeply"
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            cause = ": ".join([*map(str, first["loc"][:3]), first["msg"]])
            if first["loc"] == ("format",) and first["type"] == "literal_error":
                cause = f"it has format {first['input']!r}, which this version does not read. Upgrade orthoneg"
        raise OrthonegError(f"cannot read {path}: {cause.rstrip('.')}. {advice}".strip(), field) from error
