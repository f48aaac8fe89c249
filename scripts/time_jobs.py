"""Times whole pictures with and without a negative, through Python and the command: python -m scripts.time_jobs

The transformers have their real width, 3 blocks and random weights. The text encoders are small trained ones.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from functools import partial

import click
import diffusers as d
import numpy as np
import torch
import transformers as t
from accelerate import init_empty_weights

import orthoneg
from orthoneg.bench.speed.shapes import PROMPT, fill_randomly
from orthoneg.hosts.diffusers.encoding import CACHES
from tests import parts
from tests.trained import models
from tests.trained.measuring import PASTED

BLOCKS = {"num_layers": 1, "num_single_layers": 2, "num_attention_heads": 24}
VAE = {
    "block_out_channels": (8,) * 4, "norm_num_groups": 4, "layers_per_block": 1, "mid_block_add_attention": False,
    "down_block_types": ("DownEncoderBlock2D",) * 4, "up_block_types": ("UpDecoderBlock2D",) * 4,
}  # fmt: skip
JOBS = {  # the arguments of the call, and of suppress
    "4 steps": ({}, {}),
    "28 steps": ({"num_inference_steps": 28}, {}),
    "a batch of 2": ({"num_images_per_prompt": 2}, {}),
    "11 concepts": ({}, {"negative": f"{PASTED}, bathtub"}),
    "keep and a mask": ({}, {"keep": "mirror", "mask": np.array([[0], [1]])}),
}


def build(name):
    with init_empty_weights(include_buffers=False):
        kind, width = (d.FluxTransformer2DModel, 768) if name == "flux" else (d.Flux2Transformer2DModel, 3 * 576)
        pooled = {"pooled_projection_dim": parts.WIDTH} if name == "flux" else {}
        transformer = kind(**BLOCKS, **pooled, joint_attention_dim=width, guidance_embeds=False)
    fill_randomly(transformer, torch.zeros(0, dtype=torch.bfloat16))
    if name == "flux2":
        small = models.pipeline(name).components
        vae = d.AutoencoderKLFlux2(**VAE)
        return d.Flux2KleinPipeline(**small | {"transformer": transformer, "vae": vae}, is_distilled=True)
    t5 = t.T5EncoderModel.from_pretrained(models.T5), t.AutoTokenizer.from_pretrained(models.T5)
    vae, scheduler = d.AutoencoderKL(**VAE, latent_channels=16, shift_factor=0), d.FlowMatchEulerDiscreteScheduler()
    return d.FluxPipeline(scheduler, vae, parts.clip(), parts.clip_tokenizer(), *t5, transformer)


def in_python(pipe, side, call, settings, guided):
    CACHES.clear()  # so that the negative is encoded, as it is for a first picture
    with orthoneg.suppress(pipe, **{"negative": "bathtub"} | settings) if guided else nullcontext():
        pipe(prompt=PROMPT, height=side, width=side, **{"num_inference_steps": 4, "guidance_scale": 1} | call)


def by_command(folder, side, guided):
    options = ["--model", folder, "--size", f"{side}x{side}", "--dtype=bfloat16", "--force", "-o", f"{folder}/a.png"]
    module = ["scripts.widened"] * ("scripts.widened" in sys.orig_argv) + ["orthoneg"]
    command = [sys.executable, "-m", *module, "generate", PROMPT, *options, *["--negative=bathtub"] * guided]
    subprocess.run(command, check=True, capture_output=True)


def compare(label, job, rounds):
    times = {False: [], True: []}
    for turn in range(rounds):
        for guided in (False, True)[:: -1 if turn % 2 else 1]:
            start = time.perf_counter()
            job(guided)
            times[guided].append(time.perf_counter() - start)
    ratios = sorted(guided / plain for plain, guided in zip(*times.values(), strict=True))
    spread = f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
    click.echo(f"| {label} | {statistics.median(times[False]):.1f} s | {spread} |")


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(["flux", "flux2"]))
@click.option("--side", default=512, show_default=True)
@click.option("--rounds", default=3, show_default=True, help="28 steps get one.")
@click.option("--job", "jobs", multiple=True, type=click.Choice([*JOBS, "command"]))
def main(names, side, rounds, jobs):
    for name in names or ("flux", "flux2"):
        pipe = build(name).to(torch.bfloat16)
        pipe.set_progress_bar_config(disable=True)
        in_python(pipe, side, {"num_inference_steps": 1}, {}, True)  # warms up
        for label in (label for label in JOBS if not jobs or label in jobs):
            job = partial(in_python, pipe, side, *JOBS[label])
            compare(f"{name}, {label}", job, 1 if label == "28 steps" else rounds)
        if not jobs or "command" in jobs:
            with tempfile.TemporaryDirectory() as folder:
                pipe.save_pretrained(folder)
                compare(f"{name}, the command", partial(by_command, folder, side), rounds)


if __name__ == "__main__":
    main()
