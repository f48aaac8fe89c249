"""A custom node in place of the loaders, which would need real checkpoints."""

from encoders import Clip
from small_models import build, latent


class SmallModel:
    RETURN_TYPES, FUNCTION = ("MODEL", "CLIP", "LATENT"), "make"
    INPUT_TYPES = classmethod(lambda cls: {"required": {"name": ("STRING",)}})

    def make(self, name):
        return build(name), Clip(name), latent(name)


NODE_CLASS_MAPPINGS = {"SmallModel": SmallModel}
