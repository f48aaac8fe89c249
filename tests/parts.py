"""Tiny, random, offline parts of pipelines, all of their real classes."""

import diffusers
import peft
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

WORDS = "a A bathroom bathtub mirror beach umbrella trees sky red blue , with and blurry low quality extra fingers"
WIDTH = 16  # of every text encoder

CHAT = (
    "{% for m in messages %}{{ m.role }} "
    "{{ m.content if m.content is string else m.content[0].text }} end {% endfor %}"
    "{% if add_generation_prompt %}assistant{% endif %}"
)


class TextProcessor(PreTrainedTokenizerFast):
    """Stands in for the Qwen3-VL and Pixtral processors, which cannot be built without torchvision."""

    @property
    def tokenizer(self):
        return self

    def apply_chat_template(self, conversation, tokenize=False, **options):
        batch = conversation if isinstance(conversation[0], list) or not tokenize else [conversation]
        return super().apply_chat_template(batch, tokenize=tokenize, **options)


class EditProcessor(TextProcessor):
    """Likewise for Qwen-Image-Edit. The text encoder gets no pixels; the transformer still does."""

    def __call__(self, text, images, **options):
        return transformers.BatchFeature(
            {**super().__call__(text, **options), "pixel_values": None, "image_grid_thw": None}
        )


def tokenizer(template="$A", kind=PreTrainedTokenizerFast, **options):
    vocabulary = {word: index for index, word in enumerate(["<pad>", "</s>", "<s>", "<unk>", *WORDS.split()])}
    vocabulary["<|image_pad|>"] = len(vocabulary)
    core = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    core.add_special_tokens(["<|image_pad|>"])
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    core.post_processor = processors.TemplateProcessing(single=template, special_tokens=[("</s>", 1), ("<s>", 2)])
    return kind(tokenizer_object=core, pad_token="<pad>", unk_token="<unk>", chat_template=CHAT, **options)


def clip_tokenizer():
    return tokenizer("<s> $A </s>", model_max_length=9)


def t5_tokenizer():
    return tokenizer("$A </s>")


def layers(width=WIDTH):
    return {
        "vocab_size": 32,
        "hidden_size": width,
        "intermediate_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "initializer_range": 0.3,
    }


def clip(kind=transformers.CLIPTextModel, width=WIDTH):
    ids = {"bos_token_id": 2, "eos_token_id": 1, "pad_token_id": 0}
    return kind(transformers.CLIPTextConfig(**layers(width), **ids, projection_dim=width, initializer_factor=5.0))


def t5():
    config = transformers.T5Config(vocab_size=32, d_model=WIDTH, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
    return transformers.T5EncoderModel(config)


def language_model(depth=2):
    config = layers() | {"num_hidden_layers": depth}
    return transformers.Qwen3Model(transformers.Qwen3Config(**config, num_key_value_heads=2, head_dim=8))


def vision_language_model(depth=2):
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 1, 1]}
    text = layers() | {"num_key_value_heads": 2, "head_dim": 8, "rope_parameters": rope, "num_hidden_layers": depth}
    vision = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1, "out_hidden_size": WIDTH}
    config = transformers.Qwen3VLConfig(text_config=text, vision_config=vision | {"deepstack_visual_indexes": []})
    return transformers.Qwen3VLForConditionalGeneration(config)


def vae(kind=diffusers.AutoencoderKL, halvings=1, **options):
    defaults = {"latent_channels": 4} | ({"shift_factor": 0.1} if kind is diffusers.AutoencoderKL else {})
    return kind(
        down_block_types=("DownEncoderBlock2D",) * (halvings + 1),
        up_block_types=("UpDecoderBlock2D",) * (halvings + 1),
        block_out_channels=(4,) * (halvings + 1),
        mid_block_add_attention=False,
        layers_per_block=1,
        norm_num_groups=1,
        **defaults | options,
    )


def qwen_vae(kind=diffusers.AutoencoderKLQwenImage, halvings=1, **options):
    return kind(
        base_dim=4,
        z_dim=4,
        dim_mult=[1] * (halvings + 1),
        num_res_blocks=1,
        temperal_downsample=[False] * halvings,
        latents_mean=[0.0] * 4,
        latents_std=[1.0] * 4,
        **options,
    )


def enliven(model):
    """Fresh models have parameters at zero and hardly heed their attention, which would hide mistakes."""
    for name, weight in model.named_parameters():
        if not weight.any():
            torch.nn.init.normal_(weight, std=0.2)
        elif name.endswith(("to_v.weight", "add_v_proj.weight", "to_out.0.weight", "txt_in.linear_2.weight")):
            weight.mul_(3)
    return model


def add_lora(model):
    """On every linear layer, and strong enough to matter."""
    names = [name for name, module in model.named_modules() if isinstance(module, torch.nn.Linear)]
    model.add_adapter(peft.LoraConfig(r=2, lora_alpha=2, target_modules=names, init_lora_weights=False))
