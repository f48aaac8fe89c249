"""`suppress`, `wrap` and `encode`."""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

from ...engine.patches import Inputs
from ...errors import NoEffectWarning, OrthonegError
from ...guidance.methods import Method, find_method
from ...guidance.settings import Settings
from .calls import call_defaults, for_each_prompt, layers_of, plain_call, subclass
from .compatibility import check_pipeline
from .concepts import Keep, Negatives, parse, parse_keep
from .embeddings import Embeddings
from .encoding import encode_text
from .heatmap import Heatmap
from .masks import read_frames, read_mask
from .negated import with_negations_moved
from .pipeline import PipelineView
from .session import Session, Used, has_cfg, warn_of_ignored_negatives


def new_session(
    pipe: Any,
    negative: Negatives,
    strength: float | None = None,
    start_step: int | None = None,
    end_step: int | None = None,
    method: str | Method | Heatmap | None = None,
    exact: bool = False,
    keep: Keep = None,
    mask: object = None,
    blank: Embeddings | None = None,
    fuse: bool | None = None,
) -> Session:
    """Refuses all that can be refused before a call."""
    if blank is not None and not (isinstance(blank, Embeddings) and len(blank.prompt_embeds) == 1):
        raise OrthonegError('blank must be the result of orthoneg.encode(pipe, "")')
    view, concepts = PipelineView(pipe), replace(parse(negative, strength), keep=parse_keep(keep), blank=blank or "")
    check_pipeline(view)
    first = None
    if isinstance(method, Heatmap):
        first = method.start(blank is not None or not view.missing_text_part())
        method = method.method
    chosen = find_method(view.default_method(blank is not None) if method is None else method)
    view.family.check_method(chosen)
    levels = None if mask is None else read_frames(mask) if view.family.frames else read_mask(mask)[None]
    settings = Settings(chosen, start_step, end_step, exact, levels, fuse)
    if chosen.anchors:
        concepts.split()  # refuses too long a list
    chosen.check_keep(concepts.keep)
    if concepts and chosen.anchors and blank is None and (missing := view.missing_text_part()):
        raise OrthonegError(
            f"this method needs the empty prompt, and the pipeline has no {missing} to encode it. "
            'Pass blank=orthoneg.encode(pipe, ""), made while it had one.'
        )
    for own in {strength, *(concept.strength for row in concepts.rows for concept in row)} - {None, 0}:
        settings.method.check_strength(own or 0)
    return Session(view, concepts, settings, first)


class Block(AbstractContextManager[Used]):
    def __init__(self, session: Session) -> None:
        self.manager, self.entered = session.opened(), False

    def __enter__(self) -> Used:
        self.entered = True
        return self.manager.__enter__()

    def __exit__(self, *failure: Any) -> bool | None:
        return self.manager.__exit__(*failure)

    def __del__(self) -> None:
        if not self.entered:
            message = "suppress does nothing by itself. Write `with orthoneg.suppress(pipe, negative):`"
            warnings.warn(message, NoEffectWarning, stacklevel=2)


def suppress(
    pipe: Any,
    negative: Negatives,
    *,
    strength: float | None = None,
    start_step: int | None = None,
    end_step: int | None = None,
    method: str | Method | Heatmap | None = None,
    exact: bool = False,
    keep: Keep = None,
    mask: object = None,
    blank: Embeddings | None = None,
    fuse: bool | None = None,
) -> AbstractContextManager[Used]:
    """Keep `negative` out of all that `pipe` draws inside the `with` block.

    The block yields an object whose `settings` are those of its latest call, with the defaults filled in.

    Args:
        pipe: A stock diffusers pipeline of a supported family.
        negative: A string, which may name several concepts; a list with one negative for each prompt; a dict
            from concept to strength; or `Embeddings` in place of any string. Blank means no guidance.
        strength: The paper's α. By default the method's own for the schedule. Zero is the stock result.
        start_step: The first guided step, from the top of the whole schedule. By default the method's own.
        end_step: The first step after that which is not guided. By default none.
        method: A method's name, or a `Method` object. By default "orthogonal" on FLUX.1 and SD3, else "anchored".
        exact: Compute all padding, the prompt's and the negative's.
        keep: A text, or a list of texts, to protect in every picture.
        mask: A picture, array or tensor that scales the strength at each place, from 0 (black) to 1 (white).
            For a video it may be a list, or an array, with one for each frame.
        blank: `encode(pipe, "")`, for the anchored rule on a pipeline whose text encoders are gone.
        fuse: Compile the method's arithmetic. By default only if the model is compiled.

    Raises:
        OrthonegError: An argument is wrong, or the guidance cannot act on this pipeline or call.
    """
    session = new_session(pipe, negative, strength, start_step, end_step, method, exact, keep, mask, blank, fuse)
    session.refuse_nesting()
    return Block(session)


@dataclass(frozen=True, eq=False)
class NegativePrompt:
    """The call of a wrapped pipeline."""

    settings: Inputs
    literal: bool = True

    def __call__(self, stock: Callable[..., Any], pipe: Any, arguments: Inputs) -> Any:
        if not self.literal and self.settings.get("strength") != 0:  # which is the stock call
            arguments = with_negations_moved(arguments)
        negative, takes_one = arguments.pop("negative_prompt", None), "negative_prompt" in call_defaults(pipe)
        shared = negative[0] if isinstance(negative, list | tuple) and len(negative) == 1 else negative
        session = new_session(pipe, shared, **self.settings) if negative is not None else None
        view = session.view if session else PipelineView(pipe)
        if negative is not None and takes_one and has_cfg(view, arguments):
            # Some pipelines apply CFG only when they are given one. At strength 0 it is the user's, as without us.
            blank = (
                None if view.adapter.zeros_for_cfg else for_each_prompt(view.adapter.blank_negative or "", arguments)
            )
            if arguments.get("negative_prompt_embeds") is None:
                arguments["negative_prompt"] = negative if self.settings.get("strength") == 0 else blank
        if session is None or not session.concepts:
            warn_of_ignored_negatives(view, arguments)
            return plain_call(stock, pipe, arguments)
        with session.opened():
            return session.call_pipeline(stock, pipe, arguments)


def wrap(pipe: Any, *, literal: bool = True, **settings: Any) -> Any:
    """Return a stand-in for `pipe` whose `negative_prompt` is guided as by `suppress`, whose keywords it takes.

    The two share all their state. A call without `negative_prompt` is the stock call.

    With `literal=False`, negations in a call's prompts join its negative: "A bathroom without a bathtub" draws
    "A bathroom" and keeps "bathtub" out. What was moved is logged on the logger "orthoneg", and what was left as
    unclear is logged there as a warning.
    """
    if not isinstance(literal, bool):
        raise OrthonegError(f"literal must be True or False, not {literal!r}")
    new_session(pipe, None, **settings)
    if any(isinstance(layer, NegativePrompt) for layer in layers_of(type(pipe))):
        raise OrthonegError("this pipeline is wrapped already; wrap the one that it stands in for")
    wrapped: Any = object.__new__(subclass(type(pipe), NegativePrompt(settings, literal)))
    object.__setattr__(wrapped, "__dict__", vars(pipe))
    return wrapped


def encode(pipe: Any, text: str, **options: Any) -> Embeddings:
    """Encode `text` as `pipe` encodes a prompt. `options`, such as `max_sequence_length`, go to its encoder."""
    if not isinstance(text, str):
        raise OrthonegError(f"text must be a string, not {type(text).__name__}")
    return encode_text(PipelineView(pipe), text, options)
