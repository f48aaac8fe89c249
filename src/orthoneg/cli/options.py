"""Options that several commands share."""

import math
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from ..errors import OrthonegError
from ..families import DEFAULT_PRESET, PRESETS
from ..generate import request
from ..generate.request import DENOISE, LEAST_SCORE, MAX_GUIDANCE, MAX_SEED, MAX_STEPS, MAX_STRENGTH, SIDES, TRIES
from ..loading.options import DTYPES, OFFLOADS, QUANTIZATIONS, LoadOptions, Lora


class Number(click.FloatRange):
    """click's own lets NaN through."""

    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if math.isnan(number := super().convert(value, param, ctx)):
            self.fail(f"{value!r} is not a number.", param, ctx)
        return number


STRENGTH = Number(0, MAX_STRENGTH)
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def parse_size(text: str) -> tuple[int, int]:
    try:
        return request.parse_size(text)
    except OrthonegError as error:
        raise click.BadParameter(str(error)) from error


def parse_names(text: str) -> list[str]:
    if not (names := [name.strip() for name in text.split(",") if name.strip()]):
        raise click.BadParameter("name at least one.")
    return names


def parse_lora(text: str) -> Lora:
    file, colon, scale = text.rpartition(":")
    if not colon or text.endswith(".safetensors"):  # a colon may be a drive's
        return Lora(Path(text).expanduser())
    return Lora(Path(file).expanduser(), Number(-100, 100).convert(scale, None, None))


def editor(text: str) -> Any:
    from ..generate.editors import parse_editor

    try:
        return parse_editor(text)
    except OrthonegError as error:
        raise click.BadParameter(str(error)) from error


def options[Command: Callable[..., Any]](*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


size_option = click.option(
    "--size", type=parse_size, metavar="WxH", help=f"Each side {SIDES[0]} to {SIDES[1]}.  [default: the model's]"
)
loading_options = options(
    click.option(
        "-m",
        "--model",
        help=f"A Hub id, a folder, a single file, or one of: {', '.join(PRESETS)}.  [default: {DEFAULT_PRESET}]",
    ),
    click.option("--transformer", type=FILE, help="A .safetensors or .gguf file: a transformer, U-Net or all-in-one."),
    click.option("--lora", "loras", type=parse_lora, multiple=True, metavar="FILE[:SCALE]", help="May be repeated."),
    click.option("--quantize", type=click.Choice(QUANTIZATIONS), help="The denoiser and the large text encoder."),
    click.option("--offload", type=click.Choice(OFFLOADS), default="auto", help="[default: by the free memory]"),
    click.option("--device", help="Such as cuda:1, mps or cpu.  [default: the best there is]"),
    click.option("--dtype", type=click.Choice(DTYPES), help="[default: by the device]"),
    click.option("--compile", is_flag=True, help="Compile the model's blocks: a slow first step, then faster ones."),
)
negative_option = click.option(
    "-n", "--negative", multiple=True, help="What to keep out. Several concepts: join them with commas, or repeat this."
)
sampling_options = options(
    click.option("--steps", type=click.IntRange(1, MAX_STEPS), help="[default: the model's]"),
    size_option,
    click.option(
        "--guidance", type=Number(0, MAX_GUIDANCE), help="The model's own guidance scale.  [default: the model's]"
    ),
)
editor_option = click.option(
    "--editor",
    "editors",
    type=editor,
    multiple=True,
    metavar="NAME=VALUE",
    help='Another source for kontext or qwen-edit, or any editor as a command: NAME=["python", "edit.py", "{jobs}"].',
)
drawing_options = options(
    click.option(
        "--method",
        help="anchored, orthogonal, none, negation, cfg, nag, nasa, vsf, an ablation, an editor (kontext, qwen-edit) "
        "or a .py file.  [default: orthogonal on FLUX.1 and SD3.5, else anchored]",
    ),
    click.option("--literal", is_flag=True, help='Leave "without X" in the prompt, and do not move X to the negative.'),
    click.option("--keep", multiple=True, help="Something to protect. May be repeated."),
    click.option("--mask", type=FILE, help="A picture that is white where the negative should act, and else black."),
    click.option("--seed", type=click.IntRange(0, MAX_SEED), help="[default: random; it is always reported]"),
    sampling_options,
    click.option("--start-step", type=click.IntRange(0), help="The first guided step.  [default: the method's]"),
    click.option("--end-step", type=click.IntRange(1), help="The first step after it that is not guided."),
    click.option("--exact/--no-exact", default=None, help="Do not fold the negative's padding. Slower in 16 bits."),
    click.option("--image", type=FILE, help="A picture to start from, or to use as a reference."),
    click.option("--denoise", type=Number(0, 1), help=f"The share of --image to redraw.  [default: {DENOISE}]"),
    click.option("-o", "--output", type=click.Path(path_type=Path), help="A .png file.  [default: named after PROMPT]"),
    click.option("--force", is_flag=True, help="Replace the output if it exists."),
)


judge_options = options(
    click.option("--judge", help="demo, a Hub id, a folder, or a server's address.  [default: Qwen3-VL-8B-Instruct]"),
    click.option("--judge-model", help="The model's name on that server.  [default: its only one]"),
)
verification_options = options(
    judge_options,
    click.option("--tries", type=click.IntRange(1, 100), help=f"The most pictures to verify one.  [default: {TRIES}]"),
    click.option(
        "--least-score", type=click.IntRange(1, 5), help=f"For alignment and quality.  [default: {LEAST_SCORE}]"
    ),
)


def take_judge(given: dict[str, Any], option: str = "judge") -> Any:
    from ..judge import parse_judge

    judge, model = given.pop(option, None), given.pop(f"{option}_model", None)
    try:
        return parse_judge(judge or "", model) if judge or model else None
    except OrthonegError as error:  # name the option that was used
        field = (error.field or "judge").replace("judge", option)
        raise OrthonegError(str(error).replace("`judge", f"`{option}"), field) from error


def take_verification(given: dict[str, Any]) -> Any:
    from ..generate.jobs import Verification

    return Verification(take_judge(given), given.pop("tries") or TRIES, given.pop("least_score") or LEAST_SCORE)


def take_load_options(given: dict[str, Any], **more: Any) -> LoadOptions:
    """Remove the loading options from a command's arguments."""
    return LoadOptions(
        **{field.name: given.pop(field.name) for field in fields(LoadOptions) if field.name in given} | more
    )
