"""Hashes that tell whether a file is the one that drew a picture."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

SAMPLES, SAMPLE_BYTES = 64, 16_384


def file_hash(path: Path) -> str:
    """SHA-256, by which model sites list LoRAs."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sampled_hash(paths: Iterable[Path]) -> str:
    """Of each file's size and of evenly spaced pieces, as reading all of a model would take tens of seconds."""
    digest = hashlib.sha256()
    for path in paths:
        size = path.stat().st_size
        digest.update(str(size).encode())
        with path.open("rb") as file:
            for piece in range(SAMPLES):
                file.seek(size * piece // SAMPLES)
                digest.update(file.read(SAMPLE_BYTES))
    return digest.hexdigest()
