"""Train the tests' FLUX.2, Z-Image and Wan: python -m scripts.train_test_models [NAME]...

The autoencoder, `vae`, comes first: it is the demo's, trained further on this world. Each transformer is trained by
flow matching on pictures and ordinary captions, with no guidance and no negation. Its text encoder is frozen.
"""

from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import Any

import click
import numpy as np
import torch
from diffusers import AutoencoderKL
from torch import Tensor, nn
from torch.nn.functional import mse_loss, pixel_shuffle, pixel_unshuffle
from tqdm import trange

from orthoneg import demo
from scripts.train_demo import train_autoencoder
from tests.trained import models, world

HEADS = {"num_attention_heads": 4, "attention_head_dim": 32}
CONFIGS: dict[str, dict[str, Any]] = {
    "flux2": HEADS | {
        "in_channels": 32, "num_layers": 2, "num_single_layers": 3, "joint_attention_dim": 3 * 576,
        "axes_dims_rope": (4, 10, 10, 8), "rope_theta": 200, "guidance_embeds": False,
    },
    "z-image": {
        "in_channels": 8, "dim": 128, "n_layers": 4, "n_refiner_layers": 1, "n_heads": 4, "n_kv_heads": 4,
        "cap_feat_dim": 576, "axes_dims": [8, 12, 12],
    },
    "wan": HEADS | {"in_channels": 8, "out_channels": 8, "text_dim": 768, "ffn_dim": 384, "num_layers": 5},
}  # fmt: skip
STEPS = {"flux2": 5000, "z-image": 6000, "wan": 5000}
# The share of captions. At the others' share, Z-Image does not learn the word.
NAMES_WATERMARK = {"flux2": 0.06, "z-image": 0.13, "wan": 0.06}
CAPTIONS, PICTURES_EACH, BATCH, AUTOENCODER_STEPS = 6000, 4, 32, 2000


def draw(random: Random, captions: list[world.Caption]) -> Tensor:
    pixels = torch.from_numpy(np.stack([world.picture(random, caption) for caption in captions]))
    return pixels.permute(0, 3, 1, 2) / 127.5 - 1


def adapt_autoencoder(random: Random, out: Path) -> None:
    vae = AutoencoderKL.from_pretrained(Path(demo.__file__).parent / "model" / "vae", dtype=torch.float32)
    train_autoencoder(vae, lambda count: draw(random, [world.caption(random) for _ in range(count)]), AUTOENCODER_STEPS)
    vae.half().save_pretrained(out / "vae")


def encode_pictures(random: Random, captions: list[world.Caption]) -> Tensor:
    vae = models.autoencoder().to(memory_format=torch.channels_last)
    latents = [vae.encode(chunk).latent_dist.mode() for chunk in draw(random, captions).split(50)]
    return ((torch.cat(latents).float() - vae.config.shift_factor) * vae.config.scaling_factor).contiguous()


def encode_texts(name: str, pipe: Any, texts: list[str]) -> dict[str, Tensor]:
    encoded = {}
    texts = sorted(set(texts), key=lambda text: (len(text), text))
    for start in trange(0, len(texts), 32, mininterval=30):
        chunk = texts[start : start + 32]
        options = {} if name == "flux2" else {"do_classifier_free_guidance": False}
        tokens, _ = pipe.encode_prompt(list(chunk), max_sequence_length=models.TEXT_LENGTH[name], **options)
        encoded |= {text: row.bfloat16() for text, row in zip(chunk, tokens, strict=True)}
    return encoded


def velocity(name: str, pipe: Any, noisy: Tensor, t: Tensor, texts: list[Tensor]) -> Tensor:
    """Call the transformer as its pipeline does."""
    if name == "z-image":
        return -torch.stack(pipe.transformer(list(noisy[:, :, None]), 1 - t, texts).sample)[:, :, 0]
    tokens = torch.stack(texts)
    if name == "wan":
        return pipe.transformer(noisy[:, :, None], 1000 * t, tokens).sample[:, :, 0]
    patches = pixel_unshuffle(noisy, 2)
    ids = {"img_ids": pipe._prepare_latent_ids(patches), "txt_ids": pipe._prepare_text_ids(tokens[:1])}
    out = pipe.transformer(pipe._pack_latents(patches), tokens, t, **ids).sample
    return pixel_shuffle(out.mT.reshape(patches.shape), 2)


def fit(model: nn.Module, loss: Callable[[], Tensor], steps: int) -> None:
    """Muon for the blocks' matrices and AdamW for the rest, with a short warm-up and decay over the last half."""
    inner = {p for key, p in model.named_parameters() if p.ndim == 2 and any(x in key for x in ("blocks", "layers"))}
    optimisers = [
        torch.optim.Muon([p for p in model.parameters() if p in inner], 3e-3, 0.01, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW([p for p in model.parameters() if p not in inner], 1.5e-3, (0.9, 0.98), fused=True),
    ]
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(x, lambda i: min((i + 1) / 100, 1, 2 * (1 - i / steps))) for x in optimisers
    ]
    for _ in (bar := trange(steps, mininterval=20)):
        value = loss()
        model.zero_grad()
        value.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for part in (*optimisers, *schedules):
            part.step()
        bar.set_postfix(loss=value.item(), refresh=False)


def train_transformer(name: str, random: Random, steps: int, out: Path, compile: bool) -> None:
    model = models.TRANSFORMERS[name](**CONFIGS[name])
    for key, weight in model.named_parameters():
        if any(x in key for x in ("modulation", "norm_out.")) or key.startswith("proj_out"):
            nn.init.zeros_(weight)
    pipe = models.pipeline(name, model)
    captions = [world.caption(random, NAMES_WATERMARK[name]) for _ in range(min(CAPTIONS, 2 * steps))] * PICTURES_EACH
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        latents = encode_pictures(random, captions)
        texts = encode_texts(name, pipe, [caption.text for caption in captions])
    # FLUX.2 has no norm on its text, whose features differ a hundredfold in size. The scale ends in the first layer.
    scale = torch.ones(())
    if name == "flux2":
        scale = 1 / torch.cat([tokens[1:].float() for tokens in list(texts.values())[::10]]).square().mean(0).sqrt()
        texts = {text: (tokens * scale).bfloat16() for text, tokens in texts.items()}
    if compile:
        model.compile_repeated_blocks(dynamic=False)

    def loss() -> Tensor:
        rows = torch.randint(len(latents), (BATCH,))
        clean, t = latents[rows], torch.sigmoid(torch.randn(BATCH) + 0.9)
        noise = torch.randn_like(clean)
        noisy = torch.lerp(clean, noise, t[:, None, None, None])
        with torch.autocast("cpu", torch.bfloat16):
            predicted = velocity(name, pipe, noisy, t, [texts[captions[row].text] for row in rows])
        return mse_loss(predicted.float(), noise - clean)

    fit(model, loss, steps)
    if name == "flux2":
        model.context_embedder.weight.data *= scale
    model.half().save_pretrained(out / name)


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(["vae", *CONFIGS]))
@click.option("--seed", default=0, show_default=True)
@click.option("--steps", type=int, help="[default: each model's own]")
@click.option("--out", type=click.Path(path_type=Path), default=models.FOLDER, help="[default: tests/trained]")
@click.option("--compile/--no-compile", default=True, help="Faster, and needs a C++ compiler.")
def main(names: tuple[str, ...], seed: int, steps: int | None, out: Path, compile: bool) -> None:
    for name in names or ["vae", *CONFIGS]:
        torch.manual_seed(seed)
        if name == "vae":
            adapt_autoencoder(Random(seed), out)
        else:
            train_transformer(name, Random(seed), steps or STEPS[name], out, compile)


if __name__ == "__main__":
    main()
