"""Algorithm 1 taken literally, for ComfyUI: two whole stock forwards that take turns, with an explicit softmax."""

import torch
from reference import Branch, equation_9


def rotated(x, distance):
    """Z-Image's picture lies after its text. Move rotated queries or keys by `distance` along that axis."""
    angles = torch.zeros(x.shape[-1] // 2, dtype=torch.float64)
    angles[:2] = distance / 256 ** torch.tensor([0, 0.5], dtype=torch.float64)
    pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)).contiguous())
    return torch.view_as_real(pairs * torch.polar(torch.ones_like(angles), angles)).flatten(-2)


def literal(model, negatives, guided=lambda sigma: True, counted=(1, 1), positive=0):
    """A patched clone of `model`. `negatives` holds (CONDITIONING, α); `counted` is SD3's keys for each branch."""
    is_z = type(model.model).__name__ == "Lumina2"

    def branch(apply, x, sigma, conds, attention):
        length, layers = conds["c_crossattn"].shape[1], []
        length += -length % 32 if is_z else 0

        def override(backend, q, k, v, heads, mask=None, **options):
            skip = options.get("skip_reshape")
            # Z-Image first runs its two refiners; SD3.5 Medium also attends the image alone.
            if (is_z and len(layers) < 2 and not layers.append(None)) or (not skip and q.shape[1] < length):
                return backend(q, k, v, heads, mask=mask, **options)
            layers.append(None)
            q, k, v = (
                t.double() if skip else t.reshape(*t.shape[:2], heads, -1).transpose(1, 2).double() for t in (q, k, v)
            )
            masks = [None] * len(q) if mask is None else mask.expand(len(q), *mask.shape[1:])
            spans = slice(length, None), slice(length)
            rows = [attention((len(layers), i), *row, *spans) for i, row in enumerate(zip(q, k, v, masks, strict=True))]
            return torch.stack(rows).transpose(1, 2).flatten(2).float()

        options = conds["transformer_options"] | {"optimized_attention_override": override}
        return apply(x, sigma, **conds | {"transformer_options": options})

    def wrapper(apply, call):
        x, sigma, conds, kinds = call["input"], call["timestep"], call["c"], call["cond_or_uncond"]
        if not guided(float(sigma[0])):
            return apply(x, sigma, **conds)
        rows, seen = [kind == positive for kind in kinds for _ in range(len(x) // len(kinds))], {}

        def plus(place, *arguments):
            own = seen["+", place] = Branch(*arguments, counted[0])
            z = own.z.clone()
            for index, (_, alpha) in enumerate(negatives):
                if rows[place[1]] and (index, place) in seen:
                    equation_9(z, own, seen[index, place], alpha)
            return z

        def minus(index):
            def attention(place, q, k, v, mask, image, text):
                shared = seen["+", place]
                distance = (text.stop - shared.text.stop) * is_z
                q[:, image], k[:, image] = (rotated(t[:, shared.image], distance) for t in (shared.q, shared.k))
                v[:, image] = shared.v[:, shared.image]
                seen[index, place] = Branch(q, k, v, mask, image, text, counted[1])
                return seen[index, place].z

            return attention

        for _ in range(4):  # each round makes one more layer right
            branch(apply, x, sigma, conds, plus)
            for index, ([(tokens, options)], _) in enumerate(negatives):
                own = model.model.extra_conds(cross_attn=tokens, noise=x, device=x.device, **options)
                own = {name: cond.process_cond(len(x)).cond for name, cond in own.items() if name != "guidance"}
                kept = {name: value for name, value in conds.items() if name != "attention_mask"}
                branch(apply, x, sigma, kept | own, minus(index))
        return branch(apply, x, sigma, conds, plus)

    patched = model.clone()
    patched.set_model_unet_function_wrapper(wrapper)
    return patched
