"""What a model family must say about itself. The defaults describe the common case, so a family file is short.

A negative is prepared by letting the model do it: the transformer is called with the negative as its prompt
and stopped at its first joint block. That yields the tokens and positions that the negative would have had.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor, nn

from ...errors import OrthonegError
from ...guidance.attention import Layout, Rule, Words
from ...guidance.folding import FOLDED_DTYPES
from ...guidance.texts import Text, batch, stack
from ..patching import Inputs, by_name, parameter_names
from .embeddings import Embeddings
from .stream import Stream

# The arguments of `encode_prompt` that say how to encode, as against what.
ENCODING_OPTIONS = ("device", "max_sequence_length", "lora_scale", "clip_skip", "text_encoder_out_layers", "image")


@dataclass(frozen=True)
class Call:
    """One call of the transformer."""

    forward: Callable[..., Any]
    inputs: Inputs
    context: str | None  # the name that the pipeline gave `cache_context`
    repeat: int  # earlier calls in the same step
    request: Inputs = field(default_factory=dict)  # what the pipeline passed to `encode_prompt`
    memo: dict[Any, Any] = field(default_factory=dict)  # lasts for the pipeline call


@dataclass(frozen=True)
class Prepared:
    embeddings: Embeddings
    text: Text


class Report(Protocol):
    acted: bool  # some block ran our attention
    missed: bool  # some block did not


class Reached(Exception):
    """Stops the transformer at its first joint block."""


class Family:
    name: ClassVar[str]
    pipelines: ClassVar[tuple[str, ...]]
    blocks: ClassVar[tuple[str, ...]] = ("transformer_blocks", "single_transformer_blocks")
    attention: ClassVar[str] = "attn"  # within a block
    states: ClassVar[str] = "hidden_states"  # a block's argument for the image, or for the whole sequence
    text_first: ClassVar[bool] = True
    patch: ClassVar[int] = 2  # latent pixels along the side of a token
    folds: ClassVar[bool] = False  # its padding is attended and has no positions
    always_encodes: ClassVar[bool] = True  # its pipelines call their encoding method even when given embeddings

    def __init__(self, pipe: Any) -> None:
        self.pipe = pipe

    @property
    def transformer(self) -> Any:
        """The model itself, also when `torch.compile` has wrapped it."""
        return getattr(self.pipe.transformer, "_orig_mod", self.pipe.transformer)

    def joint_blocks(self) -> list[nn.Module]:
        return [block for name in self.blocks for block in getattr(self.transformer, name)]

    def attentions(self) -> list[Any]:
        return [getattr(block, self.attention) for block in self.joint_blocks()]

    def parts(self) -> list[Any]:
        """Touches all that guidance will need, and so raises AttributeError on a look-alike that lacks some."""
        return [attention.processor for attention in self.attentions()]

    def check(self, call: Call) -> None:
        """Refuse, at the start of a pipeline call, what this family cannot guide exactly."""

    # Encoding

    def encoder(self) -> tuple[Any, str]:
        """The object and method through which the pipeline encodes its prompt."""
        return self.pipe, "encode_prompt"

    def options(self, call: Call) -> Inputs:
        """How the prompt of this call was encoded."""
        return {name: call.request[name] for name in ENCODING_OPTIONS if call.request.get(name) is not None}

    def encode(self, text: str, options: Inputs) -> Embeddings:
        raise NotImplementedError

    def encode_unpadded(self, text: str, options: Inputs) -> Embeddings:
        """Cutting the padding off is enough, where the encoder itself does not look at it."""
        return self.encode(text, options)

    # One call of the transformer

    def prompt_embeds(self, inputs: Inputs) -> Tensor:
        return inputs["encoder_hidden_states"]

    def prompt_length(self, inputs: Inputs) -> int:
        return self.prompt_embeds(inputs).shape[1]

    def guided_rows(self, call: Call) -> list[bool]:
        """Which rows of the batch are conditional."""
        return [call.context != "uncond"] * len(self.prompt_embeds(call.inputs))

    def words(self, call: Call) -> Words | None:
        return None

    def varies_by_step(self) -> bool:
        """Whether the text reaches the joint blocks differently at each step."""
        return False

    def as_prompt(self, inputs: Inputs, negative: Embeddings) -> Inputs:
        """The transformer's arguments to change so that `negative` is its prompt, up to the first joint block."""
        raise NotImplementedError

    def prepare(self, call: Call, negative: Embeddings, exact: bool) -> Prepared:
        inputs = call.inputs | self.as_prompt(call.inputs, negative)
        block_inputs = self.first_block_inputs(call.forward, inputs)
        length = self.prompt_length(inputs)
        span = slice(length) if self.text_first else slice(-length, None)
        tokens = block_inputs[self.text_argument(block_inputs)][0, span]
        mask = negative.mask
        real = mask[0].to(tokens.device) if mask is not None and mask.shape[1] == length else None
        text = Text(tokens, self.positions(block_inputs, span), real)
        if self.folds and not exact and tokens.dtype in FOLDED_DTYPES:
            text = text.folded()
        return Prepared(negative, self.weigh(text, call.inputs))

    def weigh(self, text: Text, inputs: Inputs) -> Text:
        """Say how the padding counts, if not as any other token."""
        return text

    def first_block_inputs(self, forward: Callable[..., Any], inputs: Inputs) -> Inputs:
        seen: Inputs = {}

        def stop(block: nn.Module, args: Any, kwargs: Inputs) -> None:
            seen.update(by_name(parameter_names(type(block).forward), args, kwargs))
            raise Reached

        first = self.joint_blocks()[0]
        with first.register_forward_pre_hook(stop, with_kwargs=True, prepend=True), suppress(Reached):
            forward(**inputs)
        if not seen:
            raise OrthonegError(f"{type(self.transformer).__name__} never calls its blocks, so it cannot be guided")
        return seen

    @contextmanager
    def guiding(self, call: Call, negatives: list[list[Prepared]], rule: Rule, multiple: int) -> Iterator[Report]:
        """Guide one call. `negatives` has, for each concept, one entry a row; lengths round up to `multiple`."""
        tokens, shapes, tables = [], [], []
        for rows in negatives:
            texts = [row.text for row in rows]
            stacked, shape = batch(texts, multiple)
            tokens.append(stacked)
            shapes.append(shape)
            tables.append(self.batch_positions(texts, shape.length))
        positions = tuple(torch.cat(parts, -2) for parts in zip(*tables, strict=True))
        layout = Layout(self.text_first, self.prompt_length(call.inputs), shapes, self.words(call))
        stream = Stream(self, torch.cat(tokens, 1), positions, layout, rule)
        with stream.attached(), self.modulated(negatives, layout):
            yield stream

    @contextmanager
    def modulated(self, negatives: list[list[Prepared]], layout: Layout) -> Iterator[None]:
        """Give the negatives their own modulation, where that depends on the text."""
        yield

    # The arguments of a joint block

    def text_argument(self, block_inputs: Inputs) -> str:
        return self.states if block_inputs.get("encoder_hidden_states") is None else "encoder_hidden_states"

    def positions(self, block_inputs: Inputs, text: slice) -> tuple[Tensor, ...]:
        return tuple(table[text] for table in block_inputs["image_rotary_emb"])

    def batch_positions(self, texts: list[Text], length: int) -> list[Tensor]:
        """The batch shares one table. Every row's positions start alike, so the longest row's serve all."""
        longest = max(texts, key=lambda text: len(text.tokens))
        return [stack([table], length)[0] for table in longest.positions]

    def extend(self, block_inputs: Inputs, positions: tuple[Tensor, ...]) -> None:
        """Extend the block's other per-token arguments to the negatives. Masks stay as they are."""
        tables = zip(positions, block_inputs["image_rotary_emb"], strict=True)
        block_inputs["image_rotary_emb"] = tuple([torch.cat([ours, theirs]) for ours, theirs in tables])


def padded_like_prompt(options: Inputs, length: int) -> Inputs:
    """A prompt given as embeddings may be shorter than `max_sequence_length` says; the negative follows it."""
    return options | {"max_sequence_length": max(2, min(length, options.get("max_sequence_length", length)))}


def token_mask(pipe: Any, tokenizer: Any, texts: list[str], length: int) -> Tensor:
    """True on each text's own tokens, when it is padded to `length`."""
    if hasattr(pipe, "maybe_convert_prompt"):  # textual inversion can add tokens
        texts = pipe.maybe_convert_prompt(texts, tokenizer)
    tokens = tokenizer(texts, padding="max_length", max_length=length, truncation=True, return_tensors="pt")
    return tokens.attention_mask.bool()
