"""Joins what was asked for with what a folder already holds. Additions are welcome; changes are refused."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...errors import OrthonegError
from ...families.base import Preset
from ...generate.editors import Editor, known_editors
from ...generate.request import Request
from ...judge import DEFAULT, JudgeSpec
from ...judge.base import TEMPLATES
from ...loading.options import LoadOptions, Lora
from ...loading.pipelines import device_and_dtype, resolve
from ...loading.sources import Source
from .entries import Entry, parse_entries
from .folder import Folder, Plan
from .scenarios import Scenario, load_scenarios

SEEDS = [0, 1, 2, 3]
MAX_PICTURES = 1_000_000


@dataclass(frozen=True)
class Wishes:
    """The command's options. None means what the folder has, or else the default."""

    model: str | None = None
    loading: LoadOptions = LoadOptions()  # noqa: RUF009  it is frozen
    scenarios: str | None = None
    methods: Sequence[str] | None = None
    seeds: Sequence[int] | None = None
    editors: Sequence[Editor] = ()
    judge: JudgeSpec | None = None
    verifier: JudgeSpec | None = None
    steps: int | None = None
    size: tuple[int, int] | None = None
    guidance: float | None = None
    fold: bool | None = None


def fingerprint(path: Path) -> str:
    """Tells one set of weights from another, by both ends of each file."""
    digest = hashlib.sha256()
    for file in sorted(path.glob("*/*")) if path.is_dir() else [path]:
        if file.suffix in (".safetensors", ".gguf", ".bin"):
            with file.open("rb") as stream:
                digest.update(stream.read(2**20))
                stream.seek(max(0, file.stat().st_size - 2**20))
                digest.update(stream.read())
    return digest.hexdigest()[:16]


def find_model(wishes: Wishes, old: Plan | None) -> tuple[Source, LoadOptions]:
    name, loading = wishes.model, wishes.loading
    if old is not None:
        stored = old.model
        name = name or stored["name"]
        loading = replace(
            loading,
            dtype=loading.dtype or old.settings["dtype"],
            quantize=loading.quantize or old.settings["quantize"],
            transformer=loading.transformer or (stored["transformer"] and Path(stored["transformer"])),
            loras=loading.loras or [Lora(Path(file), scale) for file, scale in stored["loras"]],
        )
    return resolve(name, loading)


def model_settings(source: Source, loading: LoadOptions, request: Request) -> dict[str, Any]:
    """All that decides a plain picture, but for its prompt and seed."""
    weights = Path(source.location).resolve() if source.is_folder else None
    return {
        "model": "demo" if source.preset.demo else weights.name if weights else source.location,
        "weights": weights and fingerprint(weights),
        "transformer": loading.transformer and fingerprint(loading.transformer),
        "lora": [[fingerprint(file), scale] for file, scale in loading.loras],
        "quantize": loading.quantize,
        "dtype": str(device_and_dtype(source, loading)[1]).removeprefix("torch."),
        "steps": request.steps,
        "guidance": request.guidance,
        "size": request.size,
    }


def check_scenarios(scenarios: Sequence[Scenario], preset: Preset, field: str) -> None:
    for number, scenario in enumerate(scenarios, 1):
        try:
            Request(scenario.prompt, scenario.target).for_preset(preset)
        except OrthonegError as error:
            raise OrthonegError(f"number {number}: {error}", field) from error


def plan_run(folder: Folder, wishes: Wishes, old: Plan | None) -> tuple[Plan, list[Entry], Source, LoadOptions]:
    """The folder's new plan, the methods to work on this time, and how to load the model."""
    source, loading = find_model(wishes, old)
    preset, before = source.preset, old.settings if old else {}
    chosen = {name: getattr(wishes, name) for name in ("steps", "size", "guidance", "fold")}
    chosen = {name: before.get(name) if value is None else value for name, value in chosen.items()}
    fold, size = bool(chosen.pop("fold")), chosen.pop("size")
    request = Request("", size=size and tuple(size), **chosen).for_preset(preset)
    demo = preset.demo
    settings = model_settings(source, loading, request) | {"fold": fold}
    location = str(Path(source.location).resolve()) if source.is_folder else source.location
    model = {
        "name": "demo" if demo and source.location == preset.source else location,
        "transformer": loading.transformer and str(loading.transformer.resolve()),
        "loras": [[str(file.resolve()), scale] for file, scale in loading.loras],
    }
    if wishes.scenarios is None and old:
        scenarios = old.scenarios
    else:
        scenarios = load_scenarios(wishes.scenarios or ("demo" if demo else "dcs"))
    check_scenarios(scenarios, preset, "scenarios")

    assert request.steps is not None
    asked = asked_methods(wishes, old, preset, request.steps)
    seeds = list(wishes.seeds or (old.seeds if old else SEEDS))
    plan = Plan(model, json.loads(json.dumps(settings)), scenarios, seeds, asked)
    plan = with_verifier(folder, with_judge(joined(folder, old, plan) if old else plan, wishes.judge), wishes.verifier)
    if (count := len(plan.scenarios) * len(plan.seeds) * len(plan.methods)) > MAX_PICTURES:
        raise OrthonegError(f"that is {count} pictures, and a run holds at most {MAX_PICTURES}", "seeds")
    # New seeds are for every method, or the report would compare unlike with unlike.
    methods = asked if wishes.methods and (old is None or plan.seeds == old.seeds) else plan.methods
    for entry in methods:
        if not folder.has_all_pictures(plan, entry):
            refuse_stored_code(entry, asked, wishes)
            if entry.method == "verified" and plan.verifier:
                refuse_stored_judge(plan.verifier, wishes, "verify_judge")
    return plan, methods, source, loading


def asked_methods(wishes: Wishes, old: Plan | None, preset: Preset, steps: int) -> list[Entry]:
    stored_editors = [entry.editor() for entry in old.methods if entry.instruction] if old else []
    editors = known_editors([*stored_editors, *wishes.editors])
    names = list(wishes.methods or ([] if old else ["baselines"]))
    named = {entry.method for entry in parse_entries(names, preset, steps, editors)} if names else set()
    names += [editor.name for editor in wishes.editors if editor.name not in named]
    return parse_entries(names, preset, steps, editors) if names else []


def refuse_stored_code(entry: Entry, asked: list[Entry], wishes: Wishes) -> None:
    """A folder may come from someone else, and a file may have changed: only the command line names code to run."""
    if entry.method.endswith(".py") and entry not in asked:
        raise OrthonegError(f"{entry.name} has pictures left to draw, so name its file again", "methods")
    if entry.details.get("command") and entry.editor() not in wishes.editors:
        raise OrthonegError(f"{entry.name} has pictures left to edit, so give its command again", "editor")


def refuse_stored_judge(judge: JudgeSpec, wishes: Wishes, field: str) -> None:
    """Likewise, only the command line says where the key and the pictures go, and which judge is fetched or loaded."""
    named = [other.identity for other in (wishes.judge, wishes.verifier) if other]
    if judge.identity not in ("demo", DEFAULT, *named):
        name = f"{judge.model!r} at {judge.url!r}" if judge.url else repr(judge.model)
        raise OrthonegError(f"this run has work left for the judge {name}; if you trust it, name it again", field)


def with_verifier(folder: Folder, plan: Plan, given: JudgeSpec | None) -> Plan:
    if not (names := [entry.name for entry in plan.methods if entry.method == "verified"]):
        if given:
            raise OrthonegError("has no effect without the method `verified`", "verify_judge")
        return plan
    used = plan.verifier if any(map(folder.drawn, names)) else None
    verifier = default_judge(given or plan.verifier or plan.judge, plan.settings)
    refuse_change("verifying judge", (used or verifier).identity, verifier.identity)
    return replace(plan, verifier=verifier)


def refuse_change(what: str, old: Any, new: Any) -> None:
    if old != new:
        difference = f": {old} then, {new} now" if len(f"{old}{new}") < 200 else ""
        raise OrthonegError(f"this run was made with another {what}{difference}. Use a new folder.", "out")


def joined(folder: Folder, old: Plan, new: Plan) -> Plan:
    for name, value in new.settings.items():
        refuse_change(name, old.settings.get(name), value)
    refuse_change("list of scenarios", old.scenarios, new.scenarios)
    methods = {entry.name: entry for entry in old.methods}
    for entry in new.methods:
        stored = methods.get(entry.name, entry) if folder.drawn(entry.name) else entry
        refuse_change(f"form of {entry.name}", (stored.strength, stored.details), (entry.strength, entry.details))
        methods[entry.name] = entry
    seeds = list(dict.fromkeys([*old.seeds, *new.seeds]))
    return replace(old, model=new.model, seeds=seeds, methods=list(methods.values()))


def default_judge(given: JudgeSpec | None, settings: dict[str, Any]) -> JudgeSpec:
    demo = settings["model"] == "demo"
    judge = given or JudgeSpec("demo" if demo else DEFAULT)
    judge.check_for(demo)
    return judge


def with_judge(plan: Plan, judge: JudgeSpec | None) -> Plan:
    """Put `judge` last, which makes it the one that judges and is reported."""
    judge = default_judge(judge or next(reversed(plan.judges), None), plan.settings)
    others = [other for other in plan.judges if other.identity != judge.identity]
    return replace(plan, judges=[*others, judge], questions=plan.questions or dict(TEMPLATES))
