"""From a request to finished pictures. The command, the web page and the benchmark all come through here."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from PIL import Image

from ..errors import OrthonegError
from ..families.base import Preset
from ..hosts.diffusers.heatmap import Heatmap, overlay
from ..loading.pipelines import Model
from ..storage.pictures import enlarged, strip
from .drawing import Drawn, draw_batch, settled
from .methods import attention_method
from .request import Request
from .verifying import Strengths, Verifier, check_verifiable


@dataclass(frozen=True)
class Rendered:
    picture: Image.Image
    settings: dict[str, Any]
    heatmap: Image.Image | None = None


def check_extras(request: Request, preset: Preset, heatmap: bool, verify: bool) -> None:
    strengths: Mapping[str, float | None] = dict(request.concepts) or {request.negative: request.strength}
    if verify:
        check_verifiable(strengths, "verify")
    for field in ["heatmap"] * heatmap + ["verify"] * verify:
        if not request.negative or set(strengths.values()) == {0} or not attention_method(request.method, preset):
            raise OrthonegError("needs a negative, a strength above 0, and a method that guides the attention", field)


def draw_one(model: Model, request: Request, image: Image.Image | None, heatmap: bool, enlarge: bool) -> Rendered:
    plain = not request.negative or request.strength == 0 or request.method == "none"
    model.show_progress(f"seed {request.seed}, {'plain' if plain else 'guided'}")
    method = attention_method(request.method, model.preset)
    heat = Heatmap(model.pipe, method) if heatmap and method else None
    drawn: Drawn = draw_batch(model, [request], image, heat)[0]
    picture = enlarged(drawn.picture) if enlarge and model.preset.demo else drawn.picture
    return Rendered(picture, drawn.settings, overlay(picture, heat.values(drawn.picture.size)) if heat else None)


def render(
    model: Model,
    request: Request,
    image: Image.Image | None = None,
    heatmap: bool = False,
    verifier: Verifier | None = None,
    enlarge: bool = True,
) -> Rendered:
    """One picture. With a verifier, its settings are those of the chosen try, and list every try."""
    check_extras(request, model.preset, heatmap, verifier is not None)
    if verifier is None:
        return draw_one(model, request, image, heatmap, enlarge)

    def draw(seed: int, strengths: Strengths) -> tuple[Image.Image, Rendered]:
        if request.concepts:
            changed = replace(request, seed=seed, concepts=tuple(strengths.items()))
        else:
            changed = replace(request, seed=seed, strength=strengths[request.negative])
        rendered = draw_one(model, changed, image, heatmap, enlarge)
        small = model.preset.demo and not enlarge
        return enlarged(rendered.picture) if small else rendered.picture, rendered

    first = dict(request.concepts) or {request.negative: settled(request, model.preset).strength or 0}
    result = verifier.search(draw, request.prompt, request.seed, first)
    record = {"verified": result.verified, "tries": [asdict(attempt) for attempt in result.tries]}
    return replace(result.image, settings=result.image.settings | record)


def verdict(settings: dict[str, Any]) -> str:
    """Of a picture's verification, in words."""
    tries = settings["tries"]
    failure = f", as the judge failed: {tries[-1]['error']}" if tries[-1]["error"] else ""
    word = "verified" if settings["verified"] else "UNVERIFIED"
    return f"{word} after {len(tries)} {'try' if len(tries) == 1 else 'tries'}{failure}"


def compared(plain: Image.Image, guided: Rendered, request: Request) -> Rendered:
    way = "" if request.method == "orthogonal" else f" ({Path(request.method).name})"
    doubt = "UNVERIFIED " if guided.settings.get("verified") is False else ""
    labels = ["plain", f"{doubt}negative: {request.negative or 'none'}{way}"]
    return replace(guided, picture=strip([plain, guided.picture.resize(plain.size)], labels, request.prompt))


def sweep(model: Model, request: Request, strengths: Sequence[float], image: Image.Image | None = None) -> Rendered:
    panels = [render(model, replace(request, strength=strength), image) for strength in strengths]
    labels = [f"strength {strength:g}" for strength in strengths]
    sheet = strip([panel.picture for panel in panels], labels, f"{request.prompt}  |  negative: {request.negative}")
    return Rendered(sheet, panels[-1].settings | {"strength": None, "strengths": list(strengths)})
