"""What a family file says about its models. The defaults describe the common case, so a file is short."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from ..errors import OrthonegError

if TYPE_CHECKING:
    from torch import Tensor

    from ..guidance.methods import Method

Inputs = dict[str, Any]  # a function's arguments, by name

Grid = tuple[int, ...]  # in tokens: any frames, then the height and the width

APACHE = "Apache-2.0"


class Encoded(NamedTuple):
    tokens: "Tensor"  # (1, length, features)
    pooled: "Tensor | None" = None
    real: "Tensor | list[list[bool]] | None" = None  # (1, length), false on padding
    needed: int = 0  # tokens that the whole text takes...
    limit: int = 0  # ...and that the encoder reads


class Configs(NamedTuple):
    """What a model's folder says about it."""

    name: str
    pipeline: dict[str, Any]
    transformer: dict[str, Any]
    scheduler: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Preset:
    """One published model, and its own sampling settings."""

    source: str  # a Hub id
    file: str | None = None  # there, if it has only the denoiser...
    base: str | None = None  # ...and this one has the rest
    variant: str | None = None  # of the weights' files, where there is a choice
    pipeline: str
    scheduler: tuple[str, Mapping[str, Any]] | None = None  # a class and its settings, in place of the folder's
    steps: int
    fixed_steps: bool = False  # its folder has the schedule, and its pipeline takes no other number
    guidance: float | None  # None: the model has no such setting
    guider_negative: bool = False  # its modular pipeline takes a negative prompt for CFG
    one_prompt: bool = False  # a call takes no batch
    needs_prompt: bool = False  # and no empty one
    text_length: int | None = 512
    img2img: str | None = None  # the pipeline that takes a picture
    image_use: Literal["start", "reference", "required reference"] = "start"
    size_as_area: bool = False  # its pipeline scales the size to `max_area`
    least_area: int | None = None  # its pipeline draws at this area or more, and scales the picture down
    multiple: int = 16  # of the width and the height
    side: int = 1024  # of its usual picture
    demo: bool = False  # the embedded model, which draws no other size
    gigabytes: int | None = None  # None: ask the Hub
    licence: str | None = None
    # How to tell it. A folder with none of a family's signs is taken for the first preset of its pipeline.
    sign: Callable[[Configs], object] = lambda configs: False
    file_kind: str | None = None  # diffusers' name for a single file with its shapes
    file_weights: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # more that such a file has
    file_names: tuple[str, ...] = ()  # under which it is published, beside `file` and its repository's

    @property
    def family(self) -> "Family":
        from . import family_of

        return family_of(self.pipeline)

    @property
    def method(self) -> str:
        return "anchored" if self.demo else self.family.method

    @property
    def takes_negative(self) -> bool:
        return self.guider_negative or self.family.diffusers.cfg_scale is not None

    def sampling(self, steps: int, guidance: float | None) -> Inputs:
        """Those of the settings that its pipeline's call takes. A modular one has its guidance in a component."""
        adapter = self.family.diffusers
        given = {
            "num_inference_steps": None if adapter.modular and self.fixed_steps else steps,
            adapter.guidance: None if adapter.modular else guidance,
            "max_sequence_length": self.text_length,
        }
        return {name: value for name, value in given.items() if value is not None}


@dataclass(frozen=True, kw_only=True)
class Shape:
    """The transformer at its real width, for timing with random weights."""

    model: str  # its class in diffusers
    blocks: dict[str, int]  # the real counts
    text: int  # the usual length
    inputs: Callable[[Any, Any], Inputs]  # from a `Sizes` and the transformer's configuration
    config: dict[str, Any] = field(default_factory=dict)  # where the class's defaults are not the model's
    clip_tokens: int = 0  # that come before the others
    zero_padding: bool = False
    token_side: int = 16  # in pixels
    size: tuple[int, int] = (1024, 1024)  # the usual one
    frames: int = 1  # latent ones


class CrossAttention(NamedTuple):
    """One in each block. A second is the audio's."""

    name: str
    text: str  # the block's argument
    layers: tuple[str, ...] = ()  # its own that take the text. None: the block changes the text on the way.


@dataclass(frozen=True, kw_only=True)
class DiffusersAdapter:
    pipelines: tuple[str, ...]
    refused: Mapping[str, str] = field(default_factory=dict)  # related pipelines, with the reason
    modular: bool = False
    models: tuple[str, ...] = ("transformer",)  # the components that denoise
    optional: tuple[str, ...] = ()  # those that encode text, but may be absent

    # Encoding
    encode: Callable[[Any, str, Inputs], Encoded]  # from a pipeline, a text, and how the prompt was encoded
    # The object that encodes the prompt, and its method. None if there is no choice in how it does that.
    encoder: Callable[[Any], tuple[Any, str]] | None = lambda pipe: (pipe, "encode_prompt")
    # `max_sequence_length` for a prompt of so many tokens, where a negative is padded as the prompt is
    sequence_length: Callable[[Any, int], int] | None = None
    encoder_sees_padding: bool = False
    drops_padding: bool = False  # its pipeline encodes padding on the right, and then cuts it off
    prompt_ends: Callable[[Any, Inputs, int], list[list[bool]]] | None = None  # goes with `Family.end_tokens`

    # CFG. The unconditional side is a call that the pipeline names so, a step's second call, a half of the batch, or
    # whatever the pipeline's guider says.
    cfg: Literal["named call", "second call", "first half", "second half", "guider"] = "named call"
    cfg_scale: str | None = "guidance_scale"  # the argument; None if the pipelines take no negative prompt
    cfg_off: float = 1  # its value without CFG
    guidance: str = "guidance_scale"  # the argument for `Preset.guidance`
    blank_negative: str | None = None  # the negative prompt without which the pipelines apply no CFG
    zeros_for_cfg: bool = False  # without a negative prompt, CFG takes zeros and not the empty text

    # The transformer's arguments
    text: str = "encoder_hidden_states"
    # What else to change for these tokens to be the prompt
    as_prompt: Callable[[Inputs, "Tensor"], Inputs] = lambda inputs, tokens: {}
    pictured: Callable[[Inputs], int] = lambda inputs: 0  # the prompt's first tokens, which describe references
    timestep: str | None = None  # if it is given the scheduler's as it is
    noise_level: Callable[[float], float] = float  # from the scheduler's timestep to one that falls from 1000
    prompt_mask: str | None = None  # the padding mask. It is added to the scores, unless it is boolean.
    # What else to change for this `Prompt` of the engine's. None: the prompt is never shortened.
    shorter: Callable[[Inputs, Any], Inputs] | None = None
    varies_by_step: Callable[[Any], bool] = lambda config: False  # the text, as it reaches the joint blocks
    check: Callable[[Any, Inputs], str | None] = lambda transformer, inputs: None  # a reason to refuse a call
    # For "cached" attention: (tokens, blocks, k or v, heads, features). It is given the transformer, a function to
    # run that on the negative with more arguments and (module, hook) pairs, the call's arguments, and the negative.
    keys_and_values: Callable[[Any, Callable[..., Any], Inputs, "Tensor"], "Tensor"] | None = None
    text_flags: Callable[[Inputs], "Tensor"] | None = None  # and which of the tokens before the picture are text

    # The blocks
    blocks: tuple[str, ...] = ("transformer_blocks",)
    attention: str = "attn"  # the joint one, within a block
    cross: tuple[CrossAttention, ...] = ()  # in its place
    states: str = "hidden_states"  # a block's argument for the image, or for the whole sequence
    text_first: bool = True
    # One pair of tables for the sequence, a table for the text alone, or one for each row, relative to the image
    rotary: Literal["sequence", "text", "rows"] | None = "sequence"
    positions: str = "image_rotary_emb"  # that argument
    # The arguments with a value for each token, as they are once so many of the negatives' have joined
    recount: Callable[[Inputs, int], Inputs] = lambda inputs, extra: {}
    text_norms: Mapping[str, str] = field(default_factory=dict)  # in each list of blocks, what a pooled vector drives
    grids: Callable[[Inputs], list[Grid]]  # of the picture and any references, in the order of their tokens
    leading_references: Callable[[Inputs], bool] = lambda inputs: False  # may be the first of a video's latent frames
    patch: int = 2  # latent pixels along the side of a token


@dataclass(frozen=True, kw_only=True)
class Blocks:
    """One list of blocks in a ComfyUI model, and the names of a block's arguments."""

    name: str
    text: str = "x"  # holds the prompt, and the image too unless that is apart
    image: str | None = None
    output: int | str | None = None  # where the text is among the outputs, if there are several
    positions: str = "pe"  # the rotary table
    positional: tuple[str, ...] = ()  # the arguments' order, where the signature does not give it
    # The arguments that count tokens, as they are once negatives of these lengths have joined
    recount: Callable[[Inputs, list[int]], Inputs] = lambda arguments, lengths: {}
    prompt_length: Callable[[Inputs], int | None] = lambda arguments: None  # where the model may have changed it


@dataclass(frozen=True, kw_only=True)
class ComfyUIAdapter:
    models: tuple[str, ...]  # the classes of its BaseModel
    config: str | None = None  # and of that one's configuration, where other models share the first
    networks: tuple[str, ...]  # and of its diffusion model. Many others subclass these, so they must be exact.
    blocks: tuple[Blocks, ...]
    cross: tuple[CrossAttention, ...] = ()
    earlier_calls: Callable[[Any], int] = lambda attention: 0  # of a cross-attention, before that for the text
    attention: str  # the name by which the blocks call ComfyUI's attention, with its module
    text_first: bool = True
    rotary_axis: int = 2  # of the tokens, in the table
    unbatched: bool = False  # a block's sequence is (tokens, width)
    pictured: Callable[[Inputs], int] = lambda conds: 0  # the prompt's first tokens, which describe references
    # How many of a video's latent frames may be references: before its own, and after
    reference_frames: Callable[[Inputs, Grid], tuple[int, int]] = lambda conds, grid: (0, 0)
    first_tokens: Callable[[Any, Inputs], bool] = lambda network, conds: False  # a reference's come before the video's
    patch: int = 2  # latent pixels along the side of a token
    # Each module that the pooled vector drives, with the one inside it that gives the shifts, scales and gates
    modulators: Callable[[Any], list[tuple[Any, Any]]] | None = None
    pooled_embedder: str = ""  # the module that embeds it
    masks: bool = False  # a CONDITIONING's attention mask marks padding that is not attended
    # What the text depends on as it reaches the joint blocks, beside itself
    varies_by_size: bool = False
    varies_by_step: Callable[[Any], bool] = lambda network: False
    references: tuple[str, ...] = ()  # these of the model's arguments. The references then lie before the picture.


@dataclass(frozen=True, kw_only=True)
class Family:
    name: str
    key: str  # for `orthoneg speed`
    method: str = "anchored"  # the default. The paper's rule is that where the paper has evidence on real weights.
    # "joint": the negative's tokens pass through the blocks. "cached": only its keys and values are handed to them.
    # "cross": the same, and the image attends the text apart from itself.
    attention: Literal["joint", "cached", "cross"] = "joint"
    unet: bool = False  # it has the picture at several sizes, and hands its blocks the text as it is
    picture_last: bool = False  # after any references and audio
    frames: Callable[[int], int] | None = None  # of a video: how many each latent frame holds, by its index
    # "folded": attended, with no positions. "kept": attended, with positions. "dropped": masked, or not there.
    padding: Literal["folded", "kept", "dropped"]
    in_threes: bool = False  # "kept" padding is long, and reaches the joint blocks as the encoder gave it
    multiple: int = 1  # the model itself pads each text, and the image, to this many tokens
    image_follows_text: bool = False  # in its rotary position
    end_tokens: bool = False  # equation 9 sums only the keys up to each encoder's end token
    float16: bool = False  # known not to overflow in it, text encoders included
    cfg_baseline: float = 3.5  # the scale of CFG as a baseline
    nag_baseline: Mapping[str, Any] = field(default_factory=dict)  # NAG's settings, where its authors give others
    presets: dict[str, Preset]
    shape: Shape
    diffusers: DiffusersAdapter
    comfyui: ComfyUIAdapter | None = None

    def padded(self, tokens: int) -> int:
        return tokens + -tokens % self.multiple

    def default_strength(self, method: "Method", steps: int) -> float:
        return method.cross_strength(steps) if self.attention == "cross" else method.default_strength(steps)

    def check_method(self, method: "Method") -> None:
        if self.attention == "cross" and (method.joint_only or method.guides_text):
            raise OrthonegError(f"this method needs joint attention, and {self.name} has cross-attention", "method")
        if self.attention == "cached" and method.guides_text:
            raise OrthonegError(f"{self.name} caches its text rows, so no method can guide them", "method")
