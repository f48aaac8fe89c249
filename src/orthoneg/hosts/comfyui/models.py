"""Finds a ComfyUI model's family, and its joint blocks."""

import sys
from typing import Any, NamedTuple

from torch import nn

from ...engine.patches import parameter_names, unwrapped
from ...errors import OrthonegError
from ...families import FAMILIES
from ...families.base import Blocks, ComfyUIAdapter, Family


def find_family(model: Any, network: Any) -> tuple[Family, ComfyUIAdapter]:
    """`model` is a ComfyUI BaseModel."""
    known = [(family, family.comfyui) for family in FAMILIES.values() if family.comfyui]
    name, config, kind = (type(part).__name__ for part in (model, model.model_config, unwrapped(network)))
    for family, adapter in known:
        if (adapter.model, adapter.config or config) == (name, config):
            if kind != adapter.network:
                raise OrthonegError(
                    f"cannot guide this {family.name} model: its loader or another node has replaced the network with "
                    f"{kind}, whose attention is out of reach. Load it with ComfyUI's own loader, or as GGUF."
                )
            return family, adapter
    raise OrthonegError(f"cannot guide {name} ({kind}). The nodes know {', '.join(f.name for f, _ in known)}.")


class Block(NamedTuple):
    place: int
    names: Blocks
    positional: tuple[str, ...]


class Network:
    """As it is when a sampler starts. Step caches swap its parts around each call."""

    def __init__(self, model: Any) -> None:
        self.module: Any = unwrapped(model.diffusion_model)
        self.family, self.adapter = find_family(model, self.module)
        self.forwards = own_forwards(self.module)
        self.blocks: dict[nn.Module, Block] = {}
        try:
            self.read_parts()
        except (AttributeError, LookupError) as error:
            message = f"this ComfyUI builds {self.family.name} in a way that orthoneg does not know yet ({error})"
            raise OrthonegError(f"{message}. Update orthoneg.") from error

    def read_parts(self) -> None:
        adapter = self.adapter
        self.lists = {names.name: getattr(self.module, names.name) for names in adapter.blocks}
        for names in adapter.blocks:
            for block in map(unwrapped, self.lists[names.name]):
                positional = names.positional or parameter_names(type(block).forward)
                if names.text not in positional:
                    raise LookupError(f"a block takes no {names.text}")
                self.blocks[block] = Block(len(self.blocks), names, positional)
        home, self.attention_name = adapter.attention.rsplit(".", 1)
        self.attention_home = sys.modules[home]
        getattr(self.attention_home, self.attention_name)
        self.modulators = adapter.modulators(self.module) if adapter.modulators else []
        self.embedder = getattr(self.module, adapter.pooled_embedder) if adapter.modulators else None

    def is_patched(self) -> bool:
        swapped = any(getattr(self.module, name) is not blocks for name, blocks in self.lists.items())
        return swapped or any(own_forwards(module) for module in (self.module, *self.blocks))


def own_forwards(module: nn.Module) -> dict[str, Any]:
    """What other nodes have put in place of its class's."""
    return {name: x for name, x in vars(module).items() if name.lstrip("_").startswith("forward") and callable(x)}
