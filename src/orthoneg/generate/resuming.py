"""A prompt file's pictures in their folder: which are there already, and each other one's seed and name."""

import hashlib
import json
import secrets
from collections import Counter
from contextlib import suppress
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import NamedTuple

from ..errors import OrthonegError
from ..families import DEFAULT_PRESET
from ..storage.hashes import sampled_hash
from ..storage.pictures import PictureRecord, read_record
from .jobs import UNSEEDED, Job, JobOptions, free_path, name_for, stem_for
from .request import MAX_SEED


class Earlier(NamedTuple):
    """What an earlier run saved for a row."""

    path: Path
    record: PictureRecord

    @property
    def seed(self) -> int:
        """Verifying may have gone on to another."""
        return self.record.tries[0].seed if self.record.tries else self.record.seed

    def is_finished(self, options: JobOptions) -> bool:
        tries = options.verification.tries if options.verification and not self.record.verified else 0
        return self.record.layout != "heatmap" and len(self.record.tries) >= tries


def with_keys(jobs: list[Job], options: JobOptions, first_seed: int | None) -> list[Job]:
    """A row's key is a hash of all that was asked of it.

    Its place in the file is left out, so that rows may be added. So are the device, offloading and compiling, which
    are what one changes after a crash.
    """
    loading, model = options.loading, Path(options.model or DEFAULT_PRESET).expanduser()
    stem, suffix, _ = (jobs[0].request.method or "").partition(".py")
    files = [model, *sorted(model.glob("*/*.safetensors")), loading.transformer, Path(stem + suffix)]
    files += [lora.file for lora in loading.loras]
    weights = sampled_hash(file for file in files if file and file.is_file())
    name = model.resolve().name if model.exists() else model.as_posix()
    drawer = name, weights, [lora.scale for lora in loading.loras], loading.dtype, loading.quantize
    pictures = options.image_hash, options.mask and hashlib.sha256(options.mask.tobytes()).hexdigest()
    extras = options.layout, options.heatmap, options.verification and options.verification.least_score
    keyed, seen = [], Counter[str]()
    for job in jobs:
        seed = first_seed if job.request.seed == UNSEEDED else None
        row = json.dumps([drawer, pictures, extras, seed, asdict(job.request)])
        seen[row] += 1
        keyed.append(job._replace(key=hashlib.sha256(f"{row} {seen[row]}".encode()).hexdigest()[:32]))
    return keyed


def earlier_pictures(folder: Path, jobs: list[Job]) -> dict[str | None, Earlier]:
    """By their key. A row that has only its map gets the path of the picture that is missing."""
    found: dict[str | None, Earlier] = {}
    wanted = {job.key for job in jobs}
    for path in folder.glob("*.png"):
        with suppress(OrthonegError):  # it is someone else's picture
            if (record := read_record(path)).job not in wanted:
                continue
            if record.layout != "heatmap":
                found[record.job] = Earlier(path, record)
            elif not (picture := path.with_stem(path.stem.removesuffix("-heatmap"))).exists():
                found.setdefault(record.job, Earlier(picture, record))
    return found


def remove_claims(folder: Path, jobs: list[Job], digits: int) -> None:
    """A run that is killed between claiming a row's name and writing its picture leaves an empty file."""
    starts = tuple(f"{job.number:0{digits}}-{stem_for(job.request.prompt, 0).removesuffix('0')}" for job in jobs)
    for path in folder.glob("*.png"):
        if path.is_file() and not path.stat().st_size and path.name.startswith(starts):
            path.unlink()


def plan_folder(
    folder: Path, jobs: list[Job], options: JobOptions, first_seed: int | None, force: bool
) -> tuple[list[Job], list[PictureRecord]]:
    """The jobs that are left, each with its seed and path, and the records of the finished ones."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OrthonegError(f"cannot make the folder {folder}: {error.strerror}", "output") from error
    jobs, digits = with_keys(jobs, options, first_seed), max(3, len(str(len(jobs))))
    remove_claims(folder, jobs, digits)
    earlier = earlier_pictures(folder, jobs)
    first = secrets.randbelow(2**32) if first_seed is None else first_seed
    todo, done, taken = [], [], {one.seed for one in earlier.values()}
    for job in jobs:
        if (own := earlier.get(job.key)) and own.is_finished(options) and not force:
            done.append(own.record)
        elif own:
            todo.append(job.seeded(own.seed)._replace(path=own.path, replaces=True))
        else:
            seeds = (seed % (MAX_SEED + 1) for seed in count(first + job.number - 1))
            taken.add(seed := next(seed for seed in seeds if seed not in taken))
            job = job.seeded(seed)
            stem = folder / f"{job.number:0{digits}}-{name_for(job.request, options.layout)}"
            todo.append(job._replace(path=stem.with_suffix(".png") if force else free_path(stem), replaces=force))
    return todo, done
