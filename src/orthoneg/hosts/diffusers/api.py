"""`suppress` and `encode`."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from ...errors import OrthonegError
from ...guidance.methods import Method, find_method
from ...guidance.settings import Settings
from .concepts import Negatives, parse
from .embeddings import Embeddings
from .families import find_family
from .session import Session, refuse_nesting
from .setups import check_setup, encode_text


def suppress(
    pipe: Any,
    negative: Negatives,
    *,
    strength: float | None = None,
    start_step: int | None = None,
    end_step: int | None = None,
    method: str | Method = "orthogonal",
    exact: bool = False,
) -> AbstractContextManager[None]:
    """Keep `negative` out of all that `pipe` draws inside the `with` block.

    Args:
        pipe: A stock diffusers pipeline of a supported family.
        negative: A string, which may name several concepts; a list with one negative for each prompt; a dict
            from concept to strength; or `Embeddings` in place of any string. Blank means no guidance.
        strength: The paper's α. By default 2 on a schedule of fewer than 12 steps, else 4. Zero is the stock result.
        start_step: The first guided step, from the top of the whole schedule. By default `steps * 2 // 28`.
        end_step: The first step after that which is not guided. By default none.
        method: A method's name, or a `Method` object.
        exact: Never fold the negative's padding.

    Raises:
        OrthonegError: An argument is wrong, or the guidance cannot act on this pipeline or call.
    """
    family = find_family(pipe)
    concepts = parse(negative, strength)
    settings = Settings(find_method(method), start_step, end_step, exact)
    for own in {concept.strength for row in concepts.rows for concept in row if concept.strength}:
        settings.method.check_strength(own)
    check_setup(family)
    refuse_nesting(family)
    return Session(family, concepts, settings).attached() if concepts else nullcontext()


def encode(pipe: Any, text: str, **options: Any) -> Embeddings:
    """Encode `text` as `pipe` encodes a prompt. `options`, such as `max_sequence_length`, go to its encoder."""
    if not isinstance(text, str):
        raise OrthonegError(f"text must be a string, not {type(text).__name__}")
    return encode_text(find_family(pipe), text, options)
