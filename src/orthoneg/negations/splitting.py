"""A prompt's negations as a whole: which of them move, and what the user is told."""

from itertools import zip_longest
from typing import NamedTuple

from . import words
from .cutting import cut
from .midjourney import split_parameters
from .phrases import Phrase, find_phrases
from .tokens import Tokens, singular


class Negations(NamedTuple):
    prompt: str  # what is left; exactly the input if nothing moved
    moved: tuple[str, ...]  # the things, without their articles
    unsure: tuple[str, ...]  # phrases that look like the negation of a thing, but were left

    @property
    def note(self) -> str | None:
        """What the user should be told, if anything."""
        sentences = []
        if self.moved:
            sentences.append(f'Moved {listed(self.moved)} to the negative. The prompt is now "{self.prompt}".')
        if self.unsure:
            sentences.append(
                f"Left {listed(self.unsure)} in the prompt, where naming a thing tends to draw it. "
                "To keep a thing out, take it out of the prompt and write it in the negative."
            )
        return " ".join(sentences) or None


def split_negations(prompt: str) -> Negations:
    """Split "A bathroom without a bathtub" into "A bathroom" and "bathtub"."""
    parameters = split_parameters(prompt)
    tokens = Tokens(parameters.text)
    phrases = unless_heading_a_list(tokens, unless_wanted(tokens, list(find_phrases(tokens))))
    sure = [phrase for phrase in phrases if phrase.sure]
    moved = [name for phrase in sure for name in names(tokens, phrase)] + parameters.moved
    unsure = [phrase.shown for phrase in phrases if not phrase.sure] + parameters.unsure
    if not moved:
        return Negations(prompt, (), distinct(unsure))
    text = cut(tokens, [(phrase.first, phrase.stop) for phrase in sure])
    if not any(map(str.isalnum, text)):
        return Negations(prompt, (), distinct([phrase.shown for phrase in phrases] or [prompt.strip()]))
    if rest := parameters.rest.rstrip():
        text += rest if rest.startswith("\n") else f" {rest}"
    elif parameters.moved:
        text = text.rstrip(",; ")
    return Negations(text, distinct(moved), distinct(unsure))


def things_denied(text: str, among_flaws: bool = False) -> tuple[str, ...]:
    """The things, if `text` is one negation and nothing else: ("bathtub",) for "without a bathtub".

    `among_flaws` is for an item of a negative such as "bad anatomy, no eyes", whose writer does want the eyes.
    """
    tokens = Tokens(text.rstrip(". "))
    phrase = next(find_phrases(tokens), None)
    if not phrase or not phrase.sure or (phrase.first, phrase.stop) != (0, len(tokens)):
        return ()
    nouns = {singular(tokens[thing.stop - 1]) for thing in phrase.things}
    return () if among_flaws and nouns & (words.BODY | words.WORN | {"human"}) else names(tokens, phrase)


def unless_wanted(tokens: Tokens, phrases: list[Phrase]) -> list[Phrase]:
    """A negative acts on the whole picture, so a thing that the prompt also asks for stays where it is."""
    denied = {index for phrase in phrases if phrase.sure for index in range(phrase.first, phrase.stop)}
    denied |= {index for phrase in phrases for thing in phrase.things for index in range(thing.first, thing.stop)}
    wanted = {singular(word) for index, word in enumerate(tokens.lower) if index not in denied}
    wanted |= {"extra", "additional"}  # "no extra text" beside a text that is asked for
    if wanted & words.RIDING:
        wanted.add("hand")
    opens_with_name = tokens.is_capitalised(0) and tokens.is_capitalised(1) and tokens[0] not in words.ARTICLES
    if opens_with_name or wanted & words.PEOPLE:
        wanted |= words.ANYONE

    def is_wanted(phrase: Phrase) -> bool:
        return any(wanted.issuperset(map(singular, tokens.lower[x.first : x.stop])) for x in phrase.things)

    return [phrase._replace(sure=False) if is_wanted(phrase) else phrase for phrase in phrases]


def unless_heading_a_list(tokens: Tokens, phrases: list[Phrase]) -> list[Phrase]:
    """In "a mug with no logo, and no rim to speak of", the second negation cannot stay without the first."""
    result: list[Phrase] = []
    run: list[Phrase] = []
    for phrase, following in zip_longest(phrases, phrases[1:]):
        run.append(phrase)
        if following is None or set(tokens.lower[phrase.stop : following.first]) - {","}:
            needed = not tokens.is_break(run[0].first - 1) and any(not x.sure and tokens[x.first] == "and" for x in run)
            result += [x._replace(sure=False) for x in run] if needed else run
            run = []
    return result


def names(tokens: Tokens, phrase: Phrase) -> tuple[str, ...]:
    return tuple(" ".join(tokens.text(thing.first, thing.stop).split()) for thing in phrase.things)


def distinct(texts: list[str]) -> tuple[str, ...]:
    """Each once, as it was first written."""
    first: dict[str, str] = {}
    for text in texts:
        first.setdefault(text.lower(), text)
    return tuple(first.values())


def listed(texts: tuple[str, ...]) -> str:
    *first, last = (f'"{text}"' for text in texts)
    return f"{', '.join(first)} and {last}" if first else last
