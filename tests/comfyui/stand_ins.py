"""Small stand-ins for the ways in which other packs of nodes reach into a model."""

from functools import partial
from unittest import mock

import torch


def around_calls(model, wrapper):
    model = model.clone()
    model.set_model_unet_function_wrapper(wrapper)
    return model


def with_attribute(model, name, value):
    """The network has it only during each call."""

    def wrapper(apply, call):
        with mock.patch.object(model.model.diffusion_model, name, value):
            return apply(call["input"], call["timestep"], **call["c"])

    return around_calls(model, wrapper)


def overridden(model, override):
    model = model.clone()
    model.model_options["transformer_options"]["optimized_attention_override"] = override
    return model


def tiled(model, batched):
    """Two tiles side by side. In one batch, the rows are tile 1's two sides and then tile 2's."""

    def wrapper(apply, call):
        def run(tiles):
            def for_tiles(x):
                if not torch.is_tensor(x):
                    return x
                fifths = x.chunk(5, -1) if x.ndim == 4 else None
                return torch.cat([torch.cat(fifths[tile], -1) if fifths else x for tile in tiles])

            conds = {name: for_tiles(x) for name, x in call["c"].items()}
            return apply(for_tiles(call["input"]), for_tiles(call["timestep"]), **conds).chunk(len(tiles))

        tiles = slice(2), slice(3, None)  # in fifths of the width
        left, right = run(tiles) if batched else (run([tile])[0] for tile in tiles)
        return torch.cat([left, call["input"][..., 4:6], right], -1)

    return around_calls(model, wrapper)


def flux_forward(network, call_block, patches, img, img_ids, txt, txt_ids, timesteps, y, guidance):
    """Returns the driving vector, and a function that runs all of the blocks. It passes no options."""
    from comfy.ldm.flux.layers import timestep_embedding

    times = (network.time_in, timesteps), (network.guidance_in, guidance)
    vec = sum(embed(timestep_embedding(x, 256)) for embed, x in times) + network.vector_in(y)
    shared = {"vec": vec, "pe": network.pe_embedder(torch.cat([txt_ids, img_ids], 1))}

    def through(kind, blocks, states):
        for index, block in enumerate(blocks):
            own = partial(call_block, block)
            patch = patches.get((kind, index), lambda arguments, extra: extra["original_block"](arguments))
            states = patch(states | shared, {"original_block": own})
        return states

    def blocks():
        states = through(
            "double_block", network.double_blocks, {"img": network.img_in(img), "txt": network.txt_in(txt)}
        )
        joint = through("single_block", network.single_blocks, {"img": torch.cat([states["txt"], states["img"]], 1)})
        return joint["img"][:, txt.shape[1] :]

    return vec, blocks


def block_patches(args, kwargs):
    """Older releases pass the options by position."""
    return kwargs.get("transformer_options", args[-1]).get("patches_replace", {}).get("dit", {})


def stock_block(call, given):
    if "txt" in given:
        return dict(zip(("img", "txt"), call(**given), strict=True))
    return {"img": call(given["img"], given["vec"], given["pe"])}


def cached(model, every, calls_patches):
    """Runs the blocks in one of `every` calls, and else reuses their output."""
    network, outputs = model.model.diffusion_model, []

    def forward(*args, **others):
        patches = block_patches(args, others) if calls_patches else {}
        vec, blocks = flux_forward(network, stock_block, patches, *args[:7])
        outputs.append(outputs[-1] if len(outputs) % every else blocks())
        return network.final_layer(outputs[-1], vec)

    return with_attribute(model, "forward_orig", forward)


def with_own_blocks(model):
    """Its text has each token twice, and its blocks go past the stock ones with a number for each token."""
    network = model.model.diffusion_model

    def forward(img, img_ids, txt, txt_ids, *args, **others):
        same = (txt[:, ::2] == txt[:, 1::2]).all(2, keepdim=True)

        def own_block(block, given):
            given = given | {"txt": given["txt"] * same} if "txt" in given else given
            return stock_block(partial(type(block).forward, block), given)

        patches = block_patches(args, others)
        vec, blocks = flux_forward(network, own_block, patches, img, img_ids, txt[:, ::2], txt_ids[:, ::2], *args[:3])
        return network.final_layer(blocks(), vec)

    model = model.clone()
    model.add_object_patch("diffusion_model.forward_orig", forward)
    return model


def one_module(model):
    """SD3's list of blocks becomes a list of one module that runs them all."""
    blocks = model.model.diffusion_model.joint_blocks

    class AllBlocks(torch.nn.Module):
        def forward(self, context, x, **others):
            for block in blocks:
                context, x = block(context, x, **others)
            return context, x

    return with_attribute(model, "joint_blocks", torch.nn.ModuleList([AllBlocks()]))


def with_cached_references(model, tokens):
    """For the literal reference: the references' keys and values stay as the first step's last pass had them."""
    stored, sigmas, model = {}, [], model.clone()

    def patch(q, k, v, extra_options, **others):
        sigmas.append(float(extra_options["sigmas"][0]))
        place = extra_options["block_type"], extra_options["block_index"]
        if sigmas[-1] == sigmas[0]:
            stored[place] = k[:, :, -tokens:].clone(), v[:, :, -tokens:].clone()
        k[:, :, -tokens:], v[:, :, -tokens:] = stored[place]
        return {}

    model.set_model_attn1_patch(patch)
    return model
