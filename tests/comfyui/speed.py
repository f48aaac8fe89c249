"""Times the node beside the unpatched model, in turns: FLUX's width, bfloat16, random weights, flan-t5-base's texts.

python tests/comfyui/speed.py [--fp8]

A GPU runs all of the blocks for 20 steps; a CPU runs 3 of them for one.
"""

import argparse
import statistics
import time
from functools import partial
from importlib import import_module

import host
import torch
from small_models import build, text

WIDE = {"hidden_size": 3072, "num_heads": 24, "axes_dim": [16, 56, 56], "mlp_ratio": 4.0}
GPU = torch.cuda.is_available()
DEPTH = {"depth": 19 if GPU else 1, "depth_single_blocks": 38 if GPU else 2}
BLOCKS = sum(DEPTH.values())
PROMPT = "A bright bathroom in an old house, with a tiled floor, a round mirror and a small window on the garden"


@torch.no_grad()
def main(fp8, side, steps, batch, rounds, negative):
    nodes = host.start(cpu=not GPU)
    node = nodes.NODE_CLASS_MAPPINGS["OrthogonalNegativeGuidance"]
    package = node.__module__.removesuffix(".hosts.comfyui.node")
    counting, texts = (import_module(f"{package}.bench.speed.{name}") for name in ("counting", "texts"))
    stored, encoder = torch.float8_e4m3fn if fp8 else None, texts.RealEncoder("google/flan-t5-base", torch.float32)
    model = build("Flux", torch.bfloat16, stored, context_in_dim=4096, vec_in_dim=768, **WIDE, **DEPTH)
    positive, negative = ([[encoder(x, 256, 4096)[0][None], text(len(x), 1, 1, 768)[0][1]]] for x in (PROMPT, negative))
    (guided,) = node().patch(model, negative, 4, start_percent=0)

    def sample(model, steps=steps):
        start, latent = time.perf_counter(), {"samples": torch.zeros(batch, 16, side // 8, side // 8)}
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
    print(f"on CUDA, for each block: {added.operations / BLOCKS:+.1f} operations, {added.bytes / BLOCKS / 1e9:+.2f} GB")
    print(f"weights ÷ plain {1 + added.weights / stock.weights:.2f}; {added.waits:+} waits a step")
    pairs = []
    for turn in range(rounds):
        way = -1 if turn % 2 else 1
        pairs.append([sample(one) for one in (model, guided)[::way]][::way])
    ratios = [with_node / plain for plain, with_node in pairs]
    plain, ratio = statistics.median(pair[0] for pair in pairs), statistics.median(ratios)
    print(f"plain {plain:.2f} s; guided ÷ plain {ratio:.3f} ({min(ratios):.3f} to {max(ratios):.3f})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fp8", action="store_true")
    parser.add_argument("--negative", default="bathtub")
    for name, default in {"side": 1024, "steps": 20 if GPU else 1, "batch": 1, "rounds": 5}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    main(**vars(parser.parse_args()))
