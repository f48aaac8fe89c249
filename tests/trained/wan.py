"""Runs a method in Wan's cross-attention, for measuring it there. orthoneg itself does not take Wan."""

from contextlib import ExitStack, contextmanager

import torch

from orthoneg.guidance.attention import Guidance
from orthoneg.guidance.gates import gates_for
from orthoneg.guidance.kernels import Attended, attend


@contextmanager
def guiding(transformer, method, texts, strengths):
    """`texts` has (batch, tokens, features) for each negative, then for any blank."""
    contexts = [transformer.condition_embedder.text_embedder(text) for text in texts]
    gates = gates_for(strengths, len(transformer.blocks))

    def guide(index, attn, args):
        def heads(x):
            return x.unflatten(2, (attn.heads, -1)).transpose(1, 2)

        q = heads(attn.norm_q(attn.to_q(args[0])))
        prompt, *others = (
            attend(q, heads(attn.norm_k(attn.to_k(x))), heads(attn.to_v(x))) for x in [args[1], *contexts]
        )
        image = Attended(torch.zeros_like(q), torch.full_like(prompt.lse, -1e4))  # so that each text's share is 1
        Guidance(method, strengths, block=index, gates=gates).guide_(image, prompt, others, prompt.out)
        return attn.to_out[0](image.out.transpose(1, 2).flatten(2))

    with ExitStack() as stack:
        for index, block in enumerate(transformer.blocks):
            stack.enter_context(block.attn2.register_forward_hook(lambda m, args, _, i=index: guide(i, m, args)))
        yield
