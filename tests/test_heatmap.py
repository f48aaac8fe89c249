import numpy as np
import pytest
import torch
from saved import pixels, settings
from tiny import FAMILIES, SIZE

import orthoneg
from orthoneg.guidance import attention


@pytest.mark.parametrize("name", FAMILIES)
def test_the_picture_and_the_callbacks_are_those_of_a_call_without_it(name):
    tiny, steps = FAMILIES[name], []
    pipe, options = tiny.build(), {"cfg": tiny.cfg is not None}
    options |= {} if tiny.modular else {"callback_on_step_end": lambda _, step, *__: steps.append(step) or {}}
    with orthoneg.suppress(pipe, "bathtub", method=(heat := orthoneg.Heatmap(pipe))) as mapping:
        mapped = tiny.draw(pipe, **options)
    with orthoneg.suppress(pipe, "bathtub") as run:
        assert torch.equal(tiny.draw(pipe, **options), mapped)
    assert (mapping.settings, steps) == (run.settings, [] if tiny.modular else [0, 1] * 2)
    size = SIZE | tiny.options
    assert heat.values((size["width"], size["height"])).min() > 0


def test_it_follows_the_global_seed_and_only_the_latest_call(monkeypatch):
    pipe = orthoneg.load("demo")

    def draw(heat, *prompts):
        with orthoneg.suppress(pipe, "bathtub", method=heat):
            for prompt in prompts:
                torch.manual_seed(1)
                image = pipe(prompt).images[0]
        return image

    first, second = orthoneg.Heatmap(pipe), orthoneg.Heatmap(pipe)
    assert draw(first, "A beach", "A bathroom") == draw(None, "A bathroom")
    monkeypatch.setattr(attention, "CPU_CHUNK", 10)
    draw(second, "A bathroom")
    np.testing.assert_allclose(first.values((48, 48)), second.values((48, 48)), rtol=1e-3)


def test_it_works_without_the_text_encoders():
    pipe = orthoneg.load("demo")
    prompt, negative = (orthoneg.encode(pipe, text) for text in ("A bathroom", "bathtub"))
    given = {"prompt_embeds": prompt.prompt_embeds, "pooled_prompt_embeds": prompt.pooled_prompt_embeds}
    pipe.text_encoder = pipe.text_encoder_2 = None
    with orthoneg.suppress(pipe, negative, method=(heat := orthoneg.Heatmap(pipe))):
        pipe(**given, generator=torch.Generator().manual_seed(1))
    assert heat.values((48, 48))[3:5].max() > heat.values((48, 48))[:3].max()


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
