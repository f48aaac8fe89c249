"""Times a node beside the unpatched model, in turns, at a model's real width with random weights.

python tests/comfyui/speed.py [--model wan] [--dtype float32] [--fp8]

flux: the paper's rule, with flan-t5-base's texts. wan: the text node on Wan 1.3B, with 8,192 tokens.
A GPU runs all of the blocks for 20 steps; a CPU runs 2 or 3 of them for one.
"""

import argparse
import statistics
import time
from functools import partial
from importlib import import_module
from types import SimpleNamespace

import host
import torch
from small_models import build, text
from video_models import WAN

GPU = torch.cuda.is_available()
PROMPT = "A bright bathroom in an old house, with a tiled floor, a round mirror and a small window on the garden"


def flux(nodes, texts, dtypes, options):
    wide = {"hidden_size": 3072, "num_heads": 24, "axes_dim": [16, 56, 56], "mlp_ratio": 4.0}
    depth = {"depth": 19 if GPU else 1, "depth_single_blocks": 38 if GPU else 2}
    model = build("Flux", *dtypes, context_in_dim=4096, vec_in_dim=768, **wide, **depth)
    encoder, side = texts.RealEncoder("google/flan-t5-base", torch.float32), (options.side or 1024) // 8

    def encode(words):
        return [[encoder(words, 256, 4096)[0][None], text(len(words), 1, 1, 768)[0][1]]]

    (guided,) = nodes["OrthogonalNegativeGuidance"]().patch(model, encode(options.negative), 4, start_percent=0)
    return model, guided, encode, (16, side, side), sum(depth.values())


def wan(nodes, texts, dtypes, options):
    wide = {"dim": 1536, "num_heads": 12, "ffn_dim": 8960, "freq_dim": 256, "text_dim": 4096}
    blocks, side = 30 if GPU else 2, (options.side or 512) // 8
    model = build("WAN21_T2V", *dtypes, base=WAN, num_layers=blocks, **wide)

    def encode(words):
        tokens, real = texts.random_tokens(words, 512, 4096)
        return [[(tokens * real[:, None])[None], {}]]

    clip = SimpleNamespace(tokenize=lambda words: {"umt5xxl": [words.split()]})
    clip.encode_from_tokens_scheduled = lambda tokens: encode(" ".join(tokens["umt5xxl"][0]))
    guided, _ = nodes["OrthonegNegativePrompt"]().patch(model, clip, options.negative)
    return model, guided, encode, (16, options.frames, side, side), blocks


@torch.no_grad()
def main(options, rivals=lambda model, negative: {}):
    """`rivals` gives more patched models to time, by name."""
    nodes = host.start(cpu=not GPU)
    package = nodes.NODE_CLASS_MAPPINGS["OrthogonalNegativeGuidance"].__module__.removesuffix(".hosts.comfyui.node")
    counting, texts = (import_module(f"{package}.bench.speed.{name}") for name in ("counting", "texts"))
    dtypes = getattr(torch, options.dtype), torch.float8_e4m3fn if options.fp8 else None
    model, guided, encode, shape, blocks = MODELS[options.model](nodes.NODE_CLASS_MAPPINGS, texts, dtypes, options)
    positive = encode(PROMPT)

    def sample(model, steps=options.steps):
        start, latent = time.perf_counter(), {"samples": torch.zeros(options.batch, *shape)}
        nodes.KSampler().sample(model, 0, steps, 1.0, "euler", "simple", positive, positive, latent)
        return time.perf_counter() - start

    def counted(model):
        def wrapper(apply, call):
            step = partial(apply, call["input"], call["timestep"], **call["c"])
            output = step()  # prepares the texts, which fake tensors cannot
            counts.append(counting.count(step, model.model))
            return output

        counts, model = [], model.clone()
        model.set_model_unet_function_wrapper(wrapper)
        sample(model, 1)
        return counts[0]

    stock = counted(model)
    added = counted(guided) - stock
    print(f"on CUDA, for each block: {added.operations / blocks:+.1f} operations, {added.bytes / blocks / 1e9:+.2f} GB")
    print(f"weights ÷ plain {1 + added.weights / stock.weights:.2f}; {added.waits:+} waits a step")
    models = {"plain": model, "guided": guided} | rivals(model, encode(options.negative))
    times = {name: [] for name in models}
    for turn in range(options.rounds):
        for name in list(models)[:: -1 if turn % 2 else 1]:
            times[name].append(sample(models[name]))
    plain = times.pop("plain")
    print(f"plain {statistics.median(plain):.2f} s")
    for name, own in times.items():
        ratios = [one / other for one, other in zip(own, plain, strict=True)]
        print(f"{name} ÷ plain {statistics.median(ratios):.3f} ({min(ratios):.3f} to {max(ratios):.3f})")


MODELS = {"flux": flux, "wan": wan}
PARSER = argparse.ArgumentParser(description=__doc__)
PARSER.add_argument("--model", choices=MODELS, default="flux")
PARSER.add_argument("--dtype", choices=["bfloat16", "float16", "float32"], default="bfloat16")
PARSER.add_argument("--fp8", action="store_true")
PARSER.add_argument("--negative", default="bathtub")
PARSER.add_argument("--side", type=int, help="1024 for flux, 512 for wan")
PARSER.add_argument("--frames", type=int, default=8, help="latent ones, for wan")
for name, default in {"steps": 20 if GPU else 1, "batch": 1, "rounds": 5}.items():
    PARSER.add_argument(f"--{name}", type=int, default=default)

if __name__ == "__main__":
    main(PARSER.parse_args())
