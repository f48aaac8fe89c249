"""Times the node beside the unpatched model, in turns: FLUX's width, 1024², bfloat16, random weights, on a CPU.

python tests/comfyui/speed.py [--fp8]
"""

import statistics
import sys
import time

import host
import torch
from small_models import build, text

ROUNDS = 5
WIDE = {"hidden_size": 3072, "num_heads": 24, "axes_dim": [16, 56, 56], "mlp_ratio": 4.0, "depth": 1}


@torch.inference_mode()
def main():
    nodes = host.start()
    stored = torch.float8_e4m3fn if "--fp8" in sys.argv else None
    model = build("Flux", torch.bfloat16, stored, context_in_dim=4096, vec_in_dim=768, **WIDE)
    positive, [(tokens, options)] = text(1, 256, 4096, 768), text(2, 35, 4096, 768)
    places = torch.arange(256)
    negative = [[tokens[:, torch.where(places < 3, places, 3 + places % 32)], options]]  # folds to 48 tokens
    (guided,) = nodes.NODE_CLASS_MAPPINGS["OrthogonalNegativeGuidance"]().patch(model, negative, 4, 0)

    def step(model):
        start, latent = time.perf_counter(), {"samples": torch.zeros(1, 16, 128, 128)}
        nodes.KSampler().sample(model, 0, 1, 1.0, "euler", "simple", positive, positive, latent)
        return time.perf_counter() - start

    step(guided)
    pairs = []
    for turn in range(ROUNDS):
        way = -1 if turn % 2 else 1
        pairs.append([step(one) for one in (model, guided)[::way]][::way])
    ratios = [with_node / plain for plain, with_node in pairs]
    plain = statistics.median(pair[0] for pair in pairs)
    print(
        f"plain {plain:.2f} s; guided ÷ plain {statistics.median(ratios):.3f} ({min(ratios):.3f} to {max(ratios):.3f})"
    )


if __name__ == "__main__":
    main()
