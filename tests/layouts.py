"""Writes diffusers' weights as the models' authors, ComfyUI and ComfyUI-GGUF publish them."""

import json
import re

import torch
from safetensors.torch import save_file

# Each family's renames, applied in turn. Weights whose names then differ only after "#" are one tensor, in that order.
QKV = {r"to_q\b": "qkv#0", r"to_k\b": "qkv#1", r"to_v\b": "qkv#2"}
TEXT_QKV = {r"add_q_proj": "qkv#0", r"add_k_proj": "qkv#1", r"add_v_proj": "qkv#2"}
FLUX = {
    r"^single_transformer_blocks": "single_blocks",
    r"^transformer_blocks": "double_blocks",
    r"^(double.*)attn\.(add_|norm_added|to_add)": r"\1txt_attn.\2",
    r"^(double.*)\.attn\.": r"\1.img_attn.",
    r"norm_(added_)?q\.weight": "norm.query_norm.scale",
    r"norm_(added_)?k\.weight": "norm.key_norm.scale",
    **QKV,
    **TEXT_QKV,
    r"to_out\.0|to_add_out": "proj",
    r"\.attn\.(qkv|to_qkv_mlp_proj)": ".linear1",
    r"proj_mlp": "linear1#3",
    r"\.(attn\.to_out|proj_out)": ".linear2",
    r"\.attn\.": ".",
    r"norm1\.linear": "img_mod.lin",
    r"norm1_context\.linear": "txt_mod.lin",
    r"\.norm\.linear": ".modulation.lin",
    r"\.ff\.": ".img_mlp.",
    r"\.ff_context\.": ".txt_mlp.",
    r"net\.0\.proj|linear_in": "0",
    r"net\.2|linear_out": "2",
    r"^x_embedder": "img_in",
    r"^context_embedder": "txt_in",
    r".*timestep_embedder": "time_in",
    r".*guidance_embedder": "guidance_in",
    r".*text_embedder": "vector_in",
    r"linear_1": "in_layer",
    r"linear_2": "out_layer",
    r"(_modulation\w*)\.linear": r"\1.lin",
    r"(norms\.\d+)\.weight": r"\1.scale",
    r"^proj_out": "final_layer.linear",
    r"^norm_out\.linear": "final_layer.adaLN_modulation.1",
}
SD3 = {
    r"^transformer_blocks(\.\d+)\.(?=.*(add_|norm_added|_context))": r"joint_blocks\1.context_block.",
    r"^transformer_blocks(\.\d+)\.": r"joint_blocks\1.x_block.",
    r"norm_(added_)?([qk])": r"ln_\2",
    **QKV,
    **TEXT_QKV,
    r"to_out\.0|to_add_out": "proj",
    r"norm1\w*\.linear": "adaLN_modulation.1",
    r"ff\w*\.net\.0\.proj": "mlp.fc1",
    r"ff\w*\.net\.2": "mlp.fc2",
    r"^pos_embed\.proj": "x_embedder.proj",
    r"^pos_embed\.pos_embed": "pos_embed",
    r".*\.t(imestep)?_embedder\.": "t_embedder.mlp.",
    r".*\.text_embedder\.": "y_embedder.mlp.",
    r"linear_1": "0",
    r"linear_2": "2",
    r"^proj_out": "final_layer.linear",
    r"^norm_out\.linear": "final_layer.adaLN_modulation.1",
}
Z_IMAGE = {r"^all_(\w+)\.2-1": r"\1", **QKV, r"to_out\.0": "out", r"norm_([qk])": r"\1_norm"}
KREA2 = {
    r"^transformer_blocks": "blocks",
    r"^text_fusion": "txtfusion",
    r"to_([qkv])\b": r"w\1",
    r"to_out\.0": "wo",
    r"to_gate": "gate",
    r"norm_([qk])\.weight": r"qknorm.\1norm.scale",
    r"\.ff\.": ".mlp.",
    r"norm1\.weight": "prenorm.scale",
    r"norm2\.weight": "postnorm.scale",
    r"^img_in": "first",
    r"^time_embed\.linear_1": "tmlp.0",
    r"^time_embed\.linear_2": "tmlp.2",
    r"^time_mod_proj": "tproj.1",
    r"^txt_in\.norm\.weight": "txtmlp.0.scale",
    r"^txt_in\.linear_1": "txtmlp.1",
    r"^txt_in\.linear_2": "txtmlp.3",
    r"^final_layer\.scale_shift_table": "last.modulation.lin",
    r"^final_layer\.norm\.weight": "last.norm.scale",
    r"^final_layer": "last",
    r"scale_shift_table": "mod.lin",
}
VAE = {
    r"down_blocks\.(\d)\.resnets": r"down.\1.block",
    r"down_blocks\.(\d)\.downsamplers\.0": r"down.\1.downsample",
    r"up_blocks\.(\d)": lambda found: f"up.{1 - int(found[1])}",  # the tiny ones have two levels
    r"\.upsamplers\.0": ".upsample",
    r"mid_block\.resnets\.(\d)": lambda found: f"mid.block_{int(found[1]) + 1}",
    r"resnets": "block",
    r"conv_norm_out": "norm_out",
}
RENAMES = {"Flux": FLUX, "Flux2": FLUX, "Chroma": FLUX, "SD3": SD3, "ZImage": Z_IMAGE, "Krea2": KREA2, "QwenImage": {}}


def renamed(weights, renames):
    groups = {}
    for name, weight in weights.items():
        for pattern, replacement in renames.items():
            name = re.sub(pattern, replacement, name)
        groups.setdefault(re.sub(r"#\d", "", name), {})[name] = weight
    return {name: torch.cat([g[x] for x in sorted(g)]) if len(g) > 1 else g.popitem()[1] for name, g in groups.items()}


def original(transformer):
    """Its weights, with the names and in the order of rows that its authors use."""
    family = type(transformer).__name__.removesuffix("Transformer2DModel")
    weights = renamed(transformer.state_dict(), RENAMES[family])
    last = f"joint_blocks.{transformer.config.get('num_layers', 0) - 1}.context_block.adaLN"
    for name, weight in weights.items():
        if name.startswith(("final_layer.adaLN", last)) and family != "ZImage":  # shift first, then scale
            weights[name] = weight.roll(len(weight) // 2, 0)
        elif name.endswith(".mod.lin"):
            weights[name] = weight.flatten()
    return weights


def is_linear(name, weight):
    return name.endswith(".weight") and weight.ndim == 2


def as_bytes(record):
    return torch.tensor(list(json.dumps(record).encode()), dtype=torch.uint8)


def scaled(weights, leaf, dtype=torch.float8_e4m3fn, rows=False):
    result = {}
    for name, weight in weights.items():
        if is_linear(name, weight):
            weight = weight.float()
            scale = weight.abs().amax(1 if rows else (0, 1)) / torch.finfo(dtype).max
            result[name.removesuffix("weight") + leaf] = scale
            weight = (weight / scale.reshape(-1, 1)).to(dtype)
        result[name] = weight
    return result


def layers_of(weights):
    return [name.removesuffix(".weight") for name, weight in weights.items() if is_linear(name, weight)]


def old_scaled_fp8(weights):
    inputs = {f"{layer}.scale_input": torch.ones(()) for layer in layers_of(weights)}
    return scaled(weights, "scale_weight") | inputs | {"scaled_fp8": torch.zeros(2, dtype=torch.float8_e4m3fn)}


def marked_fp8(weights, dtype=torch.float8_e4m3fn):
    form = {"format": str(dtype).removeprefix("torch.")}
    marks = {f"{layer}.comfy_quant": as_bytes(form) for layer in layers_of(weights)}
    marks |= {f"{layer}.input_scale": torch.tensor(0.01) for layer in layers_of(weights)}
    return scaled(weights, "weight_scale", dtype) | marks


def fp8_header(weights):
    """What newer files have in place of a mark on each layer."""
    layers = {layer: {"format": "float8_e4m3fn"} for layer in layers_of(weights)}
    return {"_quantization_metadata": json.dumps({"format_version": "1.0", "layers": layers})}


def prefixed(prefix, weights):
    return {prefix + name: weight for name, weight in weights.items()}


def save(weights, path, metadata=None):
    save_file({name: weight.contiguous().clone() for name, weight in weights.items()}, path, metadata)
    return path


def save_gguf(weights, path, kind="Q8_0"):
    """As llama.cpp leaves them: bfloat16 where rows do not fill its blocks, and no leading dimension of 1."""
    import gguf  # the GPU tests run without it

    writer, kinds = gguf.GGUFWriter(path, "flux"), gguf.GGMLQuantizationType
    for name, weight in weights.items():
        while weight.ndim > 1 and len(weight) == 1:
            weight = weight[0]
        own = kinds[kind] if weight.ndim == 2 and weight.shape[1] % 32 == 0 else kinds.BF16
        writer.add_tensor(name, gguf.quantize(weight.float().numpy(), own), raw_dtype=own)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
