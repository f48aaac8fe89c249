"""Runs the main job at full size: FLUX.2 klein 4B, with its published configuration and random weights.

    .venv/bin/python scripts/full_size.py FOLDER [--free GB] [options for orthoneg, such as --offload group]

It needs the set-up of `make test`, 20 GB of disk in FOLDER, and 20 GB of memory. The status is 1 if a limit is missed.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

TRANSFORMER = {
    "num_layers": 5, "num_single_layers": 20, "num_attention_heads": 24, "joint_attention_dim": 7680,
    "guidance_embeds": False,
}  # fmt: skip
QWEN3_4B = {
    "hidden_size": 2560, "intermediate_size": 9728, "num_hidden_layers": 36, "num_attention_heads": 32,
    "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 40960, "rope_theta": 1e6,
    "tie_word_embeddings": True,
}  # fmt: skip
FP8_FILE = "flux-2-klein-4b-fp8.safetensors"
SIZE = ("--size", "512x512")
MOST_MEMORY = 1.25, 3e9  # times the weights, plus bytes
MOST_FOR_GUIDANCE = 1.05


def build(folder: Path) -> None:
    import diffusers
    import layouts
    import torch
    import transformers
    from accelerate import init_empty_weights
    from test_processors import qwen

    from orthoneg.bench.speed.shapes import fill_randomly

    torch.manual_seed(0)
    with init_empty_weights(include_buffers=False):
        transformer = diffusers.Flux2Transformer2DModel(**TRANSFORMER)
        encoder = transformers.Qwen3ForCausalLM(transformers.Qwen3Config(**QWEN3_4B))
    like = torch.zeros(0, dtype=torch.bfloat16)
    weights = layouts.original(fill_randomly(transformer, like))
    blocks = {name: weight for name, weight in weights.items() if "_blocks." in name}
    layouts.save(weights | layouts.marked_fp8(blocks), folder / FP8_FILE)
    del weights, blocks
    fill_randomly(encoder, like).tie_weights()
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(shift=3.0, use_dynamic_shifting=True)
    vae = diffusers.AutoencoderKLFlux2().to(like.dtype)
    pipe = diffusers.Flux2KleinPipeline(scheduler, vae, encoder, qwen(), transformer, is_distilled=True)
    pipe.save_pretrained(folder / "klein")


@dataclass(frozen=True)
class Run:
    out: str
    loaded: float  # seconds, from the start of the process
    seconds: float
    peak: float  # resident bytes, with the mapped files


def orthoneg(*arguments: object) -> Run:
    command, start, loaded = [Path(sys.executable).with_name("orthoneg"), *map(str, arguments)], time.monotonic(), 0.0
    with tempfile.TemporaryFile("w+") as out:
        process = subprocess.Popen(command, stdout=out, stderr=subprocess.PIPE, text=True)
        said = []
        for line in process.stderr:
            said.append(line)
            loaded = time.monotonic() - start if line.startswith("Running on") else loaded
        _, status, usage = os.wait4(process.pid, 0)
        out.seek(0)
        if status or any("slower form" in line for line in said):
            sys.exit(f"orthoneg {arguments[0]} failed, or left the fused kernels:\n{out.read()}{''.join(said[-20:])}")
        return Run(out.read(), loaded, time.monotonic() - start, usage.ru_maxrss * 1024)


def measure(name: str, files: list[Path], model: list[object], pictures: Path) -> bool:
    draw = ("generate", "A bathroom", *SIZE, *model, "--seed", 0, "--force", "--output")
    plain = orthoneg(*draw, pictures / f"{name}-plain.png")
    both = orthoneg(*draw, pictures / f"{name}-compare.png", "--negative", "bathtub", "--compare")
    weights = sum(file.stat().st_size for file in files)
    limit, growth = MOST_MEMORY[0] * weights + MOST_MEMORY[1], both.peak / plain.peak
    print(f"\n{name}: {weights / 1e9:.1f} GB of weights, loaded in {both.loaded:.1f} s")
    print(f"plain {plain.seconds:.0f} s; --compare {both.seconds:.0f} s")
    print(f"peak {both.peak / 1e9:.2f} GB (limit {limit / 1e9:.1f}), {growth:.3f} of the plain {plain.peak / 1e9:.2f}")
    speed = json.loads(orthoneg("speed", *SIZE, *model, "--form", "default", "--rounds", 3, "--json").out)
    stock, guided = speed["timings"]
    print(
        f"step {stock['seconds']:.1f} s; guided",
        "{ratio:.2f} ({lowest:.2f} to {highest:.2f}), FLOPs {flops:.2f}".format(**guided),
    )
    check = orthoneg("check", *model)
    print(f"{check.out}check took {check.seconds:.0f} s", flush=True)
    return both.peak <= limit and growth <= MOST_FOR_GUIDANCE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--free", type=float, metavar="GB", help="fill the GPU until only this much is left")
    options, more = parser.parse_known_args()
    folder, file = options.folder / "klein", options.folder / FP8_FILE
    if not (folder / "model_index.json").is_file():
        options.folder.mkdir(parents=True, exist_ok=True)
        with multiprocessing.Pool(1) as pool:  # which gives its memory back
            pool.apply(build, [options.folder])
    if options.free:
        import torch

        options.ballast = torch.empty(
            int(torch.cuda.mem_get_info()[0] - options.free * 1e9), dtype=torch.uint8, device=0
        )
    files = list(folder.glob("*/*.safetensors"))
    rest = [other for other in files if other.parent.name != "transformer"]
    results = [
        measure("bfloat16", files, ["--model", folder, *more], options.folder),
        measure("fp8", [file, *rest], ["--model", folder, "--transformer", file, *more], options.folder),
    ]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
