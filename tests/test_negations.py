"""Negations in a prompt. The prompts of data/negations.jsonl are model-written and model-labelled."""

import json
import random
import re
import sys
from pathlib import Path

import pytest

from orthoneg.negations import Negations, split_negations, things_denied

LINES = (Path(__file__).parent / "data/negations.jsonl").read_text(encoding="utf-8").splitlines()
CASES = [json.loads(line) for line in LINES]
PIECES = [
    *["no", "without", "with no", "--no", "--ar 1:1", "and", "or", "but", "with", "a", "the", "on", "at night", "is"],
    *["cat", "hats", "red", "walking", "says", "No", "é", "雨", "-", "'", '"', "(", ")", ":1.2", ",", ",", ".", "\n"],
]


def test_the_labelled_prompts():
    assert len({case["prompt"] for case in CASES}) == len(CASES) >= 200
    expected = {
        case["prompt"]: (case.get("left", case["prompt"]), tuple(case.get("moved", ())), tuple(case.get("unsure", ())))
        for case in CASES
    }
    assert {prompt: tuple(split_negations(prompt)) for prompt in expected} == expected


def test_the_note_says_what_moved_and_what_was_left():
    assert split_negations("A bathroom, no man's land").note is None
    assert split_negations("A bathroom without a bathtub, a sink or a mirror").note == (
        'Moved "bathtub", "sink" and "mirror" to the negative. The prompt is now "A bathroom".'
    )
    assert split_negations("The room has no windows").note == (
        'Left "no windows" in the prompt, where naming a thing tends to draw it. '
        "To keep a thing out, take it out of the prompt and write it in the negative."
    )
    assert re.fullmatch('Moved "a" .* Left "no c" .*', Negations("b", ("a",), ("no c",)).note)


def test_a_text_that_is_one_negation_gives_its_things():
    assert things_denied("no bathtub") == things_denied("Without a bathtub.") == ("bathtub",)
    assert things_denied("no cars or buses") == ("cars", "buses")
    for text in ("", "bathtub", "no parking sign", "a man without a hat", "no birds in the trees", "no man's land"):
        assert things_denied(text) == ()
    flaws = [things_denied(text, among_flaws=True) for text in ("no eyes", "no shoes", "no humans", "no text")]
    assert flaws == [(), (), (), ("text",)]


def words_in(text):
    return re.findall(r"\w+", text)


def test_any_prompt_only_loses_words_and_never_all():
    generator, changed = random.Random(0), 0
    for _ in range(4000):
        pieces = generator.choices(PIECES, k=generator.randint(0, 9))
        pieces.insert(generator.randint(0, len(pieces)), generator.choice(["", ", no dog,", "without a dog,"]))
        prompt = " ".join(pieces)
        left, moved, unsure = split_negations(prompt)
        assert all(text in prompt for text in unsure), prompt
        if not moved:
            assert left == prompt
            continue
        changed += 1
        before = iter(words_in(prompt))
        assert words_in(left), prompt
        assert all(word in before for word in words_in(left)), prompt  # in their order
        assert len(words_in(left)) < len(words_in(prompt))
        assert all(thing in " ".join(prompt.split()) and "," not in thing for thing in moved), prompt
        assert all(left.count(mark) == prompt.count(mark) for mark in '"()'), prompt
    assert changed > 500


@pytest.mark.parametrize(
    "piece",
    ["no a", "no cat, ", "cat, ", "or cat ", "without ", "with no cat and ", " '", " 'a", "(", "--no a ", "\n "],
)
def test_the_work_grows_as_the_length_does(piece):
    def calls(characters):
        count = 0

        def note(*_):
            nonlocal count
            count += 1

        earlier = sys.getprofile()
        sys.setprofile(note)
        try:
            split_negations("A room without a rug, " + piece * (characters // len(piece)))
        finally:
            sys.setprofile(earlier)
        return count

    assert calls(4000) < 4.5 * calls(1000)


def test_the_manuals_tables_are_true():
    sections = (Path(__file__).parents[1] / "docs/negations.md").read_text(encoding="utf-8").split("\n## ")
    moves, hints, stays = (section for section in sections if section.startswith("What "))
    rows = re.findall(r"^\| `(.*)` \| `(.*)` \| `(.*)` \|$", moves, re.MULTILINE)
    assert rows
    for prompt, left, things in rows:
        assert split_negations(prompt) == (left, tuple(things.split(", ")), ())
    for section, has_hint in ((hints, True), (stays, False)):
        found = [split_negations(prompt) for prompt in re.findall(r"^\| `(.*)` \|", section, re.MULTILINE)]
        assert {(one.moved, bool(one.unsure)) for one in found} == {((), has_hint)}
