"""The paper's Algorithm 1, taken literally. It shares no code with orthoneg.

There are two whole branches, each a stock forward with an explicit softmax. The negative branch gets the very
arguments that the stock pipeline gives its transformer when the negative is the prompt, and at each joint attention
its image Q, K and V are replaced by the positive branch's. The branches take turns until they agree: each round
makes one more layer right.
"""

from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from unittest import mock

import torch

stock_attention = torch.nn.functional.scaled_dot_product_attention


def weights(q, k, mask=None):
    scores = q @ k.mT / q.shape[-1] ** 0.5
    if mask is not None:
        scores = scores.masked_fill(~mask, -1e30) if mask.dtype == torch.bool else scores + mask
    return scores.softmax(-1)


def orthogonal_part(z_negative, z_positive):
    along = (z_negative * z_positive).sum(-1, keepdim=True) / (z_positive * z_positive).sum(-1, keepdim=True)
    return z_negative - along * z_positive


def joint_attentions(model):
    names = ("transformer_blocks", "single_transformer_blocks", "layers")
    blocks = [block for name in names for block in getattr(model, name, [])]
    return [block.attn if hasattr(block, "attn") else block.attention for block in blocks]


def text_lengths(call):
    """Of each row, in the joint sequence."""
    if "cap_feats" in call:
        return [len(text) + -len(text) % 32 for text in call["cap_feats"]]
    return [call["encoder_hidden_states"].shape[1]] * len(call["encoder_hidden_states"])


def moved(x, model, distance):
    """Move rotated queries or keys along the first axis, where the image's position follows the text's length."""
    theta = {"ZImageTransformer2DModel": 256.0, "QwenImage21Transformer2DModel": 1e4}.get(type(model).__name__)
    if theta is None:
        return x
    features = (model.config.get("axes_dims") or model.config.axes_dims_rope)[0]
    angles = torch.zeros(x.shape[-1] // 2, dtype=torch.float64)
    angles[: features // 2] = distance / theta ** (torch.arange(0, features, 2) / features).double()
    pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)).contiguous())
    return torch.view_as_real(pairs * torch.polar(torch.ones_like(angles), angles)).flatten(-2)


def run_branch(model, forward, call, attention):
    """One stock forward, with `attention(layer, row, q, k, v, mask)` as the core of each joint attention."""
    waiting = []

    def core(query, key, value, attn_mask=None, **options):
        # Qwen-Image 2.1 first attends its text alone.
        if not waiting or key.shape[2] == max(text_lengths(call)):
            return stock_attention(query, key, value, attn_mask, **options)
        layer = waiting.pop()
        masks = [None] * len(query) if attn_mask is None else attn_mask.expand(len(query), -1, -1, -1)
        rows = zip(query.double(), key.double(), value.double(), masks, strict=True)
        return torch.stack([attention(layer, i, *row) for i, row in enumerate(rows)]).to(query.dtype)

    with ExitStack() as stack:
        for layer, module in enumerate(joint_attentions(model)):
            stack.enter_context(
                module.register_forward_pre_hook(lambda *_, i=layer: waiting.__setitem__(slice(9), [i]))
            )
        stack.enter_context(mock.patch("torch.nn.functional.scaled_dot_product_attention", core))
        return forward(**call)


@dataclass
class Branch:
    """One row of one joint attention in one branch: (heads, tokens, features), and where the image and text lie."""

    q: torch.Tensor
    k: torch.Tensor
    v: torch.Tensor
    mask: torch.Tensor | None
    image: slice
    text: slice
    counted: torch.Tensor | int = 1

    def __post_init__(self):
        self.a = weights(self.q, self.k, self.mask)
        self.z = self.a @ self.v

    def part(self, name):
        """Z_I2T and its kin, of equation 6."""
        queries, keys = ({"i": self.image, "t": self.text}[letter] for letter in name.split("2"))
        return self.a[:, queries, keys] @ self.v[:, keys]

    def z_i2t(self):
        return (self.a[:, self.image, self.text] * self.counted) @ self.v[:, self.text]


def equation_9(z, positive, negative, alpha):
    z[:, positive.image] -= alpha * orthogonal_part(negative.z_i2t(), positive.z_i2t())


class Step:
    """One guided call. `negatives` holds (call, α of each row, counted keys) for each concept."""

    def __init__(self, model, call, negatives, images_first, counted, rule=equation_9, share=True):
        self.model, self.call, self.negatives = model, call, negatives
        self.images_first, self.counted, self.rule, self.share = images_first, counted, rule, share
        self.branches = {}

    def spans(self, call, row, keys):
        """Of the image and of the text. Z-Image fills shorter rows up at the end."""
        text, image = text_lengths(call)[row], keys - max(text_lengths(call))
        if self.images_first:
            return slice(image), slice(image, image + text)
        return slice(-image, None), slice(text)

    def positive(self, layer, row, q, k, v, mask):
        own = Branch(q, k, v, mask, *self.spans(self.call, row, k.shape[1]), self.counted(row))
        self.branches["+", layer, row] = own
        z = own.z.clone()
        for concept, (_, alphas, _) in enumerate(self.negatives):
            if alphas[row] and (concept, layer, row) in self.branches:
                self.rule(z, own, self.branches[concept, layer, row], alphas[row])
        return z

    def negative(self, concept):
        call, _, counted = self.negatives[concept]

        def attention(layer, row, q, k, v, mask):
            image, text = self.spans(call, row, k.shape[1])
            if self.share:
                shared, distance = (
                    self.branches["+", layer, row],
                    text_lengths(call)[row] - text_lengths(self.call)[row],
                )
                q[:, image] = moved(shared.q[:, shared.image], self.model, distance)
                k[:, image] = moved(shared.k[:, shared.image], self.model, distance)
                v[:, image] = shared.v[:, shared.image]
            own = self.branches[concept, layer, row] = Branch(q, k, v, mask, image, text, counted(row))
            return own.z

        return attention

    def settle(self, forward):
        for _ in joint_attentions(self.model):
            run_branch(self.model, forward, self.call, self.positive)
            for concept, (call, _, _) in enumerate(self.negatives):
                latents = {} if self.share else {"hidden_states": self.call["hidden_states"]}
                run_branch(self.model, forward, call | latents, self.negative(concept))


@contextmanager
def intercepted(pipe, handler):
    """Call `handler(forward, arguments, step)` in place of the transformer."""
    forward = pipe.transformer.forward

    def call(*args, **kwargs):
        scheduler = pipe.scheduler
        step = (scheduler.step_index or scheduler.begin_index or 0) // scheduler.order
        return handler(forward, dict(zip(("x", "t", "cap_feats"), args, strict=False)) | kwargs, step)

    call.__wrapped__ = forward  # modular pipelines read the signature
    with mock.patch.object(pipe.transformer, "forward", call):
        yield


def counted_keys(pipe, texts, options):
    """For SD3, ones up to and including each encoder's end token; for other models, one."""
    if not hasattr(pipe, "tokenizer_3"):
        return lambda row: 1

    def flags(row):
        text = texts[row // options.get("num_images_per_prompt", 1) % len(texts)]
        clip = torch.arange(pipe.tokenizer.model_max_length) < len(pipe.tokenizer(text).input_ids)
        t5_tokens = len(pipe.tokenizer_3(text).input_ids) if pipe.text_encoder_3 else 0
        return torch.cat([clip, torch.arange(options["max_sequence_length"]) < t5_tokens])

    return flags


def literal(tiny, pipe, prompt, negatives, window=range(1000), twin=None, negative_options=None, form=None, **options):
    """What `tiny.draw(pipe, prompt, **options)` should give under guidance.

    `negatives` maps each text to its α, or to a list with one for each prompt. If the transformer has state,
    such as a step cache, `twin` is the same pipeline without, and does the rounds. `form` holds more
    arguments for each Step.
    """
    twin = twin or pipe
    options |= {"use_kv_cache": False} if "21" in tiny.pipeline else {}
    prompts = [prompt] if isinstance(prompt, str) or prompt is None else prompt
    repeats, cfg = options.get("num_images_per_prompt", 1), options.get("cfg")
    recorded = {text: [] for text in negatives}
    for text, calls in recorded.items():
        with intercepted(twin, lambda forward, call, step, calls=calls: calls.append(call) or forward(**call)):
            texts = text if len(prompts) == 1 else [text] * len(prompts)
            tiny.draw(twin, texts, **options if negative_options is None else negative_options)
        for call in calls:  # a ControlNet sees the prompt alone, and only Z-Image's adds to the text
            call.pop("controlnet_block_samples", None)
    steps = []

    def guide(forward, call, step):
        steps.append(step)
        unconditional = cfg and tiny.cfg_form == "calls" and len(steps) % 2 == 0
        if unconditional or step not in window:
            return forward(**call)
        concepts = []
        for text, alpha in negatives.items():
            alphas = [a for a in (alpha if isinstance(alpha, list) else [alpha] * len(prompts)) for _ in range(repeats)]
            spare = [0] * (len(text_lengths(call)) - len(alphas))
            alphas = spare + alphas if tiny.cfg_form == "last" else alphas + spare
            concepts.append(
                (recorded[text][len(steps) - 1], alphas, counted_keys(pipe, [text], tiny.options | options))
            )
        counted = counted_keys(pipe, prompts, tiny.options | options)
        guided = Step(twin.transformer, call, concepts, tiny.images_first, counted, **form or {})
        guided.settle(forward if twin is pipe else twin.transformer)
        return run_branch(pipe.transformer, forward, call, guided.positive)

    with intercepted(pipe, guide):
        return tiny.draw(pipe, prompt, **options)


def assert_matches(got, expected, plain=None):
    """Equal to 1e-5 of the largest value; given `plain`, the guidance must also matter far more than that."""
    size = expected.abs().max()
    assert (error := (got - expected).abs().max()) <= 1e-5 * size, error / size
    if plain is not None:
        assert (plain - expected).abs().max() > 1e-3 * size
