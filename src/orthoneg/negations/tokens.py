"""A prompt as words and marks, each with what the text before it says about it."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from . import words

TOKEN = re.compile(
    r"[wW]/[oO]\b|\d+[.,:]\d+\w*|\w+(?:['’-]\w+)*|\n(?:[ \t]*[-*•] )?|\S"
)  # a bullet is part of its line break
# An unclosed double quote runs to the end. The bound on single quotes keeps the search linear.
QUOTED = re.compile(
    r"""(?<!\d)["“„«「][^"“”»」]*["“”»」]?|`[^`]*`|&quot;.*?(?:&quot;|$)"""
    r"""|(?<!\w)['‘](?=\w)(?:[^'‘’\n]|(?<=\w)['’](?=\w)){1,200}+['’](?!\w)"""
)
OPENING, CLOSING = frozenset("([{<（"), frozenset(")]}>）")
COMMAS = frozenset(",;|—–，；、")
STOPS = frozenset(".!?。\n")
SEPARATORS = COMMAS | STOPS


class Token(NamedTuple):
    text: str
    start: int
    end: int
    quoted: bool
    bracketed: bool
    after_wording: bool  # its sentence has had "says" or the like, and no quotation since
    after_heading: bool  # the prompt has had "Negative prompt:" or the like
    after_denial: bool  # its clause has had "not" or the like


class Tokens:
    """Indexing gives a token's text in lower case, and "" beyond either end."""

    def __init__(self, prompt: str) -> None:
        self.prompt = prompt
        matches = list(TOKEN.finditer(prompt))
        self.lower = ["\n" if match[0][0] == "\n" else match[0].lower().replace("’", "'") for match in matches]
        self.is_story = not words.NARRATION.isdisjoint(self.lower)
        self.all: list[Token] = []
        quoted = bytearray(len(prompt))
        for match in QUOTED.finditer(prompt):
            quoted[match.start() : match.end()] = b"\1" * len(match[0])
        depth, wording, heading, denial = 0, False, False, False
        for index, (match, word) in enumerate(zip(matches, self.lower, strict=True)):
            in_quotes = bool(quoted[match.start()])
            self.all.append(Token(match[0], *match.span(), in_quotes, depth > 0, wording, heading, denial))
            heading |= word in words.NEGATIVE_HEADINGS and self[index + 1] not in words.NOT_HEADINGS
            if in_quotes:
                wording = False
                continue
            depth = max(0, depth + (word in OPENING) - (word in CLOSING))
            cue = word in words.WORDING or self.match(index - 1, words.WORDING_PAIRS) is not None
            wording = word not in STOPS and (wording or cue)
            denial = word not in SEPARATORS and (denial or word in words.DENIALS or word.endswith("n't"))

    def __len__(self) -> int:
        return len(self.all)

    def __getitem__(self, index: int) -> str:
        return self.lower[index] if 0 <= index < len(self.lower) else ""

    def match(self, index: int, phrases: Iterable[tuple[str, ...]]) -> int | None:
        """The index after the first of the phrases that starts at `index`."""
        word = self[index]
        for phrase in phrases:
            if phrase[0] == word and tuple(self.lower[index : index + len(phrase)]) == phrase:
                return index + len(phrase)
        return None

    def is_word(self, index: int) -> bool:
        return self[index][:1].isalnum()

    def is_break(self, index: int) -> bool:
        """Whether a list item or a sentence ends here."""
        return not self[index] or self[index] in SEPARATORS

    def is_capitalised(self, index: int) -> bool:
        return self.is_word(index) and self.all[index].text[0].isupper() and not self.all[index].text[1:].isupper()

    def text(self, first: int, stop: int) -> str:
        """As it was typed."""
        return self.prompt[self.all[first].start : self.all[stop - 1].end]


def singular(word: str) -> str:
    """Near enough to compare words, and to look them up."""
    if word in words.PLURALS:
        return words.PLURALS[word]
    if len(word) < 4 or not word.endswith("s") or word.endswith(("ss", "us", "is", "'s", "sunglasses", "clothes")):
        return word
    if word.endswith("ies") and len(word) > 4:
        return word[:-3] + "y"
    return word[:-2] if word.endswith(("ches", "shes", "xes", "sses")) and not word.endswith("aches") else word[:-1]


def is_plural(word: str) -> bool:
    return singular(word) != word or word in ("people", "glasses", "sunglasses")
