"""Single files as people download them, tiny, in every layout of every family."""

import copy
from dataclasses import replace
from functools import cache, partial

import layouts
import pytest
import torch
from layouts import marked_fp8, old_scaled_fp8, original, prefixed, save, save_gguf, scaled
from parts import add_lora
from peft.utils import get_peft_model_state_dict
from reference import assert_matches, literal
from saved import settings
from tiny import FAMILIES

import orthoneg
from orthoneg import OrthonegError
from orthoneg.families import PRESETS
from orthoneg.loading import formats, pipelines, placement

NAMES = ["flux-dev", "flux2-klein", "z-image", "qwen-image", "krea2", "chroma", "sd3.5-large", "sd3.5-medium"]
COMFY = "model.diffusion_model."
DRAW = ("generate", "A bathroom", "-n", "bathtub", "--size", "32x32", "--steps", 2, "-o", "out.png")


@pytest.fixture(autouse=True)
def narrow_flux(monkeypatch):
    """diffusers' converters for FLUX.1 and Chroma split a single block's layer at the real model's width."""
    split = torch.split

    def in_proportion(weight, sizes, dim=0):
        real = sizes == (3072, 3072, 3072, 12288)
        return split(weight, [size * len(weight) // sum(sizes) for size in sizes] if real else sizes, dim)

    monkeypatch.setattr(torch, "split", in_proportion)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A family's folder, and a pipeline with other weights to write files from."""

    @cache
    def make(name):
        FAMILIES[name].build().save_pretrained(folder := tmp_path_factory.mktemp(name))
        return folder, FAMILIES[name].build(seed=1)

    return make


def in_fp8(weights):
    return {name: weight.to(torch.float8_e4m3fn) for name, weight in weights.items()}


def as_new_comfyui_saves(weights):
    flux = any(name.startswith("double_blocks") for name in weights)
    return prefixed(COMFY, layouts.renamed(weights, {r"\.scale$": ".weight"} if flux else {}))


# How to write the file, and the most that its rounding moves a weight, as a share of its tensor's largest.
LAYOUTS = {
    "bf16": (lambda w, path: save({k: v.bfloat16() for k, v in w.items()}, path), 2**-8),
    "saved by ComfyUI": (lambda w, path: save(as_new_comfyui_saves(w), path), 2**-8),
    "plain fp8": (lambda w, path: save(in_fp8(w), path), 2**-4),
    "scale_weight": (lambda w, path: save(prefixed(COMFY, old_scaled_fp8(w)), path), 2**-4),
    "comfy_quant": (lambda w, path: save(marked_fp8(w), path), 2**-4),
    "e5m2": (lambda w, path: save(marked_fp8(w, torch.float8_e5m2), path), 2**-3),
    "header": (lambda w, path: save(scaled(w, "weight_scale"), path, layouts.fp8_header(w)), 2**-4),
    "row scales": (lambda w, path: save(scaled(w, "weight_scale", rows=True), path), 2**-4),
    "gguf": (lambda w, path: save_gguf(w, path.with_suffix(".gguf")), 2**-6),
}


def weights_in_effect(model):
    """Those of linear layers are read off what the layers compute."""
    found = dict(model.state_dict())
    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Linear):
            unit = torch.eye(layer.in_features, dtype=torch.bfloat16) * 2**12  # which drowns the bias
            found[f"{name}.weight"] = layer(unit).T / 2**12
    return found


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", NAMES)
@torch.no_grad()
def test_every_layout_gives_the_original_weights(name, layout, model, tmp_path):
    (folder, source), (write, rounding) = model(name), LAYOUTS[layout]
    file = write(original(source.transformer), tmp_path / "a.safetensors")
    pipe = orthoneg.load(folder, transformer=file, dtype="bfloat16")
    found, expected = weights_in_effect(pipe.transformer), source.transformer.state_dict()
    assert found.keys() == expected.keys()
    for key, weight in expected.items():
        assert (found[key].float() - weight).abs().max() <= (rounding + 2**-7) * weight.abs().max() + 2**-9, key
    with orthoneg.suppress(pipe, "bathtub", strength=30):
        guided = FAMILIES[name].draw(pipe)
    assert guided.isfinite().all()
    assert not torch.equal(guided, FAMILIES[name].draw(pipe))


@pytest.mark.parametrize("layout", ["scale_weight", "comfy_quant", "gguf"])
@pytest.mark.parametrize("names", [original, lambda model: model.state_dict()], ids=["original", "diffusers"])
def test_a_quantised_file_in_float32_equals_the_reference(layout, names, model, tmp_path):
    (folder, source), flux = model("flux-dev"), FAMILIES["flux-dev"]
    pipe = orthoneg.load(folder, transformer=LAYOUTS[layout][0](names(source.transformer), tmp_path / "a.sft"))
    with orthoneg.suppress(pipe, "bathtub"):
        got = flux.draw(pipe)
    assert_matches(got, literal(flux, pipe, "A bathroom", {"bathtub": 2}), flux.draw(pipe))
    weight, right = pipe.transformer.x_embedder.weight, source.transformer.x_embedder.weight
    assert (weight - right).norm() < 0.05 * right.norm()


@pytest.fixture
def klein_fp8(model, tmp_path):
    folder, source = model("flux2-klein")
    file = save(marked_fp8(original(source.transformer)), tmp_path / "a.safetensors")
    return partial(orthoneg.load, folder, transformer=file, dtype="bfloat16")


def size(pipe):
    return sum(weight.nbytes for weight in pipe.transformer.parameters())


def test_fp8_stays_packed_unless_it_cannot(klein_fp8, monkeypatch):
    packed, draw = klein_fp8(), FAMILIES["flux2-klein"].draw
    monkeypatch.setattr(formats, "find_spec", lambda package: None)
    unpacked = klein_fp8()
    assert size(packed) < 0.55 * size(unpacked)
    assert (draw(packed) - draw(unpacked)).norm() < 0.03 * draw(unpacked).norm()
    monkeypatch.undo()
    assert size(klein_fp8(offload="sequential")) == size(unpacked)


@pytest.mark.parametrize(("bits", "share", "error"), [("8bit", 0.55, 0.05), ("4bit", 0.3, 0.3)])
def test_a_file_can_be_quantised_further(klein_fp8, bits, share, error):
    pipe, unpacked = klein_fp8(quantize=bits), klein_fp8(offload="sequential")
    pipe.text_encoder, draw = unpacked.text_encoder, FAMILIES["flux2-klein"].draw
    assert size(pipe) < share * size(unpacked)
    assert (draw(pipe) - draw(unpacked)).norm() < error * draw(unpacked).norm()


def test_packed_fp8_with_a_lora_offloading_and_compiling(klein_fp8, model, tmp_path):
    lora, draw = copy.deepcopy(model("flux2-klein")[1]), FAMILIES["flux2-klein"].draw
    add_lora(lora.transformer)
    lora.save_lora_weights(tmp_path, get_peft_model_state_dict(lora.transformer), weight_name="lora.safetensors")
    loras = [(tmp_path / "lora.safetensors", 1.0)]
    pipe, right = klein_fp8(loras=loras), draw(klein_fp8(loras=loras, offload="sequential"))
    assert (draw(pipe) - right).norm() < 0.1 * (draw(klein_fp8()) - right).norm()
    with orthoneg.suppress(pipe, "bathtub"):
        guided = draw(pipe)
        placement.apply_offload(pipe, torch.device("cpu"), "group")
        assert torch.equal(draw(pipe), guided)
    pipe = klein_fp8(loras=loras)
    pipelines.compile_blocks(pipelines.PipelineView(pipe), False, backend="eager")
    with orthoneg.suppress(pipe, "bathtub"):
        assert (draw(pipe) - guided).norm() < 0.03 * guided.norm()


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize(
    ("form", "layout", "options", "error"),
    [
        ("int8_tensorwise", "TensorWiseINT8Layout", {"per_channel": True}, 0.02),
        (
            "int8_tensorwise",
            "TensorWiseINT8Layout",
            {"per_channel": True, "convrot": True, "convrot_groupsize": 16},
            0.02,
        ),
        ("mxfp8", "TensorCoreMXFP8Layout", {}, 0.05),
        ("nvfp4", "TensorCoreNVFP4Layout", {}, 0.15),
    ],
)
@torch.no_grad()
def test_comfyuis_other_formats(form, layout, options, error, dtype, model, tmp_path):
    from comfy_kitchen.tensor import QuantizedTensor

    folder, source = model("flux2-klein")
    weights = original(source.transformer)
    for layer in ("double_blocks.0.img_attn.qkv", "single_blocks.0.linear1"):
        packed = QuantizedTensor.from_float(weights[f"{layer}.weight"].bfloat16(), layout, **options)
        weights |= packed.state_dict(f"{layer}.weight")
        weights[f"{layer}.comfy_quant"] = layouts.as_bytes({"format": form} | options)
    pipe = orthoneg.load(folder, transformer=save(weights, tmp_path / "a.safetensors"), dtype=dtype)
    x = torch.randn(5, 32).bfloat16()
    got, right = (p.transformer.transformer_blocks[0].attn.to_k for p in (pipe, source))
    assert 0 < (got(x.to(pipe.vae.dtype)) - right(x.float())).norm() < error * right(x.float()).norm()


def all_in_one(pipe, encoders):
    weights = prefixed(COMFY, original(pipe.transformer)) | {"model_sampling.sigmas": torch.ones(9)}
    for component, name in encoders.items():
        own = {k: v for k, v in getattr(pipe, component).state_dict().items() if "lm_head" not in k}
        if name.startswith("clip"):
            own = layouts.renamed(own, {r"^(?!text_)": "text_model."})
            own |= {"text_projection.weight": torch.zeros(8, 8)} if name == "clip_l" else {}
        elif name == "t5xxl":
            own = old_scaled_fp8({k: v for k, v in own.items() if "embed_tokens" not in k})
        else:
            own = layouts.renamed(own, {r"^(model\.)?(language_model\.)?": "model.", r"^model\.visual": "visual"})
        weights |= prefixed(f"text_encoders.{name}.transformer.", own) | {
            f"text_encoders.{name}.logit_scale": torch.ones(())
        }
    vae = pipe.vae.state_dict()
    return weights | prefixed("vae.", vae if "Qwen" in type(pipe.vae).__name__ else layouts.renamed(vae, layouts.VAE))


ENCODERS = {
    "flux-dev": {"text_encoder": "clip_l", "text_encoder_2": "t5xxl"},
    "sd3.5-large": {"text_encoder": "clip_l", "text_encoder_2": "clip_g", "text_encoder_3": "t5xxl"},
    "chroma": {"text_encoder": "t5xxl"},
    "flux2-klein": {"text_encoder": "qwen3_4b"},
    "z-image": {"text_encoder": "qwen3_4b"},
    "qwen-image": {"text_encoder": "qwen25_7b"},
    "krea2": {"text_encoder": "qwen3vl_4b"},
}


@pytest.mark.parametrize("name", ENCODERS)
def test_an_all_in_one_file_brings_its_own_encoders_and_vae(name, model, tmp_path):
    source = model(name)[1]
    FAMILIES[name].build().save_pretrained(tmp_path / "configs")
    for weights in tmp_path.glob("configs/*/*.safetensors"):
        weights.unlink()
    file = save(all_in_one(source, ENCODERS[name]), tmp_path / "aio.safetensors")
    pipe = orthoneg.load(tmp_path / "configs", transformer=file)
    for component, module in placement.modules_of(source).items():
        found, rounding = getattr(pipe, component).state_dict(), 0.05 * (ENCODERS[name].get(component) == "t5xxl")
        for key, weight in module.state_dict().items():
            if (name, component, key) == ("sd3.5-large", "text_encoder", "text_projection.weight"):
                weight = torch.eye(len(weight))
            assert "lm_head" in key or (found[key] - weight).float().norm() <= rounding * weight.float().norm(), key
    assert FAMILIES[name].draw(pipe).isfinite().all()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("names", [original, lambda model: model.state_dict()], ids=["original", "diffusers"])
def test_weights_that_are_missing_unused_or_misshapen_are_named(name, names, model, tmp_path):
    folder, source = model(name)
    weights = names(source.transformer)
    first, *_, last = (key for key, weight in weights.items() if weight.ndim == 2 and not key[0].startswith("_"))

    def refusal(changed):
        with pytest.raises(OrthonegError, match="do not fit") as caught:
            pipelines.resolve(str(folder), pipelines.LoadOptions(transformer=save(changed, tmp_path / "a.safetensors")))
        return str(caught.value)

    assert "Not used by the model: stray.weight." in refusal(weights | {"stray.weight": torch.ones(2, 2)})
    lacking = refusal({key: weight for key, weight in weights.items() if key not in (first, last)})
    assert lacking.partition("Missing: ")[2].partition(". ")[0].count(", ") == 1
    assert "Not used" not in lacking
    assert "Wrong shape: " in refusal(weights | {last: weights[last][:, 1:]})


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("text_encoders.t5xxl.transformer.stray.weight", "text_encoder_2 of a.safetensors.*Not used.*stray.weight"),
        ("vae.decoder.stray.weight", "vae of a.safetensors.*Not used.*decoder.stray.weight"),
        ("text_encoders.clip_g.transformer.x", "Not used.*text_encoders.clip_g"),
        ("controlnet.x", "Not used.*controlnet.x"),
        ("text_encoders.clip_l.transformer.text_model.final_layer_norm.bias", "Missing: .*final_layer_norm.bias"),
        ("vae.decoder.conv_in.bias", "Missing: decoder.conv_in.bias"),
    ],
)
def test_so_are_those_of_an_all_in_one_file(key, message, model, tmp_path):
    folder, source = model("flux-dev")
    weights = all_in_one(source, ENCODERS["flux-dev"])
    if weights.pop(key, None) is None:
        weights[key] = torch.ones(2, 2)
    with pytest.raises(OrthonegError, match=message):
        orthoneg.load(folder, transformer=save(weights, tmp_path / "a.safetensors"))


def test_a_file_marked_for_zero_cond_t_needs_a_model_with_it(model, tmp_path):
    folder, source = model("qwen-image")
    file = save(
        prefixed(COMFY, original(source.transformer)) | {"__index_timestep_zero__": torch.ones(0)}, tmp_path / "a.sft"
    )
    with pytest.raises(OrthonegError, match="needs zero_cond_t"):
        orthoneg.load(folder, transformer=file)
    pipe = FAMILIES["qwen-image"].build()
    pipe.transformer.register_to_config(zero_cond_t=True)
    pipe.save_pretrained(tmp_path / "2511")
    assert torch.equal(
        orthoneg.load(tmp_path / "2511", transformer=file).transformer.img_in.bias, source.transformer.img_in.bias
    )


@pytest.mark.parametrize(
    ("name", "layers", "key"),
    [
        (
            "flux-dev",
            ["double_blocks.0.img_attn.proj", "final_layer.linear", "final_layer.adaLN_modulation.1", "txt_in"],
            lambda x: "lora_unet_" + x.replace(".", "_"),
        ),
        ("z-image", ["layers.0.attention.qkv", "layers.1.attention.out"], lambda x: f"diffusion_model.{x}"),
    ],
    ids=["kohya's outer layers", "fused attention"],
)
def test_a_lora_with_the_authors_names_equals_merging_it(name, layers, key, model, tmp_path):
    (folder, source), lora, draw = model(name), {}, FAMILIES[name].draw
    weights = original(source.transformer)
    plain = save(weights, tmp_path / "plain.safetensors")
    for layer in layers:
        rows, columns = weights[f"{layer}.weight"].shape
        up, down = torch.randn(rows, 2) / 4, torch.randn(2, columns) / 4
        lora |= {
            f"{key(layer)}.lora_up.weight": up,
            f"{key(layer)}.lora_down.weight": down,
            f"{key(layer)}.alpha": torch.tensor(1.0),
        }
        weights[f"{layer}.weight"] = weights[f"{layer}.weight"] + up @ down / 2
    merged = orthoneg.load(folder, transformer=save(weights, tmp_path / "merged.safetensors"))
    got = orthoneg.load(folder, transformer=plain, loras=[(save(lora, tmp_path / "lora.safetensors"), 1)])
    assert_matches(draw(got), draw(merged), draw(orthoneg.load(folder, transformer=plain)))
    for dropped in ("lora_te3_encoder_block_0.lora_up.weight", f"{key(layers[0])}.dora_scale"):
        with pytest.raises(OrthonegError, match=dropped):
            orthoneg.load(folder, loras=[(save(lora | {dropped: up}, tmp_path / "more.safetensors"), 1)])


BYTES = torch.ones(4, 4, dtype=torch.uint8)
SCALED = torch.full((4, 4), 448).to(torch.float8_e4m3fn)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"a.weight": BYTES, "a.weight.quant_state.bitsandbytes__nf4": BYTES}, "quantised with bitsandbytes"),
        ({"a.qweight": BYTES, "a.wscales": BYTES}, "Nunchaku"),
        ({"a.weight": BYTES, "a.comfy_quant": layouts.as_bytes({"format": "convrot_w4a4"})}, "with convrot_w4a4"),
        ({"a.weight": BYTES.to(torch.int8), "a.weight_scale": torch.ones(())}, "int8 of no declared format"),
        ({"a.weight": SCALED, "a.weight_scale": torch.ones(2, 2)}, "a.weight_scale is (2, 2)"),
        ({"a.weight": SCALED, "b.weight": SCALED, "b.scale_weight": torch.ones(())}, "Missing: a.weight_scale"),
        ({"lora_unet_a.lora_down.weight": torch.ones(2, 2)}, "is a LoRA"),
        ({"encoder.block.0.weight": torch.ones(2, 2)}, "cannot tell which model"),
    ],
)
def test_what_cannot_load_is_refused_by_name_with_no_download(weights, message, refusal, monkeypatch):
    monkeypatch.delattr(pipelines, "find_source")
    assert message in refusal(*DRAW, "--model", save(weights, "a.safetensors"))


def test_damaged_files_and_other_kinds_are_refused(refusal, tmp_path, monkeypatch):
    monkeypatch.delattr(pipelines, "find_source")
    file = save({"a.weight": torch.ones(9, 9)}, tmp_path / "a.safetensors")
    for content in (file.read_bytes()[:-5], b"<html>Sign in</html>", b""):
        file.write_bytes(content)
        assert "download it again" in refusal(*DRAW, "--model", file)
    assert "does not end in .safetensors" in refusal(*DRAW, "--model", file.rename("a.ckpt"))
    assert "TQ1_0 weights" in refusal(*DRAW, "--model", ternary_gguf(tmp_path / "a.gguf"))


def ternary_gguf(path):
    return save_gguf({"a.weight": torch.ones(2, 256)}, path, "TQ1_0")


def test_a_file_alone_brings_its_models_settings(cli, model, monkeypatch):
    folder, source = model("flux-schnell")
    monkeypatch.setitem(PRESETS, "flux-schnell", replace(PRESETS["flux-schnell"], source=str(folder)))
    save(as_new_comfyui_saves(marked_fp8(original(source.transformer))), "mine.safetensors")
    assert cli(*DRAW[:6], "--model", "mine.safetensors", "-o", "out.png").status == 0
    assert settings("out.png").items() >= {"steps": 4, "strength": 2, "transformer": "mine.safetensors"}.items()
