"""Tiny SDXL, Anima and H3 Image in folders, and the command that draws with them."""

from dataclasses import replace
from functools import cache

import diffusers
import parts
import pytest
import torch
from saved import pixels
from tiny_video import FAMILIES

from orthoneg.families import PRESETS

NAMES = ["sdxl", "anima", "h3-image"]
SIZE = {"width": 64, "height": 32}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    @cache
    def folder(name):
        torch.manual_seed(0)
        components = {"scheduler": diffusers.FlowMatchEulerDiscreteScheduler()} | FAMILIES[name].components()
        for part in components.values():
            if isinstance(part, torch.nn.Module):
                parts.enliven(part.requires_grad_(False))
        kind = getattr(diffusers, FAMILIES[name].pipeline)
        pipe = kind() if FAMILIES[name].modular else kind(**components)
        if FAMILIES[name].modular:
            pipe.update_components(**components)
        pipe.save_pretrained(str(path := tmp_path_factory.mktemp("models") / "mine"))
        return path

    return folder


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setitem(PRESETS, "h3-image", replace(PRESETS["h3-image"], least_area=64 * 32))
    for name in ("sdxl", "anima"):
        monkeypatch.setitem(PRESETS, name, replace(PRESETS[name], steps=2))


def command(model, *more):
    return "generate", "A bathroom", "-n", "bathtub", "--seed", 0, "--size", "64x32", "-m", model, *more


@pytest.fixture
def drawn(cli):
    def draw(model, *more):
        result = cli(*command(model, *more), "-o", "out.png", "--force")
        assert result.status == 0, result.err
        return pixels("out.png").astype(int)

    return draw


def picture(pipe):
    result = pipe(prompt="A bathroom", **SIZE, generator=torch.Generator().manual_seed(0), output_type="np")
    return result.images[0] * 255
