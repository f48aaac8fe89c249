"""A server's key: where it may go, and how it is kept out of all that is shown or stored."""

import html
import os
import re
from urllib.parse import unquote, urlsplit

from ..errors import OrthonegError

VARIABLES = ("ORTHONEG_JUDGE_KEY", "OPENAI_API_KEY")
NO_KEY = "none"  # the client must send something
PIECE = 4  # letters and digits in a row that count as a part of a key: a masked key shows its last four
WORD_PIECE = 8  # the same, for letters that a model may well write by itself


def key_for(url: str) -> str:
    """OpenAI's key goes to OpenAI alone."""
    names = VARIABLES if urlsplit(url)[:2] == ("https", "api.openai.com") else VARIABLES[:1]
    key = next(filter(None, (os.environ.get(name, "").strip() for name in names)), NO_KEY)
    if not (key.isascii() and key.isprintable()):
        raise OrthonegError("the key has a line break or another character that no key has", "judge")
    return key


def keys() -> set[str]:
    return {os.environ.get(name, "").strip() for name in VARIABLES} - {"", NO_KEY}


def bare(text: str) -> str:
    """Only letters and digits are compared, so a key is found however it is spaced, quoted or cased."""
    return re.sub(r"[^a-z0-9]", "", text.lower())


def pieces(length: int) -> set[str]:
    return {key[i : i + length] for key in map(bare, keys()) for i in range(max(1, len(key) - length + 1))} - {""}


def unescaped(text: str) -> str:
    text = re.sub(r"\\+(?:u00|x)([0-7][0-9a-fA-F])", r"%\1", text)
    return html.unescape(unquote(text))


def without_key(message: str) -> str:
    """On one line, with [key] for the words that hold any part of a key."""
    words = "".join(x if x.isprintable() else " " for x in unescaped(message[:10_000])).split()
    owners = [number for number, word in enumerate(words) for _ in bare(word)]
    letters = bare("".join(words))
    hidden = {number for number, word in enumerate(words) if keys() and "***" in word}
    for piece in pieces(PIECE):
        for found in re.finditer(f"(?={piece})", letters):
            hidden.update(range(owners[found.start()], owners[found.start() + len(piece) - 1] + 1))
    kept = (n for n in range(len(words)) if not {n - 1, n} <= hidden)
    return " ".join("[key]" if n in hidden else words[n] for n in kept)


def repeats_key(text: str) -> bool:
    """For text that is used as it is. "A studio" does not repeat the key lm-studio, nor "A llama" the key ollama."""
    telling = {x for x in pieces(PIECE) if len(x) == PIECE and not x.isalpha()}
    telling |= {x for x in pieces(WORD_PIECE) if len(x) == WORD_PIECE}
    letters = bare(unescaped(text))
    whole = any(re.search(rf"(?<!\w){re.escape(key)}(?!\w)", text) for key in keys())
    masked = any("***" in word and any(piece in bare(word) for piece in pieces(PIECE)) for word in text.split())
    return whole or masked or any(piece in letters for piece in telling)
