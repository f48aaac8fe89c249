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
from .jobs import JobOptions
from .request import Request

NAME = re.compile(r"\d{3,5}-.+-\d+(-[a-z]+)*\.png")


def job_keys(requests: list[Request], options: JobOptions) -> list[str]:
    """For each row, a hash of all that was asked of it.

    Its place in the file is left out, so that rows may be added. So are the device and offloading, which are what one
    changes after running out of memory.
    """
    loading, model = options.loading, Path(options.model or "").expanduser()
    stem, suffix, _ = (requests[0].method or "").partition(".py")
    files = [model, loading.transformer, *(lora.file for lora in loading.loras), Path(stem + suffix)]
    files += sorted(model.glob("*/*.safetensors")) if options.model else []
    weights = sampled_hash(file for file in files if file and file.is_file())
    pictures = [image and hashlib.sha256(image.tobytes()).hexdigest() for image in (options.image, options.mask)]
    drawer = model.name, weights, [lora.scale for lora in loading.loras], loading.dtype, loading.quantize
    extras = options.layout, options.heatmap, options.verification and options.verification.least_score
    keys, seen = [], Counter[str]()
    for request in requests:
        row = json.dumps([drawer, pictures, extras, asdict(request)])
        seen[row] += 1
        keys.append(hashlib.sha256(f"{row} {seen[row]}".encode()).hexdigest()[:32])
    return keys


def finished(folder: Path, keys: list[str]) -> dict[str, PictureRecord]:
    """The folder's pictures of these jobs.

    What a killed run leaves is removed: a name that was claimed and never written, and a map without its picture.
    """
    found, wanted = {}, set(keys)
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
