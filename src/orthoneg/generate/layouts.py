"""Finished pictures: a single one with its heatmap and verification, a comparison, or a sweep of strengths."""

from collections.abc import Sequence

from PIL import Image

from ..errors import OrthonegError
from ..hosts.diffusers.heatmap import Heatmap, overlay
from ..loading.pipelines import Model
from ..storage.pictures import enlarged, strip
from .sampling import Drawn, draw_batch
from .settings import Resolved
from .verifying import Strengths, Verifier, check_verifiable


def check_extras(settings: Resolved, heatmap: bool, verify: bool) -> None:
    if verify:
        check_verifiable(settings.negatives, "verify")
    if (heatmap or verify) and not (settings.negative and any(settings.negatives.values()) and settings.attention):
        message = "needs a negative, a strength above 0, and a method that guides the attention"
        raise OrthonegError(message, "heatmap" if heatmap else "verify")


def single(
    model: Model,
    settings: Resolved,
    image: Image.Image | None = None,
    heatmap: bool = False,
    verifier: Verifier | None = None,
    enlarge: bool = True,
) -> Drawn:
    """With a verifier, the record has the settings of the chosen try, and lists every try."""

    def draw(settings: Resolved) -> tuple[Image.Image, Drawn]:
        plain = not settings.negative or settings.strength == 0 or settings.method == "none"
        model.show_progress(f"seed {settings.seed}, {'plain' if plain else 'guided'}")
        heat = Heatmap(model.pipe, settings.attention) if heatmap and settings.attention else None
        native, record, _ = draw_batch(model, [settings.replace(attention=heat) if heat else settings], image)[0]
        shown = enlarged(native) if model.preset.demo else native
        overlaid = overlay(shown, heat.values(native.size)) if heat else None
        return shown, Drawn(shown if enlarge else native, record, overlaid)

    def attempt(seed: int, strengths: Strengths) -> tuple[Image.Image, Drawn]:
        if settings.concepts:
            return draw(settings.replace(seed=seed, concepts=tuple(strengths.items())))
        return draw(settings.replace(seed=seed, strength=strengths[settings.negative]))

    if verifier is None:
        return draw(settings)[1]
    result = verifier.search(attempt, settings.prompt, settings.seed, settings.negatives)
    return result.image._replace(record=result.image.record.replace(verified=result.verified, tries=result.tries))


def compared(plain: Image.Image, guided: Drawn) -> Drawn:
    record = guided.record
    method = "" if record.method == "orthogonal" else f" ({record.method})"
    labels = ["plain", f"{'UNVERIFIED ' * (record.verified is False)}negative: {record.negative or 'none'}{method}"]
    return guided._replace(picture=strip([plain, guided.picture.resize(plain.size)], labels, record.prompt))


def sweep(model: Model, panels: Sequence[Resolved], image: Image.Image | None = None) -> Drawn:
    """The panels differ only in their strength."""
    drawn, strengths = [single(model, panel, image) for panel in panels], [panel.strength for panel in panels]
    record, labels = drawn[-1].record, [f"strength {strength:g}" for strength in strengths]
    sheet = strip([one.picture for one in drawn], labels, f"{record.prompt}  |  negative: {record.negative}")
    return Drawn(sheet, record.replace(strength=None, strengths=strengths))
