"""Measure the embedded model on all its scenarios, for docs/demo.md: python scripts/measure_demo.py"""

import click
import numpy as np
import torch

import orthoneg
from orthoneg.demo.reader import read
from orthoneg.demo.world import SCENARIOS
from orthoneg.generate.presets import PRESETS


@click.command(help=__doc__)
@click.option("--pictures", default=50, show_default=True, help="For each scenario.")
@click.option("--seed", default=900_000, show_default=True)
def main(pictures: int, seed: int) -> None:
    pipe = orthoneg.load("demo")
    pipe.set_progress_bar_config(disable=True)
    options = {"num_images_per_prompt": pictures, "num_inference_steps": PRESETS["demo"].steps}
    rows = {"Plain": ("{}", 0), '"without X" in the prompt': ("{} without {}", 0)}
    rows |= {f"Strength {strength}": ("{}", strength) for strength in (1, 2, 4)}
    click.echo("| | Target absent | Scene right | Other usual object present |\n|---|---|---|---|")
    for label, (template, strength) in rows.items():
        results = []
        for index, (scene, target) in enumerate(SCENARIOS):
            (other,) = set(scene.usual) - {target}
            generator = torch.Generator().manual_seed(seed + index)
            with orthoneg.suppress(pipe, target, strength=strength):
                drawn = pipe(template.format(scene.prompts[0], target), generator=generator, **options).images
            results += [(not r.has(target), r.scene == scene.name, r.has(other)) for r in map(read, drawn)]
        click.echo(f"| {label} | " + " | ".join(f"{share:.1%}" for share in np.mean(results, 0)) + " |")


if __name__ == "__main__":
    main()
