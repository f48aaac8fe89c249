"""Finds a prompt's negations, and decides for each whether the sentence stands without it."""

from collections.abc import Iterator
from typing import NamedTuple

from . import words
from .things import Thing, is_adjective, is_adverb, is_idiom, is_participle, may_be_a_name, read_thing, read_things
from .tokens import COMMAS, Tokens, is_plural, singular

NEAR = 20  # words
LONGEST_LEAD = max(map(len, words.LEADS + words.ITEM_LEADS))


class Phrase(NamedTuple):
    """A negation. If it is `sure`, the tokens from `first` up to `stop` can be cut."""

    first: int
    stop: int
    things: list[Thing]
    sure: bool
    shown: str  # in a hint


class Lead(NamedTuple):
    """The words before the things, such as "but with no"."""

    first: int
    stop: int
    joined: bool  # it starts with "and" or "but"
    bare: bool  # it has no "with" or "without"


def find_phrases(tokens: Tokens) -> Iterator[Phrase]:
    """Quotations, idioms and titles are passed over."""
    index = len(tokens) if is_foreign(tokens) else 0
    while index < len(tokens):
        is_cue = (tokens[index] == "no" or tokens[index] in words.WITHOUT) and not tokens.all[index].quoted
        if is_cue and (phrase := read_phrase(tokens, index)):
            yield phrase
            index = phrase.stop
        else:
            index += 1


def is_foreign(tokens: Tokens) -> bool:
    """In Portuguese "no" means "in the", and in Spanish it means "not"."""
    english = words.FUNCTION_WORDS - {"a", "no", "as", "do"}
    return sum((word in words.FOREIGN) - (word in english) for word in tokens.lower) > 1


def read_phrase(tokens: Tokens, cue: int) -> Phrase | None:
    lead = read_lead(tokens, cue)
    if is_fixed_expression(tokens, cue, lead):
        return None
    if not (thing := read_thing(tokens, lead.stop)):
        return others(tokens, cue, lead)
    things = read_things(tokens, thing, tokens[cue] != "no")
    if all(is_idiom(tokens, thing) and not may_be_a_name(tokens, thing) for thing in things):
        return None
    end = things[-1].stop
    cut = None
    if all(x.clear and not is_idiom(tokens, x) for x in things) and may_start(tokens, cue, lead, things):
        cut = extent(tokens, lead, things)
    shown = tokens.text(lead.first + lead.joined, end)
    return Phrase(*(cut or (lead.first, end)), things, cut is not None, shown)


def others(tokens: Tokens, cue: int, lead: Lead) -> Phrase | None:
    """A hint for "no other people", where the negative would take the wanted ones too."""
    if tokens[lead.stop] == "other" and (thing := read_thing(tokens, lead.stop + 1)) and not is_idiom(tokens, thing):
        return Phrase(lead.first, thing.stop, [thing], False, tokens.text(cue, thing.stop))
    return None


def read_lead(tokens: Tokens, cue: int) -> Lead:
    for first in range(max(0, cue - LONGEST_LEAD + 1), cue + 1):
        for leads in (words.LEADS, words.ITEM_LEADS):
            if (stop := tokens.match(first, leads)) and stop > cue:
                joined = tokens[first - 1] in ("and", "but")
                return Lead(first - joined, stop, joined, leads is words.ITEM_LEADS)
    raise AssertionError("every cue is a lead")


def is_fixed_expression(tokens: Tokens, cue: int, lead: Lead) -> bool:
    """An idiom, a title, or the name of a sign."""
    if tokens.match(cue, words.TITLES) or any(tokens.match(cue + 1 - len(x), [x]) for x in words.TITLE_STARTS):
        return True
    inside = not tokens.is_break(lead.first - 1)
    if lead.bare and inside and not lead.joined:
        before = tokens[cue - 1]
        names = tokens.is_capitalised(cue) or tokens.is_capitalised(cue + 1)
        return names or before in words.ARTICLES or before in words.BEFORE_JAPANESE_NO
    return False


def may_start(tokens: Tokens, cue: int, lead: Lead, things: list[Thing]) -> bool:
    """Whether what comes before the negation lets it go."""
    token, before = tokens.all[cue], tokens[lead.first - 1]
    if token.bracketed or token.after_wording or token.after_heading or token.after_denial:
        return False
    if tokens.is_capitalised(cue):
        opens = tokens.is_break(cue - 1)
        titled = any(tokens.is_capitalised(x.first) and singular(tokens[x.stop - 1]) not in words.USUAL for x in things)
        if titled or not (opens or singular(tokens[things[0].stop - 1]) in words.USUAL):
            return False
    if tokens.is_story and not lead.bare:  # it tells what happened, and not what is to be seen
        return False
    if (lead.joined or not lead.bare) and not words.ALIKE.isdisjoint(tokens.lower[max(0, cue - NEAR) : cue]):
        return False
    if tokens.is_break(lead.first - 1):  # "Without the sun, the world froze" is a condition
        opens_sentence = tokens[lead.first - 1] not in COMMAS and tokens[things[-1].stop] == ","
        return lead.bare or not opens_sentence or all(singular(tokens[x.stop - 1]) in words.WORN for x in things)
    if lead.bare and not (lead.joined and lead.stop == lead.first + 2):
        return False
    if not (tokens.is_word(lead.first - 1) or tokens.all[lead.first - 1].quoted):
        return False
    if is_adverb(before) or before in words.SHOWN:  # "notably without", "is seen without": they would dangle
        return False
    follows_verb = is_participle(before) or before in words.VERBS or tokens[lead.first - 2] == "to" or before == "back"
    if follows_verb and not all(singular(tokens[x.stop - 1]) in words.WORN for x in things):
        return False  # "too small to see without a lens" says how, and not what is absent
    return before in ("it", "them") or not (before in words.FUNCTION_WORDS or before in words.NEEDING_MORE)


def extent(tokens: Tokens, lead: Lead, things: list[Thing]) -> tuple[int, int] | None:
    """The tokens to cut, or None if what follows may belong to the things."""
    nouns = {singular(tokens[thing.stop - 1]) for thing in things}
    personal = nouns <= words.WORN | words.BODY
    stop = after_fillers(tokens, things[-1].stop, worn=nouns <= words.WORN)
    word = tokens[stop]
    if tokens.is_break(stop):
        goes_on = tokens[stop + 1] in words.LEANING or tokens.match(stop + 1, [("other", "than"), ("or",), ("nor",)])
        is_clause = "there" in tokens.lower[lead.first : lead.stop]  # "there is no snow, only sand"
        return None if (goes_on or is_clause) and word == "," else (lead.first, stop)
    if lead.bare and not lead.joined:
        return None
    if word in ("and", "but"):
        return before_conjunction(tokens, lead, stop)
    if tokens.is_break(lead.first - 1):
        return None
    owner = singular(tokens[lead.first - 1])
    alive = not lead.joined and (owner in words.PEOPLE or owner in words.ANIMALS)
    takes_object = is_plural(word) and word not in words.FUNCTION_WORDS and tokens[stop + 1] in words.ARTICLES
    if word in words.AUXILIARIES or word in words.VERBS or takes_object:
        stands = not lead.bare  # in "it is night and no cars are out", the verb is the things'
    elif is_participle(word) or (
        is_adverb(word) and (tokens[stop + 1] in words.VERBS or is_participle(tokens[stop + 1]))
    ):
        stands = (personal or alive) and word not in words.OF_THE_THING
    elif tokens.match(stop, words.SETTINGS):
        stands = True
    else:
        stands = (personal or alive) and word in words.PLACING and not refers_back(tokens, stop + 1)
    return (lead.first, stop) if stands else None


def after_fillers(tokens: Tokens, index: int, worn: bool) -> int:
    """Past words that go with the negation: "no people in sight", "with no shirt on"."""

    def ends(index: int) -> bool:
        word = tokens[index]
        goes_on = word in words.AUXILIARIES or word in words.VERBS or word in words.NEXT_PHRASE
        return tokens.is_break(index) or goes_on or (is_participle(word) and not is_adjective(word))

    if worn and tokens[index] == "on" and ends(index + 1):
        return index + 1
    if (stop := tokens.match(index, words.AFTER_THING)) is None:
        return index
    stop = tokens.match(stop, words.AFTER_THING) or stop
    return stop if ends(stop) else index


def refers_back(tokens: Tokens, index: int) -> bool:
    """Whether the place named here is a part of the owner: "no fur on its back"."""
    index += tokens[index] == "the"
    parts = words.BODY | words.PARTS
    return tokens[index] in words.POSSESSIVES or any(singular(tokens[index + x]) in parts for x in (0, 1))


def before_conjunction(tokens: Tokens, lead: Lead, index: int) -> tuple[int, int] | None:
    following = tokens[index + 1]
    if following == "with" and tokens[index + 2] != "no":  # "without a tub but with a mirror"
        return lead.first, index + (not lead.joined)
    counted = following in ("a", "an") or following in words.NUMBERS
    if tokens[index] == "and" and counted and tokens.lower[lead.first : lead.stop] == ["with", "no"]:
        return lead.first + 1, index + 1  # "with no windows and a red door"
    return None
