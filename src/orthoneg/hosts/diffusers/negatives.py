"""The texts that one call of a pipeline carries beside its prompt: concepts, the blank, and the texts to keep."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ...engine.stream import keys_by_block
from ...engine.texts import Text, in_threes, pack, thinned
from ...errors import OrthonegError
from ...guidance.folding import FOLDED_DTYPES
from ...guidance.settings import Settings
from .blocks import prepare
from .cross import contexts
from .embeddings import Embeddings
from .encoding import THINNED, encode_text, options_of
from .pipeline import Call, PipelineView

Key = str | Embeddings
Rows = list[tuple[Embeddings, Text]]  # one for each row of the batch


class Negatives:
    """Each is encoded and prepared once, and so is each arrangement of them."""

    def __init__(self, view: PipelineView, keys: Iterable[Key], settings: Settings, call: Call) -> None:
        self.view, self.settings, method = view, settings, settings.method
        prompt, options = view.prompt_embeds(call.inputs), options_of(view, call)
        # Each concept of a list would else cost as much as a whole padded prompt.
        self.thins = method.anchors and view.family.padding == "kept" and not settings.exact
        options |= {THINNED: True} if self.thins and prompt.dtype in FOLDED_DTYPES else {}
        self.embeddings: dict[Key, Embeddings] = {}
        for key in dict.fromkeys(keys):
            embeddings = encode_text(view, key, options, method.padded, call.memo) if isinstance(key, str) else key
            if embeddings.prompt_embeds.shape[2:] != (features := view.text_features(call.inputs)):
                raise OrthonegError(
                    f"the negative's tokens have the shape {tuple(embeddings.prompt_embeds.shape[2:])}, "
                    f"but the prompt's have {features}"
                )
            padded = method.padded or view.family.padding == "kept"
            self.embeddings[key] = embeddings.like(prompt) if padded else embeddings.like(prompt).unpadded()
        self.prepare(call)

    def prepare(self, call: Call) -> None:
        method = self.settings.method
        fold = method.folds and not self.settings.exact
        texts = {key: prepare(self.view, call, embeddings, fold) for key, embeddings in self.embeddings.items()}
        self.texts = texts if method.end_tokens else {key: replace(text, counted=None) for key, text in texts.items()}
        self.rows: dict[tuple[Key, ...], Rows] = {}
        self.packs: dict[tuple[int, ...], Any] = {}  # by the ids of the rows

    def for_rows(self, *keys: Key) -> Rows:
        if keys not in self.rows:
            texts = [self.texts[key] for key in keys]
            embeddings = [self.embeddings[key] for key in keys]
            if self.thins:
                texts = thinned(texts)
            elif self.view.family.in_threes and self.settings.method.folds and not self.settings.exact:
                texts = in_threes(texts)
            self.rows[keys] = list(zip(embeddings, texts, strict=True))
        return self.rows[keys]

    def packed(self, call: Call, negatives: list[Rows], multiple: int) -> Any:
        """As the family's kind of attention takes them."""
        if (key := tuple(map(id, negatives))) not in self.packs:
            texts = [[text for _, text in rows] for rows in negatives]
            match self.view.family.attention:
                case "joint":
                    self.packs[key] = pack(texts, multiple)
                case "cached":
                    self.packs[key] = keys_by_block(texts)
                case "cross":
                    self.packs[key] = contexts(self.view, call, pack(texts), multiple)
        return self.packs[key]
