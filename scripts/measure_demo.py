"""Measure the embedded model on all its scenarios, for docs/demo.md: python scripts/measure_demo.py"""

import click
import numpy as np
import torch

import orthoneg
from orthoneg.demo.art import CELL, SIDE, TOP
from orthoneg.demo.reader import read
from orthoneg.demo.world import SCENARIOS, SCENES
from orthoneg.families import PRESETS

STEPS = PRESETS["demo"].steps


def show(label, results):
    click.echo(f"| {label} | " + " | ".join(f"{share:.1%}" for share in np.mean(results, 0)) + " |")


def removal(draw):
    rows = {"Plain": ("{}", 0), '"without X" in the prompt': ("{} without {}", 0)}
    rows |= {f"Strength {strength}": ("{}", strength) for strength in (1, 2, 4)}
    click.echo("| | Target absent | Scene right | Other usual object present |\n|---|---|---|---|")
    for label, (template, strength) in rows.items():
        results = []
        for index, (scene, target) in enumerate(SCENARIOS):
            (other,) = set(scene.usual) - {target}
            readings = draw(index, template.format(scene.prompts[0], target), {target: strength})
            results += [(not r.has(target), r.scene == scene.name, r.has(other)) for r in readings]
        show(label, results)


def two_concepts(draw):
    click.echo("\n| | Both absent, and the scene right | Scene right |\n|---|---|---|")
    for strength in (1, 2, 4):
        for joint in (True, False):
            results = []
            for index, scene in enumerate(SCENES):
                negative = dict.fromkeys([", ".join(scene.usual)] if joint else scene.usual, strength)
                for r in draw(index, scene.prompts[0], negative):
                    results.append((r.scene == scene.name and not any(map(r.has, scene.usual)), r.scene == scene.name))
            show(f"{'One joint negative' if joint else 'Two negatives, each'} at {strength}", results)


def peaks(draw, heat):
    results = []
    for index, (scene, target) in enumerate(SCENARIOS):
        plain = draw(index, scene.prompts[0], {target: 0})
        draw(index, scene.prompts[0], {target: 4}, heat)
        for row, reading in enumerate(plain):
            if cells := [cell for cell, thing in reading.objects.items() if thing == target]:
                values = heat.values((SIDE, SIDE), row)
                y, x = np.array(np.unravel_index(values.argmax(), values.shape)) * heat.token_side
                results.append((((y - TOP) // CELL, x // CELL) in cells, len(cells) * CELL**2 / SIDE**2))
    click.echo("\n| | The map peaks on the target | By chance |\n|---|---|---|")
    show(f"{len(results)} pictures", results)


@click.command(help=__doc__)
@click.option("--pictures", default=50, show_default=True, help="For each scenario.")
@click.option("--seed", default=900_000, show_default=True)
def main(pictures, seed):
    pipe = orthoneg.load("demo")
    pipe.set_progress_bar_config(disable=True)

    def draw(index, prompt, negative, method="orthogonal"):
        generator = torch.Generator().manual_seed(seed + index)
        with orthoneg.suppress(pipe, negative, method=method):
            result = pipe(prompt, num_images_per_prompt=pictures, num_inference_steps=STEPS, generator=generator)
        return [read(image) for image in result.images]

    removal(draw)
    two_concepts(draw)
    peaks(draw, orthoneg.Heatmap(pipe))


if __name__ == "__main__":
    main()
