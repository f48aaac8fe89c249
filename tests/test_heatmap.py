import numpy as np
import pytest
import torch
from reference import equation_9, literal
from saved import pixels, settings
from tiny import FAMILIES, SIZE

import orthoneg
from orthoneg.guidance import attention


@pytest.mark.parametrize("name", ["flux-dev", "sd3.5-large"])
def test_it_is_the_size_of_the_subtracted_term_and_changes_nothing(name, monkeypatch):
    monkeypatch.setattr(attention, "CPU_CHUNK", 10)
    tiny, sizes = FAMILIES[name], []
    pipe, options = tiny.build(), {"cfg": True, "num_inference_steps": 1}
    heat = orthoneg.Heatmap(pipe)
    with orthoneg.suppress(pipe, "bathtub", method=heat):
        tiny.draw(pipe, "trees")  # an earlier call must not count
        mapped = tiny.draw(pipe, **options)
    with orthoneg.suppress(pipe, "bathtub"):
        assert torch.equal(tiny.draw(pipe, **options), mapped)

    def measuring(z, positive, negative, alpha):
        equation_9(z, positive, negative, alpha)
        sizes.append((z - positive.z)[:, positive.image].norm(dim=(0, 2)))

    literal(tiny, pipe, "A bathroom", {"bathtub": 2}, form={"rule": measuring}, **options)
    got = heat.values((SIZE["width"], SIZE["height"]))
    np.testing.assert_allclose(got, torch.stack(sizes[-3:]).norm(dim=0).view(4, 7), rtol=1e-4)


def test_nothing_drawn_is_an_error():
    with pytest.raises(orthoneg.OrthonegError, match="nothing to map"):
        orthoneg.Heatmap(FAMILIES["flux-dev"].build()).values((16, 16))


def test_the_command_saves_the_map_beside_the_picture(cli):
    arguments = ("generate", "A bathroom", "-n", "bathtub", "-m", "demo", "--seed", 1)
    cli(*arguments, "--heatmap", "-o", "a.png")
    cli(*arguments, "-o", "b.png")
    assert np.array_equal(pixels("a.png"), pixels("b.png"))
    assert settings("a-heatmap.png")["layout"] == "heatmap"
    pipe = orthoneg.load("demo")
    with orthoneg.suppress(pipe, "bathtub", method=(heat := orthoneg.Heatmap(pipe))):
        pipe("A bathroom", num_inference_steps=12, generator=torch.Generator().manual_seed(1))
    glow = pixels("a-heatmap.png").astype(int) @ [1, 1, -2]
    y, x = np.unravel_index(glow.argmax(), glow.shape)
    assert (y // 64, x // 64) == np.unravel_index(heat.values((48, 48)).argmax(), (6, 6))


def test_it_passes_begin_and_the_defaults_on():
    class Stateful(orthoneg.NASA):
        def begin(self, conditional):
            begun.append(conditional)

    tiny, begun = FAMILIES["sd3.5-large"], []
    pipe = tiny.build()
    with orthoneg.suppress(pipe, "bathtub", method=orthoneg.Heatmap(pipe, Stateful())) as run:
        tiny.draw(pipe, cfg=True)
    assert (begun, run.settings["strength"]) == ([[False, True]], 0.25)
