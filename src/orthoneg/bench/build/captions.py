"""Captions to draw from: COCO's annotation file, or one a line."""

import json
from collections import defaultdict
from itertools import zip_longest
from pathlib import Path
from random import Random
from typing import Any

from ...errors import OrthonegError, within
from ...storage.records import parsing
from ...storage.tables import read_text

MAX_JSON_BYTES = 10**9  # COCO's largest is under half of this


def annotations(path: Path, key: str, field: str) -> list[tuple[Any, Any]]:
    """Each annotation's image and its `key`."""
    with parsing(path, field, f"COCO's file has 'annotations', each with an 'image_id' and a {key!r}."):
        if path.stat().st_size > MAX_JSON_BYTES:
            raise ValueError("it is larger than the limit of 1 GB")
        return [(str(entry["image_id"]), entry[key]) for entry in json.loads(path.read_bytes())["annotations"]]


def read_captions(path: Path, instances: Path | None) -> list[str]:
    """A text file's in their order. COCO's are one an image, shuffled; with `instances`, its categories take turns."""
    if path.suffix.lower() != ".json":
        if instances:
            raise OrthonegError("goes only with COCO's caption file", "instances")
        with within(path, "captions"):
            captions = read_text(path).split("\n")
    else:
        by_image = {image: str(text or "") for image, text in reversed(annotations(path, "caption", "captions"))}
        images = sorted(by_image)
        Random(0).shuffle(images)
        if instances:
            kinds, groups = defaultdict(set), defaultdict(list)
            for image, category in annotations(instances, "category_id", "instances"):
                kinds[image].add(str(category))
            for image in images:
                for category in sorted(kinds[image]):
                    groups[category].append(image)
            if not groups:
                raise OrthonegError(f"{instances} has none of the images of {path}", "instances")
            images = list(dict.fromkeys(image for turn in zip_longest(*groups.values()) for image in turn if image))
        captions = [by_image[image] for image in images]
    if not (captions := [" ".join(caption.split()) for caption in captions if caption.strip()]):
        raise OrthonegError(f"{path} has no captions", "captions")
    return list(dict.fromkeys(captions))
