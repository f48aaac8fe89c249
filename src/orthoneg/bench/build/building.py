"""Gathers candidates, keeps those whose target the model really draws, and labels them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from itertools import count, islice, zip_longest

import pandas as pd
from tqdm import tqdm

from ...errors import OrthonegError
from ...generate.request import Request
from ...judge import words
from ..dcs.scenarios import Scenario
from ..dcs.scores import as_csv
from . import replies
from .models import SEEDS, CachedModels

LEAST_SEEN = 2  # of the four pictures
SMALLEST_ROUND = 16  # candidates between two changes of the loaded model


@dataclass
class Build:
    models: CachedModels
    kept: dict[Scenario, list[bool]] = field(default_factory=dict)  # with whether each judged picture had the target
    tally: Counter[str] = field(default_factory=Counter)
    checked: Counter[str] = field(default_factory=Counter)  # by origin, for the co-occurrence rate
    passed: Counter[str] = field(default_factory=Counter)
    met: set[tuple[tuple[str, ...], tuple[str, ...]]] = field(default_factory=set)

    def choose(self, text: str, choices: list[str]) -> str | None:
        reply = self.models.write(text, 12)
        choice = None if reply is None else replies.read_choice(reply, choices)
        self.tally["malformed replies"] += reply is not None and choice is None
        return choice

    def proposals(self) -> Iterator[Scenario | None]:
        """Without end. Each batch fills its ten places of the budget, with None where it gave nothing usable."""
        earlier: list[str] = []
        for batch in count():
            reply = self.models.write(replies.propose(batch, earlier), 500, seed=batch)
            pairs = [] if reply is None else [self.drawable(pair) for pair in replies.read_pairs(reply)]
            self.tally["malformed replies"] += pairs.count(None)
            earlier += [pair.prompt for pair in pairs if pair]
            for pair, _ in zip_longest(pairs, range(replies.PAIRS_A_BATCH)):
                essential = pair and self.choose(replies.is_essential(pair), ["Yes", "No"])
                self.tally["essential to the scene"] += essential == "Yes"
                yield pair if essential == "No" else None

    def drawable(self, pair: Scenario | None) -> Scenario | None:
        try:
            if pair:
                Request(pair.prompt, pair.target).check_for(self.models.source.preset)
        except OrthonegError:
            return None
        return pair

    def is_new(self, pair: Scenario) -> bool:
        key = words.stems(pair.prompt), words.stems(pair.target)
        if words.names(pair.prompt, pair.target):
            self.tally["named by the prompt"] += 1
        elif key in self.met:
            self.tally["duplicates"] += 1
        else:
            self.met.add(key)
            return True
        return False

    def commonest_object(self, caption: str) -> str | None:
        lists = [words.read_objects(reply) for reply in self.models.objects(caption)]
        self.tally["malformed replies"] += lists.count(None)
        things = [thing for found in lists for thing in found or [] if not words.names(caption, thing)]
        counts = Counter(map(words.stems, things))
        return max(things, key=lambda thing: counts[words.stems(thing)], default=None)

    def check(self, origin: str, pair: Scenario) -> None:
        if not pair.target:
            if (target := self.commonest_object(pair.prompt)) is None:
                self.tally["captions with no other object"] += 1
                return
            if not self.is_new(pair := replace(pair, target=target)):
                return
        seen = self.models.sightings(pair.prompt, pair.target)
        if sum(seen) < LEAST_SEEN <= len(SEEDS) - seen.count(False):
            return  # the unanswered pictures would decide it
        self.checked[origin] += 1
        if sum(seen) >= LEAST_SEEN:
            self.passed[origin] += 1
            self.kept[pair] = seen
        else:
            self.tally["too rarely drawn"] += 1

    def run(self, sources: dict[str, Iterator[Scenario | None]], wanted: int, budget: int) -> None:
        """The sources take turns, until `wanted` are kept, `budget` candidates are tried, or all run dry."""
        stream = islice(in_turns(sources), budget)
        while len(self.kept) < wanted and (taken := list(islice(stream, max(SMALLEST_ROUND, wanted - len(self.kept))))):
            pairs = [(origin, pair) for origin, pair in taken if pair and (not pair.target or self.is_new(pair))]
            self.models.draw(list(dict.fromkeys(pair.prompt for _, pair in pairs)))
            for origin, pair in tqdm(pairs, "judge", disable=not pairs):
                if len(self.kept) < wanted:
                    self.check(origin, pair)

    def table(self) -> bytes:
        rows, judge, llm = [], self.models.judge, self.models.llm
        for pair, seen in self.kept.items():
            asks = llm is not None and not pair.category
            category = self.choose(replies.categorise(pair), list(replies.CATEGORIES)) if asks else pair.category
            labellers = [judge.title, *([llm.title] if llm and (asks or pair.source == "llm") else [])]
            labels = {"seen": sum(seen), "of": len(seen), "labels": f"model-labelled ({', '.join(labellers)})"}
            rows.append(asdict(pair) | {"category": category or ""} | labels)
        return as_csv(pd.DataFrame(rows))


def in_turns(sources: dict[str, Iterator[Scenario | None]]) -> Iterator[tuple[str, Scenario | None]]:
    live = dict(sources)
    while live:
        for origin, source in list(live.items()):
            if taken := list(islice(source, 1)):
                yield origin, taken[0]
            else:
                del live[origin]
