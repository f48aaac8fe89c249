"""Algorithm 1 taken literally, for ComfyUI: whole stock forwards that take turns, with an explicit softmax."""

from contextlib import ExitStack

import torch
from reference import AnchoredRule, Branch, equation_9_keeping, up_to

LISTS = ("double_blocks", "single_blocks", "joint_blocks", "transformer_blocks", "layers", "blocks")
THETAS = {"Lumina2": 256, "QwenImage21": 10000}  # their picture's position follows the text's length


def rotated(x, theta, distance):
    """Move rotated queries or keys along the first axis."""
    angles = torch.zeros(x.shape[-1] // 2, dtype=torch.float64)
    angles[:2] = distance / theta ** torch.tensor([0, 0.5], dtype=torch.float64) if theta else 0
    pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)).contiguous())
    return torch.view_as_real(pairs * torch.polar(torch.ones_like(angles), angles)).flatten(-2)


def text_flags(name, conds, keys):
    """Which keys of a joint attention are text."""
    length, references = conds.get("txt_states", conds.get("c_crossattn")).shape[1], conds.get("ref_latents", [])
    if name == "Lumina2":  # each reference has a caption, and all are padded
        length += -length % 32 + 32 * len(references)
    flags = [True] * length
    if name == "QwenImage21":
        for slot, latents in reversed([*zip(conds.get("image_slots", []), references, strict=True)]):
            flags[slot:slot] = [False] * latents[0, 0].numel()
    flags = torch.tensor(flags + [False] * (keys - len(flags)))
    return flags.flip(0) if name == "Flux3" else flags


def literal(model, negatives, guided=lambda sigma: True, counted=(1, 1), positive=0, blank=None, keep=(), mask=1):
    """A patched clone of `model`, for one run. `negatives` holds (CONDITIONING, α). With a `blank`, it is anchored.

    `counted` is SD3's keys for each branch. `mask` has a weight for each image token, or gives them by call and row.
    """
    name, network = type(model.model).__name__, model.model.diffusion_model
    blocks = [block for name in LISTS for block in getattr(network, name, ())]
    anchors, rule = [*[blank] * bool(blank), *keep], AnchoredRule() if blank else equation_9_keeping

    def branch(apply, x, sigma, conds, attention, layers):
        waiting = []

        def override(backend, q, k, v, heads, mask=None, **options):
            skip = options.get("skip_reshape")
            if not waiting or (name == "QwenImage21" and (mask is not None or q.shape[1] != x[0, 0].numel())):
                return backend(q, k, v, heads, mask=mask, **options)
            q, k, v = ((t if skip else t.reshape(*t.shape[:2], heads, -1).transpose(1, 2)).double() for t in (q, k, v))
            layer, queries, text = waiting.pop(), q.shape[2], text_flags(name, conds, k.shape[2])
            if name == "QwenImage21":
                spans = slice(-queries, None), text.nonzero()[:, 0]
            else:
                length = int(text.sum())
                spans = (
                    (slice(-length), slice(-length, None)) if name == "Flux3" else (slice(length, None), slice(length))
                )
            masks = [None] * len(q) if mask is None else mask.expand(len(q), *mask.shape[1:])
            outputs = [
                attention((layer, i), ~text, *row, *spans) for i, row in enumerate(zip(q, k, v, masks, strict=True))
            ]
            return torch.stack(outputs).transpose(1, 2).flatten(2).float()

        options = {"optimized_attention_override": override, "qwen_image21_cache": {"device": "off"}}
        with ExitStack() as stack:
            for layer, block in enumerate(blocks[:layers]):
                stack.enter_context(block.register_forward_pre_hook(lambda *_, layer=layer: waiting.append(layer)))
            if layers <= len(blocks):
                stack.enter_context(up_to(blocks[layers - 1]))
            return apply(x, sigma, **conds | {"transformer_options": conds["transformer_options"] | options})

    def wrapper(apply, call):
        x, sigma, conds, kinds = call["input"], call["timestep"], call["c"], call["cond_or_uncond"]
        flags, seen = [kind == positive for kind in kinds for _ in range(len(x) // len(kinds))], {}
        if not guided(float(sigma[0])) or not any(flags):
            return apply(x, sigma, **conds)

        def plus(place, image_keys, *arguments):
            own = seen["+", place] = Branch(*arguments, counted[0])
            own.image_keys, z, (layer, row) = image_keys, own.z.clone(), place
            if flags[row] and (0, place) in seen:
                others = [seen[index, place] for index in range(len(negatives) + len(anchors))]
                weight = torch.as_tensor(mask(call, row) if callable(mask) else mask).reshape(-1, 1)
                concepts = {index: (others[index], alpha * weight) for index, (_, alpha) in enumerate(negatives)}
                rule(z, own, concepts, others[len(negatives) :], (layer, sum(flags[:row])))
            return z

        def minus(index):
            def attention(place, image_keys, q, k, v, mask, image, text):
                shared, theta = seen["+", place], THETAS.get(name)
                distance = int((~image_keys).sum() - (~shared.image_keys).sum())
                q[:, image] = rotated(shared.q[:, shared.image], theta, distance)
                k[:, image_keys] = rotated(shared.k[:, shared.image_keys], theta, distance)
                v[:, image_keys] = shared.v[:, shared.image_keys]
                seen[index, place] = Branch(q, k, v, mask, image, text, counted[1])
                return seen[index, place].z

            return attention

        for layers in range(1, len(blocks) + 2):  # each round makes one more layer right; the later ones do not matter
            final = layers > len(blocks)
            if blank:
                rule.final = final
            output = branch(apply, x, sigma, conds, plus, layers)
            for index, [(tokens, options)] in enumerate([] if final else [text for text, _ in negatives] + anchors):
                own = model.model.extra_conds(cross_attn=tokens, noise=x, device=x.device, **options)
                own = {key: cond.process_cond(len(x)).cond for key, cond in own.items() if key != "guidance"}
                kept = {key: value for key, value in conds.items() if key != "attention_mask"}
                branch(apply, x, sigma, kept | own, minus(index), layers)
        return output

    patched = model.clone()
    patched.set_model_unet_function_wrapper(wrapper)
    return patched
