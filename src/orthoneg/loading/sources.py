"""Finds a model by its name, and fetches it."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, model_info, try_to_load_from_cache
from huggingface_hub.errors import GatedRepoError, HFValidationError, RemoteEntryNotFoundError
from huggingface_hub.utils import httpx, validate_repo_id  # type: ignore[attr-defined]

from ..errors import OrthonegError, first_line
from ..families import FAMILIES, PRESETS, nearest_preset, preset_named
from ..families.base import Configs, Preset

log = logging.getLogger("orthoneg")

INDEXES = ("model_index.json", "modular_model_index.json")
TRY_DEMO = "To try orthoneg without a download, use `model` demo."


@dataclass(frozen=True)
class Source:
    location: str  # a folder or a Hub id
    preset: Preset

    @property
    def is_folder(self) -> bool:
        return Path(self.location).is_dir()

    @property
    def is_published(self) -> bool:
        return self.location == self.preset.source

    @property
    def home(self) -> str:
        """Where its index is."""
        return self.preset.base if self.preset.base and self.is_published else self.location

    @property
    def denoiser(self) -> str:
        return self.preset.family.diffusers.models[0]


@contextmanager
def reaching(repo: str) -> Iterator[None]:
    """Turn a failure of the Hub into advice."""
    try:
        yield
    except GatedRepoError as error:
        advice = f"{repo} is gated. Accept its licence at https://huggingface.co/{repo} and run `hf auth login`."
        raise OrthonegError(f"{advice} {TRY_DEMO}", "model") from error
    except (OSError, httpx.HTTPError) as error:
        raise OrthonegError(
            f"cannot download {repo} ({first_line(error.__cause__ or error)}). Check the name, your connection and "
            f"your disk; if it is gated, accept its licence at https://huggingface.co/{repo} and run `hf auth login`. "
            + TRY_DEMO,
            "model",
        ) from error


def read_json(location: str, *names: str) -> dict[str, Any]:
    """The first of `names` that a folder or a Hub repository has; empty if it has none."""
    if Path(location).is_dir():
        paths = [path for name in names if (path := Path(location, name)).is_file()]
    else:
        paths = [Path(hit) for name in names if isinstance(hit := try_to_load_from_cache(location, name), str)]
        for name in names:
            with reaching(location), suppress(RemoteEntryNotFoundError):
                paths = paths or [Path(hf_hub_download(location, name))]
    try:
        return dict(json.loads(paths[0].read_bytes())) if paths else {}
    except (TypeError, ValueError) as error:
        raise OrthonegError(f"{paths[0]} is not a JSON object: {first_line(error)}", "model") from error


def find_source(name: str) -> Source:
    """`name` is a preset, a folder or a Hub id. Downloads only a few small files."""
    if key := preset_named(name):
        return Source(PRESETS[key].source, PRESETS[key])
    location = str(Path(name).expanduser()) if name.startswith("~") else name
    if not name or not (Path(location).is_dir() or is_hub_id(name)):
        raise OrthonegError(f"{name!r} is not a folder, a Hub id or one of {', '.join(PRESETS)}", "model")
    if not (index := read_json(location, *INDEXES)):
        raise OrthonegError(f"{name} is not a diffusers pipeline: it has no {INDEXES[0]}", "model")
    path = Path(location).resolve()
    title = path.parents[1].name if path.parent.name == "snapshots" else path.name  # as in the Hub's cache
    configs = [read_json(location, file) for file in ("transformer/config.json", "scheduler/scheduler_config.json")]
    title += f" {Path(index.get('_name_or_path', '')).name}"
    for file in (None, INDEXES[1]):  # where there are two, the first may be for another library
        index = (file and read_json(location, file)) or index
        kind = str(index.get("_class_name"))
        if preset := nearest_preset(Configs(title, index | {"_class_name": kind}, *configs)):
            return Source(location, preset)
    raise OrthonegError(f"{name} is a {kind}{why_not(kind)}", "model")


def why_not(pipeline: str) -> str:
    for family in FAMILIES.values():
        if reason := family.diffusers.refused.get(pipeline):
            return f", which cannot be guided: {reason}"
        if family.frames and pipeline in family.diffusers.pipelines:
            return ", for video. Load it with diffusers and use orthoneg.suppress in Python, or use the ComfyUI node"
    return f"; these can be loaded: {', '.join(dict.fromkeys(preset.pipeline for preset in PRESETS.values()))}"


def is_hub_id(name: str) -> bool:
    try:
        validate_repo_id(name)
    except HFValidationError:
        return False
    return "/" in name


def is_cached(source: Source, loaded: Sequence[str]) -> bool:
    if source.preset.file and source.is_published and source.denoiser not in loaded:
        return isinstance(try_to_load_from_cache(source.location, source.preset.file), str)
    mark = "scheduler/scheduler_config.json" if "vae" in loaded else "vae*/*.safetensors"  # every family has both
    indexes = [try_to_load_from_cache(source.home, name) for name in INDEXES]
    return any(any(Path(index).parent.glob(mark)) for index in indexes if isinstance(index, str))


def announce(source: Source, loaded: Sequence[str] = ()) -> None:
    """Say what is about to be downloaded, unless that has been done before, and check that it can be."""
    if source.is_folder or is_cached(source, loaded):
        return
    repo = source.location
    gigabytes, licence = (source.preset.gigabytes, source.preset.licence) if source.is_published else (None, None)
    size = f"about {gigabytes} GB"
    if gigabytes is None:
        with reaching(repo):
            info = model_info(repo, files_metadata=True)
        sizes = [(file.rfilename.partition("/")[0], file.size or 0) for file in info.siblings or []]
        folders = {file.rfilename.partition("/")[0] for file in info.siblings or [] if "/" in file.rfilename}
        # H3 Image has its authors' weights beside those for diffusers.
        total = sum(count for folder, count in sizes if folder in folders and f"{folder}_diffusers" not in folders)
        size = f"up to {total / 1e9:.1f} GB" if total else "size unknown"
        card = info.card_data.to_dict() if info.card_data else {}
        licence = licence or card.get("license_name") or card.get("license")
    size += f", less its {' and '.join(loaded)}" if loaded else ""
    what = repo if repo == source.home else f"{repo}, with the rest of {source.home}"
    log.warning("Downloading %s: %s. Licence: %s.", what, size, licence or f"see https://huggingface.co/{repo}")
    read_json(source.home, f"{source.denoiser}/config.json")  # so that a refusal comes with the Hub's own reason


def published_file(source: Source) -> Path | None:
    """The denoiser of a model that is published as one file."""
    if not (source.preset.file and source.is_published):
        return None
    with reaching(source.location):
        return Path(hf_hub_download(source.location, source.preset.file))
