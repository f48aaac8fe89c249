"""The trained Z-Image in ComfyUI's real server, through its real front end in a browser."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from comfyui import host
from PIL import Image
from playwright.sync_api import expect
from trained import models, reader

pytestmark = [pytest.mark.download, pytest.mark.skipif(not host.CHECKOUT.is_dir(), reason="needs `make test-comfyui`")]
SETTINGS = {"Comfy.TutorialCompleted": True, "Comfy.Notification.ShowVersionUpdates": False}
SEED = 3


def install_models(folder):
    """Under the names that the template has."""
    model, clip, vae = (
        folder / f"{name}.safetensors"
        for name in ("diffusion_models/z_image_turbo_bf16", "text_encoders/qwen_3_4b", "vae/ae")
    )
    for file in (model, clip, vae):
        file.parent.mkdir(parents=True)
    shutil.copy(models.FOLDER / "z-image/diffusion_pytorch_model.safetensors", model)
    autoencoder, config = models.autoencoder(), json.loads((models.FOLDER / "z-image/config.json").read_text())
    config["latents"] = autoencoder.config.scaling_factor, autoencoder.config.shift_factor
    model.with_suffix(".json").write_text(json.dumps(config))
    clip.write_text(json.dumps({"name": models.LANGUAGE_MODEL, "chat": models.CHAT}))
    with vae.open("wb") as file:
        torch.export.save(torch.export.export(autoencoder.decoder, (torch.zeros(1, 8, 12, 12),)), file)


def set_widgets(page, kind, **values):
    script = """([kind, values]) => {
        const [node] = app.graph.findNodesByType(kind)
        for (const widget of node.widgets) widget.value = values[widget.name] ?? widget.value
    }"""
    page.evaluate(script, [kind, values])


def test_from_a_template_to_a_picture_without_the_thing(browser, tmp_path):
    def queue(report):
        before = set(Path(tmp_path, "output").glob("*.png"))
        with page.expect_response(lambda response: "/view?" in response.url and "type=output" in response.url):
            page.keyboard.press("Control+Enter")
        expect(page.locator(".orthoneg-report")).to_contain_text(report)
        (file,) = set(Path(tmp_path, "output").glob("*.png")) - before
        return reader.read(Image.open(file))

    install_models(tmp_path / "models")
    (tmp_path / "user/default").mkdir(parents=True)
    (tmp_path / "user/default/comfy.settings.json").write_text(json.dumps(SETTINGS))
    with host.serving(tmp_path, "trained_loaders.py") as address:
        page = browser.new_page(viewport={"width": 1800, "height": 1000})
        page.set_default_timeout(90_000)
        page.route(lambda url: not url.startswith(address), lambda route: route.abort())
        page.goto(address)
        page.get_by_role("button", name="Templates").first.click()
        page.get_by_role("dialog").get_by_text("orthoneg", exact=True).first.click()
        page.get_by_role("dialog").get_by_text("z_image_turbo").first.click()
        box, prompt = page.get_by_placeholder("What to keep out"), page.get_by_placeholder("Prompt, for the positive")
        expect(prompt).to_have_value("A bathroom without a bathtub")
        set_widgets(page, "EmptySD3LatentImage", width=96, height=96)  # its latents are half as coarse
        set_widgets(page, "KSampler", seed=SEED)
        moved = queue('Moved "bathtub" to the negative. The prompt is now "A bathroom".')
        prompt.fill("A bathroom")
        plain = queue("Off: the negative names nothing.")
        box.fill("bathtub")
        guided = queue("Guided 8 of 8 steps: anchored, strength 1 (α 6).")
        assert (plain.scene, plain.has("bathtub"), plain.has("mirror")) == ("bathroom", True, True)
        for picture in (guided, moved):
            assert (picture.scene, picture.has("bathtub"), picture.has("mirror")) == ("bathroom", False, True)

        # The report is no part of a saved workflow, and one saved with the first node keeps its values.
        assert "Guided 8" not in page.evaluate("JSON.stringify(app.graph.serialize())")
        stored = json.loads((host.ROOT / "tests/stored/workflows-1/z_image_turbo.json").read_text())
        stored["nodes"][7]["widgets_values"] = [3.5, 0.25, 0.75, "a\nb", "c", True]
        script = "async (stored) => { await app.loadGraphData(stored); return (await app.graphToPrompt()).output[8] }"
        assert page.evaluate(script, stored)["inputs"] == {
            "model": ["1", 0], "negative": ["5", 0], "strength": 3.5, "start_percent": 0.25, "end_percent": 0.75,
            "positive_text": "a\nb", "negative_text": "c", "exact": True,
        }  # fmt: skip

        # So does one saved before the text node had a prompt.
        stored["nodes"][7] |= {"type": "OrthonegNegativePrompt", "inputs": stored["nodes"][7]["inputs"][:1]}
        stored["nodes"][7]["widgets_values"] = ["sink", 1.5, "mirror", "anchored", 0.25, 0.75, True]
        stored["links"] = [link for link in stored["links"] if link[3] != 8 or link[4] == 0]
        assert page.evaluate(script, stored)["inputs"] == {
            "model": ["1", 0], "negative": "sink", "strength": 1.5, "keep": "mirror", "method": "anchored",
            "start_percent": 0.25, "end_percent": 0.75, "exact": True, "prompt": "", "literal": False,
        }  # fmt: skip
