"""Draws on a trained model, and counts what a negative removes and what it leaves."""

from contextlib import nullcontext
from functools import cache
from random import Random
from statistics import mean
from typing import NamedTuple

import numpy as np
import torch
from diffusers.image_processor import VaeImageProcessor

import orthoneg
from orthoneg.demo import reader as demo_reader
from orthoneg.demo.art import CELL, SIDE, TOP
from orthoneg.demo.world import ROW_OF, SCENARIOS

from . import models, reader, world

NAMES = ("demo", "flux2", "z-image", "wan")
BATCH = 24
PASTED = "low quality, jpeg artifacts, extra fingers, bad anatomy, deformed, ugly, text, signature, watermark, blurry"


class Case(NamedTuple):
    prompt: str
    negative: str
    target: str | None
    seed: int


def cases(kind, count, first_seed):
    """The scenarios in turn. `kind` says what the negative is."""
    suited = {
        "synonym": lambda target: target in world.SYNONYMS,
        "colour": lambda target: target in world.COLOURED,
    }.get(kind, lambda target: True)
    scenarios, found = [(scene, target) for scene, target in SCENARIOS if suited(target)], []
    for seed in range(first_seed, first_seed + count):
        (scene, target), random = scenarios[seed % len(scenarios)], Random(seed)
        absent = random.sample([name for name in ROW_OF if name not in scene.usual], 4)
        negative, target = {
            "target": (target, target),
            "unrelated": (", ".join(absent[:2]), None),
            "list": (", ".join(random.sample([target, *absent], 5)), target),
            "pasted": (f"{PASTED}, {target}", target),
            "synonym": (world.SYNONYMS.get(target), target),
            "colour": (f"red {target}",) * 2,
        }.get(kind, (kind, kind))
        found.append(Case(scene.prompts[0], negative, target, seed))
    return found


class Subject:
    def __init__(self, name, steps=12, dtype=torch.float32):
        self.name, self.plain_readings = name, {}
        self.pipe = (orthoneg.load("demo") if name == "demo" else models.pipeline(name)).to(dtype)
        self.pipe.set_progress_bar_config(disable=True)
        self.read = demo_reader.read if name == "demo" else reader.read
        self.length = {} if name == "demo" else {"max_sequence_length": models.TEXT_LENGTH[name]}
        self.options = {"height": SIDE, "width": SIDE, "num_inference_steps": steps} | self.length
        if name == "wan":  # with no autoencoder, its pipeline takes a latent pixel for 8
            self.vae = models.autoencoder()
            self.options |= {"height": 2 * SIDE, "width": 2 * SIDE, "num_frames": 1, "output_type": "latent"}
        if name == "flux2":
            self.pipe.register_to_config(is_distilled=False)  # lets it apply CFG
        self.encode = cache(self.encode)

    def encode(self, text):
        return orthoneg.encode(self.pipe, text, **self.length)

    def embeds(self, texts, prefix=""):
        rows = [self.encode(text).prompt_embeds[0] for text in texts]
        given = {"prompt_embeds": rows if self.name == "z-image" else torch.stack(rows)}
        if self.name == "demo":
            given["pooled_prompt_embeds"] = torch.cat([self.encode(text).pooled_prompt_embeds for text in texts])
        return {prefix + name: value for name, value in given.items()}

    def guiding(self, negatives, method, strength, **options):
        if method in ("none", "cfg"):
            return nullcontext()
        return orthoneg.suppress(self.pipe, negatives, method=method, strength=strength, **options)

    @torch.no_grad()
    def draw(self, batch, method=None, strength=None, **options):
        negatives, scale = [case.negative for case in batch], strength if method == "cfg" else 1
        given = self.options | self.embeds([case.prompt for case in batch])
        given |= self.embeds(negatives, "negative_") if method == "cfg" else {}
        given["true_cfg_scale" if self.name == "demo" else "guidance_scale"] = scale - (self.name == "z-image")
        with self.guiding(negatives, method, strength, **options):
            (drawn,) = self.pipe(generator=[torch.Generator().manual_seed(x.seed) for x in batch], **given).values()
        if self.name == "wan":
            latents = drawn[:, :, 0].float() / self.vae.config.scaling_factor + self.vae.config.shift_factor
            drawn = VaeImageProcessor().postprocess(self.vae.decode(latents).sample)
        return [self.read(picture) for picture in drawn]

    def readings(self, todo, *how, **options):
        return [x for i in range(0, len(todo), BATCH) for x in self.draw(todo[i : i + BATCH], *how, **options)]

    def plain(self, todo):
        new = [case for case in todo if (case.prompt, case.seed) not in self.plain_readings]
        self.plain_readings |= {(x.prompt, x.seed): y for x, y in zip(new, self.readings(new, "none"), strict=True)}
        return [self.plain_readings[case.prompt, case.seed] for case in todo]

    def measure(self, todo, method=None, strength=None, **options):
        """The share of pictures without the target, and of the plain ones' other objects that are still there.

        A garbled picture, or one of another scene, counts against both.
        """
        guided = self.plain(todo) if method == "none" else self.readings(todo, method, strength, **options)
        return self.shares(todo, guided)

    def shares(self, todo, guided):
        gone, kept = [], []
        for case, before, after in zip(todo, self.plain(todo), guided, strict=True):
            whole = after.scene is not None and after.scene == before.scene
            gone.append(whole and not after.has(case.target))
            others = {
                thing.split()[-1] for thing in before.objects.values() if case.target not in (thing, thing.split()[-1])
            }
            kept += [whole and after.has(thing) for thing in others]
        return mean(gone), mean(kept)

    def peaks(self, todo):
        """Of the plain pictures with the target, the share whose map has its peak in the target's cell."""
        return self.mapped(todo)[1]

    def mapped(self, todo):
        """What `measure` and `peaks` give for the default method, from one drawing."""
        heat, guided, hits = orthoneg.Heatmap(self.pipe), [], []
        for start in range(0, len(todo), BATCH):
            batch = todo[start : start + BATCH]
            guided += self.draw(batch, heat)
            for row, (case, plain) in enumerate(zip(batch, self.plain(batch), strict=True)):
                if cells := [cell for cell, thing in plain.objects.items() if thing.split()[-1] == case.target]:
                    values = heat.values((SIDE, SIDE), row)
                    y, x = np.array(np.unravel_index(values.argmax(), values.shape)) * SIDE // len(values)
                    hits.append(((y - TOP) // CELL, x // CELL) in cells)
        return self.shares(todo, guided), mean(hits)
