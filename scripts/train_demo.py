"""Train the embedded model from nothing: python scripts/train_demo.py src/orthoneg/demo/model

The autoencoder is trained first, then the transformer and its T5 by flow matching. They see pictures and
ordinary captions only: no guidance and no negation.
"""

from collections.abc import Callable, Iterable
from pathlib import Path
from random import Random

import click
import numpy as np
import torch
from diffusers import AutoencoderKL, FlowMatchEulerDiscreteScheduler, FluxPipeline, FluxTransformer2DModel
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors
from torch import Tensor, nn
from torch.nn.functional import l1_loss, mse_loss
from tqdm import trange
from transformers import CLIPTextConfig, CLIPTextModel, T5Config, T5EncoderModel

from orthoneg.demo import art, world
from orthoneg.demo.art import COLUMNS, Cell
from orthoneg.demo.tokenizer import LENGTH, DemoTokenizer
from orthoneg.demo.world import ROW_OF, SCENES, SEPARATORS, WORDS

CHANNELS, SHRINK, TEXT_WIDTH, POOLED = 8, 4, 64, 8
LATENT_SIDE = art.SIDE // SHRINK


def build_tokenizer() -> DemoTokenizer:
    vocabulary = {word: index for index, word in enumerate(["<pad>", "</s>", "<unk>", *WORDS])}
    core = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    core.normalizer = normalizers.Lowercase()
    core.pre_tokenizer = pre_tokenizers.Split(Regex(SEPARATORS), "removed")
    core.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 1)])
    return DemoTokenizer(
        tokenizer_object=core, pad_token="<pad>", eos_token="</s>", unk_token="<unk>", model_max_length=LENGTH
    )


def sample(random: Random) -> tuple[str, dict[Cell, str], str]:
    """Draw a scene's name, its objects by cell, and a caption that may leave the usual ones unsaid."""
    scene = random.choice(SCENES)
    objects: dict[Cell, str] = {}
    named = []
    for name in random.sample(list(ROW_OF), len(ROW_OF)):
        appears, mentioned = (0.9, 0.4) if name in scene.usual else (0.07, 0.9)
        free = [cell for column in range(COLUMNS) if (cell := (ROW_OF[name], column)) not in objects]
        if free and random.random() < appears:
            objects[random.choice(free)] = name
            if random.random() < mentioned:
                named.append(name if name.endswith("s") or random.random() < 0.5 else f"a {name}")
    things = random.choice([" and ", ", "]).join(named)
    form = random.random()
    if form < 0.08:
        return scene.name, objects, ""
    if form < 0.25:
        return scene.name, objects, things
    prompt = random.choice(scene.prompts)
    if random.random() < 0.2:
        prompt = prompt.removeprefix("A ")
    return scene.name, objects, f"{prompt} with {things}" if things else prompt


def examples(random: Random, count: int) -> tuple[Tensor, list[str]]:
    pictures, captions = [], []
    while len(captions) < count:
        scene, objects, caption = sample(random)
        if len(world.words(caption)) < LENGTH:
            pictures.append(art.paint(scene, objects))
            captions.append(caption)
    return torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2) / 127.5 - 1, captions


def fit(parameters: Iterable[nn.Parameter], loss: Callable[[], Tensor], steps: int, rate: float) -> None:
    """AdamW with a short warm-up and linear decay over the last half."""
    weights = list(parameters)
    optimiser = torch.optim.AdamW(weights, rate, betas=(0.9, 0.98), fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda i: min((i + 1) / 100, 1, 2 * (1 - i / steps)))
    for _ in (bar := trange(steps, mininterval=10)):
        value = loss()
        optimiser.zero_grad()
        value.backward()
        nn.utils.clip_grad_norm_(weights, 1.0)
        optimiser.step()
        schedule.step()
        bar.set_postfix(loss=value.item(), refresh=False)


def untrained_autoencoder() -> AutoencoderKL:
    return AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 3,
        up_block_types=("UpDecoderBlock2D",) * 3,
        block_out_channels=(32, 32, 48),
        layers_per_block=1,
        latent_channels=CHANNELS,
        norm_num_groups=4,
        mid_block_add_attention=False,
        use_quant_conv=False,
        use_post_quant_conv=False,
    )


def train_autoencoder(vae: AutoencoderKL, draw: Callable[[int], Tensor], steps: int) -> AutoencoderKL:
    """`draw` gives so many pictures."""
    vae.to(memory_format=torch.channels_last)

    def loss() -> Tensor:
        pictures = draw(5)
        with torch.autocast("cpu", torch.bfloat16):
            posterior = vae.encode(pictures).latent_dist
            decoded = vae.decode(posterior.sample()).sample.float()
        return mse_loss(decoded, pictures) + 0.2 * l1_loss(decoded, pictures) + 4e-6 * posterior.kl().mean()

    fit(vae.parameters(), loss, steps, 2e-3)
    with torch.no_grad():
        latents = vae.encode(draw(512)).latent_dist.mode()
    vae.register_to_config(shift_factor=latents.mean().item(), scaling_factor=1 / latents.std().item())
    return vae.to(memory_format=torch.contiguous_format)


def untrained_pipeline(vae: AutoencoderKL) -> FluxPipeline:
    tokenizer = build_tokenizer()
    transformer = FluxTransformer2DModel(
        in_channels=4 * CHANNELS,
        num_layers=2,
        num_single_layers=3,
        attention_head_dim=32,
        num_attention_heads=4,
        joint_attention_dim=TEXT_WIDTH,
        pooled_projection_dim=POOLED,
        axes_dims_rope=(8, 12, 12),
    )
    t5 = T5Config(
        vocab_size=len(tokenizer), d_model=TEXT_WIDTH, d_kv=16, d_ff=128, num_layers=1, num_heads=4, dropout_rate=0
    )
    clip = CLIPTextModel(
        CLIPTextConfig(
            vocab_size=len(tokenizer),
            hidden_size=POOLED,
            intermediate_size=POOLED,
            num_hidden_layers=1,
            num_attention_heads=1,
            max_position_embeddings=LENGTH,
            bos_token_id=None,
            eos_token_id=tokenizer.eos_token_id,
            pad_token_id=tokenizer.pad_token_id,
        )
    )
    # An all-zero CLIP gives a zero pooled vector, so that text acts through attention alone.
    for weight in clip.parameters():
        nn.init.zeros_(weight)
    for name, weight in transformer.named_parameters():
        if ".linear." in name or name.startswith("proj_out"):
            nn.init.zeros_(weight)
    scheduler = FlowMatchEulerDiscreteScheduler(shift=3.0)
    return FluxPipeline(scheduler, vae, clip, tokenizer, T5EncoderModel(t5), tokenizer, transformer)


def train_transformer(pipe: FluxPipeline, random: Random, steps: int, batch: int = 32) -> None:
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        chunks = [examples(random, min(250, steps * batch)) for _ in range(min(steps // 25 + 1, 240))]
        latents = torch.cat([pipe.vae.encode(pictures).latent_dist.mode() for pictures, _ in chunks]).float()
    latents = (latents - pipe.vae.config.shift_factor) * pipe.vae.config.scaling_factor
    latents = pipe._pack_latents(latents.contiguous(), len(latents), CHANNELS, LATENT_SIDE, LATENT_SIDE)
    captions = [caption for _, chunk in chunks for caption in chunk]
    tokens = pipe.tokenizer_2(captions, padding="max_length", return_tensors="pt").input_ids
    positions = pipe._prepare_latent_image_ids(1, LATENT_SIDE // 2, LATENT_SIDE // 2, "cpu", torch.float32)

    def loss() -> Tensor:
        rows = torch.randint(len(latents), (batch,))
        clean, t = latents[rows], torch.sigmoid(torch.randn(batch) + 0.9)
        noise = torch.randn_like(clean)
        with torch.autocast("cpu", torch.bfloat16):
            velocity = pipe.transformer(
                hidden_states=torch.lerp(clean, noise, t[:, None, None]),
                encoder_hidden_states=pipe.text_encoder_2(tokens[rows])[0],
                pooled_projections=torch.zeros(batch, POOLED),
                timestep=t,
                img_ids=positions,
                txt_ids=torch.zeros(LENGTH, 3),
            ).sample
        return mse_loss(velocity.float(), noise - clean)

    fit([*pipe.transformer.parameters(), *pipe.text_encoder_2.parameters()], loss, steps, 1.5e-3)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(path_type=Path))
@click.option("--seed", default=0, show_default=True)
@click.option("--autoencoder-steps", default=3500, show_default=True)
@click.option("--steps", default=7000, show_default=True)
def main(folder: Path, seed: int, autoencoder_steps: int, steps: int) -> None:
    torch.manual_seed(seed)
    random = Random(seed)
    vae = train_autoencoder(untrained_autoencoder(), lambda count: examples(random, count)[0], autoencoder_steps)
    pipe = untrained_pipeline(vae)
    train_transformer(pipe, random, steps)
    for component in pipe.components.values():
        if isinstance(component, nn.Module):
            component.half()
    pipe.save_pretrained(folder)


if __name__ == "__main__":
    main()
