"""Finished pictures: a single one with its heatmap and verification, a comparison, or a sweep of strengths."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..errors import OrthonegError
from ..hosts.diffusers.heatmap import Heatmap
from ..loading.pipelines import Model
from ..sheets import overlay, strip
from ..storage.pictures import enlarged
from .assessing import Strengths
from .sampling import Drawn, draw_batch
from .settings import Resolved
from .verifying import Verifier, check_verifiable


def check_extras(settings: Resolved, heatmap: bool, verify: bool) -> None:
    if verify:
        check_verifiable(settings.negatives, "verify")
    if (heatmap or verify) and not (settings.negative and settings.attention):
        message = "needs a negative, and a method that guides the attention"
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
        native, record, _ = draw_batch(model, [settings], image)[0]
        shown = enlarged(native) if model.preset.demo else native
        return shown, Drawn(shown if enlarge else native, record)

    def attempt(seed: int, strengths: Strengths) -> tuple[Image.Image, Drawn]:
        if settings.concepts:
            return draw(settings.replace(seed=seed, concepts=tuple(strengths.items())))
        return draw(settings.replace(seed=seed, strength=strengths[settings.negative]))

    if verifier is None:
        drawn = draw(settings)[1]
    else:
        result = verifier.search(attempt, settings.prompt, settings.seed, settings.negatives, settings.keep)
        findings = {"verified": result.verified, "verdict": result.verdict, "tries": result.tries}
        drawn = result.image._replace(record=result.image.record.replace(**findings))
    if heatmap:
        values = locate(model, settings.replace(seed=drawn.record.seed), image)
        drawn = drawn._replace(heatmap=overlay(drawn.picture, values))
    return drawn


def locate(model: Model, settings: Resolved, image: Image.Image | None) -> NDArray[np.float32]:
    heat = Heatmap(model.pipe)
    model.show_progress(f"seed {settings.seed}, map")
    whole = settings.replace(attention=heat.locating, start_step=None, end_step=None, keep=(), mask_picture=None)
    whole = whole if whole.is_guided else whole.replace(strength=1.0, concepts=())  # any but 0 will do
    return heat.values(draw_batch(model, [whole], image)[0].picture.size)


def compared(plain: Image.Image, guided: Drawn) -> Drawn:
    record = guided.record
    method = "" if record.method in ("anchored", "orthogonal") else f" ({record.method})"
    guided_label = f"without {record.negative}{method}" if record.negative else "no negative"
    labels = ["plain", "UNVERIFIED " * (record.verified is False) + guided_label]
    return guided._replace(picture=strip([plain, guided.picture.resize(plain.size)], labels, record.prompt))


def sweep(model: Model, panels: Sequence[Resolved], image: Image.Image | None = None) -> Drawn:
    """The panels differ only in their strength."""
    drawn, strengths = [single(model, panel, image) for panel in panels], [panel.strength for panel in panels]
    record, labels = drawn[-1].record, [f"strength {strength:g}" for strength in strengths]
    sheet = strip([one.picture for one in drawn], labels, f"{record.prompt}, without {record.negative}")
    return Drawn(sheet, record.replace(strength=None, strengths=strengths))
