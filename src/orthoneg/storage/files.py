"""Writes files so that each appears whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import OrthonegError


@contextmanager
def scratch_beside(path: Path, field: str = "output") -> Iterator[Path]:
    scratch = path.parent / f".orthoneg-{secrets.token_hex(8)}.tmp"
    try:
        try:
            yield scratch
        finally:
            scratch.unlink(missing_ok=True)
    except FileExistsError as error:
        raise OrthonegError(f"{path} exists already; add `force` to replace it", field) from error
    except OSError as error:
        raise OrthonegError(f"cannot write {path}: {error.strerror or error}", field) from error


def check_writable(path: Path, force: bool, suffix: str = ".png", field: str = "output") -> None:
    """Find out before the long work whether writing would fail."""
    with scratch_beside(path, field) as scratch:
        if path.is_dir():
            raise OSError("it is a folder")
        if path.suffix.lower() != suffix:
            raise OSError(f"its name must end in {suffix}")
        if not path.parent.is_dir():
            raise OSError(f"there is no folder {path.parent}")
        with suppress(FileNotFoundError):
            path.lstat()  # unlike `exists`, it fails for a name that is too long
            if not force:
                raise FileExistsError
        scratch.touch()


def write_whole(path: Path, content: bytes, force: bool, field: str = "output", parents: bool = False) -> None:
    """Write the whole file or nothing."""
    with scratch_beside(path, field) as scratch:
        if parents:
            path.parent.mkdir(parents=True, exist_ok=True)
        with scratch.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if not force:
            path.touch(exist_ok=False)  # claims the name, or fails if someone took it while we drew
        scratch.replace(path)
