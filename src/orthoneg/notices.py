"""Hides what libraries say about optional parts, none of which our pipelines need."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

NOTICES = {  # for each logger, a part of the message
    "bitsandbytes.backends.cpu.ops": "from kernels-community",
    "diffusers.loaders.lora_base": "No LoRA keys associated to",  # most have none for the text encoder
    "diffusers.quantizers.torchao.torchao_quantizer": "Unable to import `torchao` Tensor objects",
    "torch.utils._pytree": "Calling register_constant() on Enum subclasses",
    "transformers.utils.import_utils": "requires torchvision (not installed); falling back",
}


@contextmanager
def without_notices() -> Iterator[None]:
    def passes(record: logging.LogRecord) -> bool:
        return NOTICES[record.name] not in record.getMessage()

    with ExitStack() as stack:
        for logger in map(logging.getLogger, NOTICES):
            logger.addFilter(passes)
            stack.callback(logger.removeFilter, passes)
        yield
