"""Which rows of a prompt file have their picture already."""

import hashlib
import json
import re
from collections import Counter
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from ..errors import OrthonegError
from ..storage.hashes import sampled_hash
from ..storage.pictures import PictureRecord, read_record
from .jobs import UNSEEDED, Job, JobOptions

NAME = re.compile(r"\d{3,5}-.+-\d+(-[a-z]+)*\.png")


def with_keys(jobs: list[Job], options: JobOptions, first_seed: int | None) -> list[Job]:
    """A row's key is a hash of all that was asked of it.

    Its place in the file is left out, so that rows may be added. So are the device and offloading, which are what one
    changes after running out of memory.
    """
    loading, model = options.loading, Path(options.model or "").expanduser()
    stem, suffix, _ = (jobs[0].request.method or "").partition(".py")
    files = [model, loading.transformer, *(lora.file for lora in loading.loras), Path(stem + suffix)]
    files += sorted(model.glob("*/*.safetensors")) if options.model else []
    weights = sampled_hash(file for file in files if file and file.is_file())
    pictures = options.image_hash, options.mask and hashlib.sha256(options.mask.tobytes()).hexdigest()
    drawer = model.name, weights, [lora.scale for lora in loading.loras], loading.dtype, loading.quantize
    extras = options.layout, options.heatmap, options.verification and options.verification.least_score
    keyed, seen = [], Counter[str]()
    for job in jobs:
        seed = first_seed if job.request.seed == UNSEEDED else None
        row = json.dumps([drawer, pictures, extras, seed, asdict(job.request)])
        seen[row] += 1
        keyed.append(job._replace(key=hashlib.sha256(f"{row} {seen[row]}".encode()).hexdigest()[:32]))
    return keyed


def finished(folder: Path, jobs: list[Job]) -> dict[str, PictureRecord]:
    """The folder's pictures of these jobs.

    What a killed run leaves is removed: a name that was claimed and never written, and a map without its picture.
    """
    found, wanted = {}, {job.key for job in jobs}
    for path in folder.glob("*.png"):
        if NAME.fullmatch(path.name) and path.is_file() and not path.stat().st_size:
            path.unlink()
        with suppress(OrthonegError):  # it is someone else's picture
            if (record := read_record(path)).job in wanted:
                found[path] = record
    pictures = {str(record.job): record for record in found.values() if record.layout != "heatmap"}
    for path, record in found.items():
        if record.job not in pictures:
            path.unlink()
    return pictures
