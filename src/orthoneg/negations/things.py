"""Reads the things that follow "no" or "without": where each one's name starts and ends."""

from itertools import pairwise
from typing import NamedTuple

from . import words
from .nouns import VISIBLE
from .tokens import STOPS, Tokens, is_plural, singular

MOST_WORDS = 4  # in one name
MOST_NOUNS = 2
MOST_THINGS = 16  # after one negation. The bounds keep the time linear.


class Thing(NamedTuple):
    first: int
    stop: int
    determined: bool  # it had an article, or a "no" of its own
    clear: bool  # its words make one name


def is_participle(word: str) -> bool:
    if word.endswith("ing") and word not in words.PREPOSITIONS:
        return word not in words.ING_NOUNS and any(vowel in word[:-3] for vowel in "aeiouy")
    return word in words.PARTICIPLES or (word.endswith("ed") and len(word) > 3 and word not in words.ED_NOUNS)


def is_adverb(word: str) -> bool:
    return word.endswith("ly") and word not in words.LY_NOUNS and word not in words.ADJECTIVES


def is_adjective(word: str) -> bool:
    return word in words.ADJECTIVES or (
        len(word) > 6 and word.endswith(words.ADJECTIVE_ENDINGS) and "table" not in word
    )


def is_visible(word: str) -> bool:
    return not VISIBLE.isdisjoint((word, singular(word), word.removesuffix("s")))


def read_thing(tokens: Tokens, index: int, determined: bool = False) -> Thing | None:
    """Adjectives and then nouns, up to a mark, a function word or a verb."""
    first = tokens.match(index, words.BEFORE_THING) or index
    is_one = tokens[index] in ("a", "an")
    stop, nouns, clear = first, 0, True
    while tokens.is_word(stop) and tokens[stop] not in words.FUNCTION_WORDS and stop - first <= MOST_WORDS:
        word = tokens[stop]
        if nouns and (word in words.VERBS or is_participle(word) or is_adverb(word) or (is_one and is_plural(word))):
            break
        if word in words.ADJECTIVES:
            clear &= not nouns
        elif any(map(str.isdigit, word)) or word in words.NUMBERS | words.ORDINALS or not word.isascii():
            clear = False
        elif nouns:
            clear &= not (is_adjective(word) or word in words.STYLE or is_plural(tokens[stop - 1]))
        elif not is_adjective(word):
            clear &= not (is_participle(word) or is_adverb(word))
        nouns += bool(nouns) or not is_adjective(word)
        stop += 1
    if stop == first:
        return None
    named = nouns > 0 or (stop - first == 1 and tokens[first] in words.QUALITIES)
    fits = nouns <= MOST_NOUNS and stop - first <= MOST_WORDS and not tokens[stop - 1].endswith("'s")
    known = is_visible(tokens[stop - 1])
    known &= words.NOT_THINGS.isdisjoint(tokens.lower[first : stop - 1])  # "no sound effects"
    return Thing(first, stop, determined or first > index, clear and named and fits and known)


def is_idiom(tokens: Tokens, thing: Thing) -> bool:
    """Whether it names nothing that a negative should take: "without a doubt", "without looking", "no 5"."""
    first, last = tokens[thing.first], tokens[thing.stop - 1]
    if first.isdigit() or is_adverb(first) or first == "man's" or first in words.FOREIGN_NOUNS:
        return True
    takes_object = first in words.ING_NOUNS and thing.stop - thing.first > 1  # "without cropping faces"
    is_verb = is_participle(first) and (not is_adjective(first) or thing.stop - thing.first == 1)
    if (takes_object or is_verb) and tokens[thing.first - 1] == "without":
        return True
    if singular(last) in words.SIGNS and thing.stop - thing.first > 1:
        return tokens[thing.stop - 2] in words.NOT_THINGS or is_participle(first) or "turn" in tokens[thing.stop - 2]
    return any(word in words.NOT_THINGS or word in words.LEFT_ALONE for word in (last, singular(last)))


def may_be_a_name(tokens: Tokens, thing: Thing) -> bool:
    """Of what `is_idiom` takes for one: "stepping stones" and "sheet music" deserve a hint."""
    first, last = tokens[thing.first], tokens[thing.stop - 1]
    tells_manner = first.endswith("ing") and is_participle(tokens[thing.first - 2])  # "edited without cropping faces"
    if tells_manner or first == "man's" or singular(last) in words.SIGNS or {last, singular(last)} & words.LEFT_ALONE:
        return False
    is_compound = thing.stop - thing.first > 1 and not first.isdigit()
    return (is_visible(last) and is_plural(last)) or (is_compound and (is_visible(last) or is_visible(first)))


def read_things(tokens: Tokens, first: Thing, after_without: bool) -> list[Thing]:
    """`first` and those joined to it: "a hat or a tie", "arms and legs", "text, logos or watermarks"."""
    things = [first]
    while len(things) < MOST_THINGS and (more := joined_to(tokens, things[-1], after_without)):
        things += more
    for before, thing in pairwise(things):
        # The first's adjective may be the second's too ("extra arms or legs"), or the second's noun the first's.
        last = tokens[before.stop - 1]
        shares_noun = is_adjective(last) and not is_adjective(tokens[thing.stop - 1])
        compound = thing.stop - thing.first > 1 and not is_adjective(tokens[thing.first])  # "head or face paint"
        shares_noun |= compound and not thing.determined and not is_plural(last)
        shares_adjective = is_adjective(tokens[before.first]) and not is_adjective(tokens[thing.first])
        if shares_noun or (shares_adjective and not thing.determined):
            return [thing._replace(clear=False) for thing in things]
    return things


def joined_to(tokens: Tokens, last: Thing, after_without: bool) -> list[Thing]:
    word, index = tokens[last.stop], last.stop + 1
    if word in ("and", "or", "no") and (own := word == "no" or tokens[index] in ("no", "without")):
        thing = read_thing(tokens, index + (word != "no"), determined=own)
    elif word in ("or", "nor", "/"):
        thing = read_thing(tokens, index)
    elif word == "and" and after_without:  # "with no eyes and long arms" has the arms
        thing = read_thing(tokens, index)
        if thing and not (thing.stop == index + 1 and is_plural(tokens[index]) == is_plural(tokens[last.stop - 1])):
            return []
    else:
        return comma_list(tokens, last, after_without) if word == "," else []
    return [thing] if thing else []


def comma_list(tokens: Tokens, last: Thing, after_without: bool) -> list[Thing]:
    """The rest of "text, logos or watermarks". Where the commas only part tags, there is none."""
    things: list[Thing] = []
    index = last.stop
    while tokens[index] == "," and len(things) < MOST_THINGS and (thing := read_thing(tokens, index + 1)):
        things.append(thing)
        index = thing.stop
    serial_comma = tokens[index] == ","
    word = tokens[index + serial_comma]
    if word not in ("or", "nor", "and") or not (closing := read_thing(tokens, index + serial_comma + 1)):
        is_open = word in ("or", "nor") or may_go_on(tokens, last, things)
        return [x._replace(clear=False) for x in things] if is_open else []
    things.append(closing)
    alike = all(is_plural(tokens[x.stop - 1]) for x in things) or all(x.determined for x in [last, *things])
    if word == "and":  # "without cars, buses and bikes" may deny all three
        may_deny_all = after_without and len(things) > 1 and all(x.stop - x.first == 1 for x in things)
        return [x._replace(clear=False) for x in things] if may_deny_all else []
    short = len(things) <= 3 or all(x.stop - x.first == 1 for x in things)
    return things if short and (alike or serial_comma) else [x._replace(clear=False) for x in things]


def may_go_on(tokens: Tokens, last: Thing, following: list[Thing]) -> bool:
    """Whether a list with no "or" may all be denied: "no text, logo", or the sentence "No CGI, blur, grain"."""
    if not following:
        return False
    nouns = {singular(tokens[x.stop - 1]) for x in (last, following[0])}
    alike = following[0].stop - following[0].first == 1 and (nouns <= words.USUAL or nouns <= words.BODY)
    return alike or (len(following) > 1 and tokens[last.first - 2] in STOPS)
