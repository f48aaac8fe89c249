"""The paper's Algorithm 1, taken literally. It shares no code with orthoneg.

There are two whole branches, each a stock forward with an explicit softmax. The negative branch gets the very
arguments that the stock pipeline gives its transformer when the negative is the prompt, and at each joint attention
its image Q, K and V are replaced by the positive branch's. The branches take turns until they agree: each round
makes one more layer right, and ends there.
"""

import re
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from unittest import mock

import torch

STRONG = 100  # a strength for the anchored rule, whose gates random weights often leave at their floor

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


def image_flags(call):
    """Qwen-Image 2.1's sequence. Each of its text encoder's tokens of image becomes four."""
    return torch.tensor([flag for flag in call["img_mask"][0].tolist() for _ in range(4 if flag else 1)])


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
        # Qwen-Image 2.1 first attends its text and its references alone.
        if not waiting or ("img_mask" in call and key.shape[2] < len(image_flags(call))):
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


class FarEnough(Exception):
    pass


@contextmanager
def up_to(module):
    """Ends a forward after `module`."""

    def stop(*_):
        raise FarEnough

    with module.register_forward_hook(stop), suppress(FarEnough):
        yield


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


def off_span(vector, others):
    """Less its least-squares fit by `others`, for each token and head."""
    basis = torch.stack(others, -1)
    return vector - (basis @ torch.linalg.pinv(basis, rtol=1e-6) @ vector[..., None])[..., 0]


def equation_9_keeping(z, positive, concepts, keep, place):
    for negative, alpha in concepts.values():
        z[:, positive.image] -= alpha * off_span(negative.z_i2t(), [x.z_i2t() for x in (positive, *keep)])


class AnchoredRule:
    """As docs/method.md gives it, for one call of a pipeline."""

    def __init__(self, cross=False):
        self.measured, self.trial, self.final, self.cross = {}, {}, False, cross

    def gate(self, concept, place, push, wanted, concepts):
        """Each layer is measured once, in the first pass that is no mere round of settling."""
        layer, picture = place
        measured, trial = (x.setdefault((concept, picture), {}) for x in (self.measured, self.trial))
        pairs = list(({index: x for index, x in trial.items() if index < layer} | measured).values())
        trial[layer] = push, wanted
        if self.final:
            measured.setdefault(layer, (push, wanted))
        floor = 0.05 / concepts if concepts <= 4 else 0
        if not pairs:
            return floor
        n, p = (torch.cat([x.flatten(0, 1) for x in pushes]) for pushes in zip(*pairs, strict=True))
        products = (n.norm(dim=-1) * p.norm(dim=-1)).sum()
        agreement, overlap = (n * p).sum() / products, products / (n.norm() * p.norm())
        return max(floor, min(1, (agreement - 0.35) / 0.2), 0.17 * min(1, (0.34 - overlap) / 0.14))

    def __call__(self, z, positive, concepts, anchors, place):
        blank, weights = anchors[0].part("i2t"), {}
        wanted = positive.part("i2t") - blank
        for concept, (negative, _) in concepts.items():
            push = negative.part("i2t") - blank
            reach = (push.norm(dim=(0, 2)) / wanted.norm(dim=(0, 2))).clamp_max(1.3) ** 1.5
            weights[concept] = self.gate(concept, place, push, wanted, len(concepts)) * reach[:, None]
        every = torch.stack(list(weights.values()))
        lead = (every.amax(0) / every.sum(0)).nan_to_num()
        room = lead**1.5 if self.cross else (1.5 * lead).clamp_max(1)
        for concept, (negative, alpha) in concepts.items():
            d = off_span(negative.part("i2t"), [x.part("i2t") for x in (positive, *anchors)])
            z[:, positive.image] -= alpha * room * weights[concept] * d


class Step:
    """One guided call. `negatives` holds (call, α of each row, counted keys) for each concept, then for each anchor.

    `rule` subtracts one concept; or else `joint` subtracts them all. `mask` has a weight for each image token.
    """

    def __init__(
        self, model, call, negatives, images_first, counted, rule=equation_9, share=True, joint=None, mask=None
    ):
        self.model, self.call, self.negatives, self.joint, self.mask = model, call, negatives, joint, mask
        self.images_first, self.counted, self.rule, self.share = images_first, counted, rule, share
        self.branches = {}

    def spans(self, call, row, keys):
        """Of the image and of the text. Z-Image fills shorter rows up at the end."""
        if "img_mask" in call:
            _, height, width = call["img_shapes"][0][-1]
            return slice(-height * width, None), (~image_flags(call)).nonzero()[:, 0]
        text, image = text_lengths(call)[row], keys - max(text_lengths(call))
        if self.images_first:
            return slice(image), slice(image, image + text)
        return slice(-image, None), slice(text)

    def positive(self, layer, row, q, k, v, mask):
        own = Branch(q, k, v, mask, *self.spans(self.call, row, k.shape[1]), self.counted(row))
        self.branches["+", layer, row] = own
        z = own.z.clone()
        concepts, anchors = {}, []
        for index, (_, alphas, _) in enumerate(self.negatives):
            if (branch := self.branches.get((index, layer, row))) and alphas is None:
                anchors.append(branch)
            elif branch and alphas[row]:
                concepts[index] = branch, alphas[row] * (1 if self.mask is None else self.mask[:, None])
        if self.joint and concepts:
            picture = sum(any(alphas and alphas[i] for _, alphas, _ in self.negatives) for i in range(row))
            self.joint(z, own, concepts, anchors, (layer, picture))
        for branch, alpha in () if self.joint else concepts.values():
            self.rule(z, own, branch, alpha)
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
                own, theirs = map(image_flags, (call, self.call)) if "img_mask" in call else (image, shared.image)
                k[:, own] = moved(shared.k[:, theirs], self.model, distance)
                v[:, own] = shared.v[:, theirs]
            own = self.branches[concept, layer, row] = Branch(q, k, v, mask, image, text, counted(row))
            return own.z

        return attention

    def settle(self, forward):
        for last in joint_attentions(self.model):
            with up_to(last):
                run_branch(self.model, forward, self.call, self.positive)
            for concept, (call, _, _) in enumerate(self.negatives):
                latents = {} if self.share else {"hidden_states": self.call["hidden_states"]}
                with up_to(last):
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


def in_the_paper(tiny):
    return tiny.pipeline.startswith("StableDiffusion3") or bool(re.match(r"Flux\D", tiny.pipeline))


def apart(negatives, prompts):
    """Each item of a list, with its α for each prompt."""
    concepts = {}
    for text, alpha in negatives.items():
        for item in map(str.strip, re.split("[,;，；、\n]", text)):
            alphas = alpha if isinstance(alpha, list) else [alpha] * prompts
            concepts[item] = list(map(max, alphas, concepts.get(item, alphas)))
    return {item: alphas for item, alphas in concepts.items() if item}


def literal(
    tiny, pipe, prompt, negatives, window=range(1000), twin=None, negative_options=None, form=None, method=None,
    keep=(), mask=None, **options,
):  # fmt: skip
    """What `tiny.draw(pipe, prompt, **options)` should give under guidance.

    `negatives` maps each text to its α, or to a list with one for each prompt. If the transformer has state,
    such as a step cache, `twin` is the same pipeline without, and does the rounds. `form` holds more
    arguments for each Step. With neither that nor a `method`, the rule is the family's default.
    """
    twin = twin or pipe
    options |= {"use_kv_cache": False} if "21" in tiny.pipeline else {}
    prompts = [prompt] if isinstance(prompt, str) or prompt is None else prompt
    repeats, cfg = options.get("num_images_per_prompt", 1), options.get("cfg")
    anchored = method == "anchored" or not (method or form or in_the_paper(tiny))
    negatives, anchors = apart(negatives, len(prompts)) if anchored else negatives, [""] * anchored + list(keep)
    rule = AnchoredRule()
    form = (form or {}) | {"mask": mask, "joint": rule if anchored else equation_9_keeping if keep else None}
    recorded = {text: [] for text in [*negatives, *anchors]}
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
        for text in anchors:
            concepts.append((recorded[text][len(steps) - 1], None, counted_keys(pipe, [text], tiny.options | options)))
        counted = counted_keys(pipe, prompts, tiny.options | options)
        guided = Step(twin.transformer, call, concepts, tiny.images_first, counted, **form)
        rule.final = False
        guided.settle(forward if twin is pipe else twin.transformer)
        rule.final = True
        return run_branch(pipe.transformer, forward, call, guided.positive)

    with intercepted(pipe, guide):
        return tiny.draw(pipe, prompt, **options)


def assert_matches(got, expected, plain=None):
    """Equal to 1e-5 of the largest value; given `plain`, the guidance must also matter far more than that."""
    size = expected.abs().max()
    assert (error := (got - expected).abs().max()) <= 1e-5 * size, error / size
    if plain is not None:
        assert (plain - expected).abs().max() > 1e-3 * size
