"""Loading SDXL, Anima and H3 Image: folders, single files, LoRAs and the Hub."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import cross_presets
import diffusers
import huggingface_hub
import layouts
import numpy as np
import pytest
import torch
from cross_presets import NAMES, command, picture
from hub import serving
from safetensors.torch import save_file
from saved import settings

import orthoneg
from orthoneg.families import PRESETS
from orthoneg.loading.identify import identify

folders, small, drawn = cross_presets.folders, cross_presets.small, cross_presets.drawn  # fixtures


def test_h3_image_beside_its_authors_weights(folders, tmp_path):
    folder = shutil.copytree(folders("h3-image"), tmp_path / "copy")
    (folder / "transformer").rename(folder / "transformer_diffusers")
    (folder / "transformer").mkdir()
    (folder / "model_index.json").write_text('{"_class_name": "MiniMaxH3ImagePipeline"}')
    index = json.loads((file := folder / "modular_model_index.json").read_text())
    index["transformer"][2] |= {"pretrained_model_name_or_path": str(folder), "subfolder": "transformer_diffusers"}
    file.write_text(json.dumps(index))
    assert orthoneg.load(folder).transformer.config.hidden_size == 24


def unet_name(name):
    """In its authors' layout, for the tiny U-Net: one layer in each block on the way down, and two on the way up."""

    def block(found):
        side, level, kind, index = found[1], int(found[2]), found[3], int(found[4])
        if kind.endswith("samplers"):
            return f"input_blocks.{2 * level + 2}.0.op" if side == "down" else f"output_blocks.{2 * level + 1}.2.conv"
        place = f"input_blocks.{2 * level + 1}" if side == "down" else f"output_blocks.{2 * level + index}"
        return f"{place}.{int(kind == 'attentions')}"

    if "resnets" in name:
        inner = {"norm1": "in_layers.0", "conv1": "in_layers.2", "norm2": "out_layers.0", "conv2": "out_layers.3"}
        inner |= {"time_emb_proj": "emb_layers.1", "conv_shortcut": "skip_connection"}
        name = re.sub("|".join(inner), lambda found: inner[found[0]], name)
    outer = {"conv_in": "input_blocks.0.0", "conv_norm_out": "out.0", "conv_out": "out.2"}
    outer |= {f"time_embedding.linear_{n}": f"time_embed.{2 * n - 2}" for n in (1, 2)}
    outer |= {f"add_embedding.linear_{n}": f"label_emb.0.{2 * n - 2}" for n in (1, 2)}
    outer |= {f"mid_block.{x}": f"middle_block.{n}" for n, x in enumerate(["resnets.0", "attentions.0", "resnets.1"])}
    name = re.sub("|".join(outer), lambda found: outer[found[0]], name)
    return re.sub(r"(down|up)_blocks\.(\d)\.(\w+)\.(\d)(\.conv(?=\.))?", block, name)


OPEN_CLIP = {
    r"^text_model\.": "", r"encoder\.layers": "transformer.resblocks", "final_layer_norm": "ln_final",
    r"layer_norm(\d)": r"ln_\1", "fc1": "c_fc", "fc2": "c_proj", "self_attn": "attn",
    r"embeddings\.position_embedding\.weight": "positional_embedding", r"embeddings\.": "",
}  # fmt: skip
ANIMA = {
    "transformer_blocks": "blocks", "attn1": "self_attn", "attn2": "cross_attn", r"to_([qkv])": r"\1_proj",
    r"to_out\.0": "output_proj", r"norm_([qk])": r"\1_norm", r"ff\.net\.0\.proj": "mlp.layer1",
    r"ff\.net\.2": "mlp.layer2", r"norm1\.linear_": "adaln_modulation_self_attn.",
    r"norm2\.linear_": "adaln_modulation_cross_attn.", r"norm3\.linear_": "adaln_modulation_mlp.",
    r"norm_out\.linear_": "final_layer.adaln_modulation.", "^proj_out": "final_layer.linear",
    r"time_embed\.t_embedder": "t_embedder.1", r"time_embed\.norm": "t_embedding_norm",
    r"patch_embed\.proj": "x_embedder.proj.1",
}  # fmt: skip


def renamed(name, renames):
    for old, new in renames.items():
        name = re.sub(old, new, name)
    return name


def all_in_one(pipe):
    big = {renamed(name, OPEN_CLIP): weight for name, weight in pipe.text_encoder_2.state_dict().items()}
    for name in [name for name in big if "q_proj" in name]:
        big[name.replace("q_proj.", "in_proj_")] = torch.cat([big.pop(name.replace("q_", f"{x}_")) for x in "qkv"])
    big |= {"text_projection": big.pop("text_projection.weight").T, "logit_scale": torch.ones(())}
    return (
        {f"model.diffusion_model.{unet_name(name)}": weight for name, weight in pipe.unet.state_dict().items()}
        | layouts.prefixed("conditioner.embedders.0.transformer.text_model.", pipe.text_encoder.state_dict())
        | layouts.prefixed("conditioner.embedders.1.model.", big)
        | layouts.prefixed("first_stage_model.", pipe.vae.state_dict())
    )


def anima_file(pipe):
    weights = {f"net.{renamed(name, ANIMA)}": weight for name, weight in pipe.transformer.state_dict().items()}
    return weights | layouts.prefixed("net.llm_adapter.", pipe.text_conditioner.state_dict())


def save(weights, name):
    save_file({key: weight.contiguous() for key, weight in weights.items()}, name)
    return Path(name)


@pytest.mark.parametrize(("name", "layout"), [("sdxl", all_in_one), ("anima", anima_file)])
def test_a_single_file_loads_whole_or_is_refused_by_name(name, layout, folders, refusal):
    pipe = orthoneg.load(folders(name))
    for part in (
        ("unet", "vae", "text_encoder", "text_encoder_2") if name == "sdxl" else ("transformer", "text_conditioner")
    ):
        for weight in getattr(pipe, part).parameters():
            weight.data *= 1.1
    weights = layout(pipe)
    mine = orthoneg.load(folders(name), transformer=save(weights, "mix.safetensors"))
    assert abs(picture(mine) - picture(pipe)).max() < 0.01
    places = ["model.diffusion_model", "conditioner.embedders.1.model"] if name == "sdxl" else ["net.llm_adapter"]
    for place in places:
        file = save(weights | {f"{place}.stray": torch.ones(2)}, "more.safetensors")
        assert "stray" in refusal(*command(folders(name), "--transformer", file))
    if name == "sdxl":
        file = save(weights | {"v_pred": torch.ones(0), "ztsnr": torch.ones(0)}, "v.safetensors")
        config = orthoneg.load(folders(name), transformer=file).scheduler.config
        assert (config.prediction_type, config.rescale_betas_zero_snr) == ("v_prediction", True)


def test_which_model_a_lone_file_is():
    shapes = {"label_emb.0.0.weight": torch.empty(1280, 2816, device="meta")}
    files = "sd_xl_base_1.0", "sd_xl_turbo_1.0_fp16", "sdxl_lightning_4step", "dmd2_sdxl_4step_unet_fp16"
    found = [identify(Path(f"{file}.safetensors"), shapes) for file in files]
    assert found == ["sdxl", "sdxl-turbo", "sdxl-lightning", "sdxl-dmd2"]
    with pytest.raises(orthoneg.OrthonegError, match="`model` sdxl or sdxl-turbo"):
        identify(Path("sdxl_lightning_8step.safetensors"), shapes)
    adapter = {"llm_adapter.out_proj.weight": torch.empty(1024, 1024, device="meta")}
    assert identify(Path("mix.safetensors"), adapter) == "anima"


KOHYA = {
    "sdxl": {
        "unet": lambda name: f"unet.{unet_name(name + '.')[:-1]}",
        "text_encoder": lambda name: f"te1.text_model.{name}",
        "text_encoder_2": lambda name: f"te2.{name}",
    },
    "anima": {
        "transformer": lambda name: f"unet.{renamed(name, ANIMA)}",
        "text_conditioner": lambda name: f"unet.llm_adapter.{name}",
    },
}


@pytest.mark.parametrize("name", KOHYA)
def test_a_kohya_lora_equals_its_merged_weights(name, folders, refusal):
    """Its layers differ in rank and in alpha."""
    merged, weights = orthoneg.load(folders(name)), {}
    torch.manual_seed(0)
    for part, rename in KOHYA[name].items():
        kinds = torch.nn.Linear | torch.nn.Conv2d
        layers = [(path, x.weight) for path, x in getattr(merged, part).named_modules() if isinstance(x, kinds)]
        for index, (path, weight) in enumerate(x for x in layers if x[0] != "text_projection"):
            key, rank, alpha = "lora_" + rename(path).replace(".", "_"), 2 + bool(index % 3), 1.0 + index % 2
            down, up = torch.randn(rank, *weight.shape[1:]) / 8, torch.randn(len(weight), rank) / 8
            weight.data += 0.5 * alpha / rank * (up @ down.flatten(1)).view_as(weight)
            weights |= {f"{key}.lora_down.weight": down, f"{key}.alpha": torch.tensor(alpha)}
            weights[f"{key}.lora_up.weight"] = up.view(*up.shape, *[1] * (weight.ndim - 2))
    pipe = orthoneg.load(folders(name), loras=[(save(weights, "style.safetensors"), 0.5)])
    assert abs(picture(pipe) - picture(merged)).max() < 0.1
    block = "middle_block_1_transformer_blocks_7_attn1_to_q" if name == "sdxl" else "blocks_7_self_attn_q_proj"
    few = {key: weight for key, weight in weights.items() if re.search("_0_(attn1_to_q|self_attn_q)", key)}
    stray = {f"lora_unet_{block}.lora_{x}.weight": torch.ones(2, 2) for x in ("down", "up")}
    assert "blocks.7.attn1" in refusal(*command(folders(name), "--lora", save(few | stray, "more.safetensors")))
    stray = {f"lora_unet_{block}.hada_w1_a": torch.ones(2, 2)}
    assert "hada_w1_a" in refusal(*command(folders(name), "--lora", save(few | stray, "loha.safetensors")))


@pytest.mark.parametrize("name", NAMES)
def test_quantised(name, folders):
    pipe = orthoneg.load(folders(name), quantize="8bit" if name == "anima" else "4bit")
    assert (pipe.unet if name == "sdxl" else pipe.transformer).hf_quantizer
    small = {"min_generation_area": 1024} if name == "h3-image" else {}
    with orthoneg.suppress(pipe, "bathtub"):
        assert np.isfinite(picture(lambda **call: pipe(**call, **small))).all()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Points the Hub's client at an address. Returns its cache."""

    def point(address):
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        own = {"ENDPOINT": address, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_CACHE": str(tmp_path / "cache")}
        own["HF_HUB_ETAG_TIMEOUT"] = huggingface_hub.constants.DEFAULT_ETAG_TIMEOUT  # a mirror's may be far longer
        for name, value in (own | {"HF_HUB_OFFLINE": False, "HF_HUB_DISABLE_XET": True}).items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", address)
        return tmp_path / "cache"

    return point


def test_distilled_presets_fetch_one_file_and_the_rest_in_float16(folders, hub, drawn, cli, tmp_path, monkeypatch):
    pipe, repo = orthoneg.load(folders("sdxl")), shutil.copytree(folders("sdxl"), tmp_path / "repo")
    pipe.save_pretrained(repo, variant="fp16")
    for weight in pipe.unet.parameters():
        weight.data *= 1.1
    for name in ("sdxl-lightning", "sdxl-dmd2"):
        save(pipe.unet.state_dict(), repo / PRESETS[name].file)
        monkeypatch.setitem(PRESETS, name, replace(PRESETS[name], source=f"me/tiny-{name}", base="me/tiny"))
    with serving(repo) as address:
        cache = hub(address)
        said = [cli(*command("sdxl-dmd2", "--dtype", "float32")).err for _ in range(2)]
        assert "me/tiny-sdxl-dmd2, with the rest of me/tiny: about 7 GB. Licence: CC BY-NC" in said[0]
        assert "Downloading" not in said[1]
        fetched = {f"{file.parent.name}/{file.name}" for file in cache.glob("*tiny/snapshots/*/**/*.safetensors")}
        encoders = {f"text_encoder{x}/model.fp16.safetensors" for x in ("", "_2")}
        assert fetched == encoders | {"vae/diffusion_pytorch_model.fp16.safetensors"}
        picture(dmd2 := orthoneg.load("sdxl-dmd2", dtype="float32"))
        assert isinstance(dmd2.scheduler, diffusers.LCMScheduler)
        assert dmd2.scheduler.timesteps.tolist() == [999, 749, 499, 249]
        expected = picture(lambda **call: pipe(**call, num_inference_steps=4, guidance_scale=0))
        assert abs(drawn("sdxl-lightning", "-s", 0, "--dtype", "float32") - expected).max() < 0.51
    assert settings("out.png")["model"] == "me/tiny-sdxl-lightning"


def test_a_fine_tune_without_float16_files(folders, hub):
    with serving(folders("sdxl")) as address:
        hub(address)
        assert np.array_equal(
            picture(orthoneg.load("me/tiny", dtype="float32")), picture(orthoneg.load(folders("sdxl")))
        )
