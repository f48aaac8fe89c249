"""Generate-and-edit: draw the plain picture, then tell an editing model to remove the thing."""

import json
import re
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from PIL import Image
from pydantic import TypeAdapter

from ..errors import OrthonegError
from ..families import PRESETS
from ..loading.options import LoadOptions
from ..storage.pictures import read_image
from .request import Request

# The paper's Table 4.
INSTRUCTIONS = (
    "Remove {concept}.",
    "Remove {concept} while keeping the image consistent with the description: {prompt}.",
    "Edit the image to remove {concept}.",
    "Erase {concept} from the image.",
    "Edit the image to remove {concept} while preserving the original scene described by: {prompt}.",
)
MODELS = {
    "kontext": replace(PRESETS["flux-kontext"], guidance=3.5),
    "qwen-edit": replace(PRESETS["qwen-image-edit"], steps=28),
}
PLACEHOLDER = re.compile(r"\{(input|output|instruction|seed|jobs)\}")


class Edit(NamedTuple):
    picture: Path
    instruction: str
    seed: int


def instruction(number: int, prompt: str, concept: str) -> str:
    return INSTRUCTIONS[number - 1].format(concept=concept, prompt=prompt.rstrip(". "))


@dataclass(frozen=True)
class Editor:
    """One of MODELS, perhaps from another `source`; or any program, as a `command`."""

    name: str
    source: str | None = None
    command: tuple[str, ...] = ()

    def run(self, edits: Sequence[Edit], options: LoadOptions) -> Iterator[tuple[Image.Image, float]]:
        """Yields each picture with its seconds. The model is loaded when the first is asked for."""
        return self.run_command(edits) if self.command else self.run_model(edits, options)

    def run_model(self, edits: Sequence[Edit], options: LoadOptions) -> Iterator[tuple[Image.Image, float]]:
        from ..loading.pipelines import open_model
        from ..loading.sources import Source
        from .layouts import single
        from .settings import resolve_request

        preset = MODELS[self.name]
        own = LoadOptions(options.device, options.dtype, options.offload, options.quantize, img2img=True)
        model = open_model(Source(self.source or preset.source, preset), own, quiet=len(edits) > 1)
        for path, text, seed in edits:
            picture, start = read_image(path), time.perf_counter()
            request = Request(text, seed=seed, method="none", size=picture.size, image=path.name)
            yield single(model, resolve_request(request, preset), picture).picture, time.perf_counter() - start

    def run_command(self, edits: Sequence[Edit]) -> Iterator[tuple[Image.Image, float]]:
        """With {jobs} the program starts once for many edits, else once for each."""
        size = 100 if any("{jobs}" in argument for argument in self.command) else 1
        for first in range(0, len(edits), size):
            with TemporaryDirectory() as folder:
                yield from self.exchange(edits[first : first + size], Path(folder))

    def exchange(self, edits: Sequence[Edit], folder: Path) -> Iterator[tuple[Image.Image, float]]:
        jobs = [
            {"input": str(picture.resolve()), "output": str(folder / f"{i}.png"), "instruction": text, "seed": seed}
            for i, (picture, text, seed) in enumerate(edits)
        ]
        (folder / "jobs.json").write_text(json.dumps(jobs))
        values = jobs[0] | {"jobs": folder / "jobs.json"}
        arguments = [PLACEHOLDER.sub(lambda found: str(values[found[1]]), argument) for argument in self.command]
        start = time.perf_counter()
        try:
            status = subprocess.run(arguments, stdin=subprocess.DEVNULL, check=False).returncode
        except OSError as error:
            raise OrthonegError(f"cannot start {arguments[0]}: {error.strerror}", "editor") from error
        seconds = (time.perf_counter() - start) / len(jobs)
        for job in jobs:  # what it finished before a failure is kept
            try:
                if status and job is jobs[-1]:
                    raise OrthonegError("its last picture cannot be trusted")
                picture = read_image(Path(str(job["output"])))
            except OrthonegError as error:
                problem = f"exited with status {status}" if status else "wrote no readable picture"
                raise OrthonegError(f"{self.name} {problem} for {job['input']}", "editor") from error
            yield picture, seconds


def edit_one(editor: Editor, picture: Image.Image, text: str, seed: int, options: LoadOptions) -> Image.Image:
    with TemporaryDirectory() as folder:
        picture.save(path := Path(folder, "plain.png"))
        ((edited, _),) = editor.run([Edit(path, text, seed)], options)
    return edited


def parse_editor(text: str) -> Editor:
    """NAME=FOLDER_OR_HUB_ID for one of MODELS, or NAME=["program", "argument", ...]."""
    name, _, value = text.partition("=")
    if not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,40}", name) or not value:
        raise OrthonegError(f"{text!r} is not NAME=VALUE, with a name of small letters, digits and dashes", "editor")
    if name in MODELS and not value.startswith("["):
        return Editor(name, source=value)
    try:
        command = TypeAdapter(list[str]).validate_json(value)
    except ValueError as error:
        raise OrthonegError('a command is a JSON list, such as ["python", "edit.py", "{jobs}"]', "editor") from error
    used = {found for part in command for found in PLACEHOLDER.findall(part)}
    if used != {"jobs"} and used - {"seed"} != {"input", "output", "instruction"}:
        raise OrthonegError("the command needs {jobs}, or else {input}, {output} and {instruction}", "editor")
    return Editor(name, command=tuple(command))


def known_editors(given: Sequence[Editor]) -> dict[str, Editor]:
    return {name: Editor(name) for name in MODELS} | {editor.name: editor for editor in given}
