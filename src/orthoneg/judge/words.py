"""The names of things, in a judge's reply or in a prompt."""

import re


def read_objects(reply: str, most: int = 3) -> list[str] | None:
    """Short names from a list, or None if the reply is no list."""
    items = [item.strip(" .*-\"'0123456789)").lower() for item in re.split(r",|\n|\band\b", reply)]
    items = [re.sub(r"^(a|an|the|some) ", "", item) for item in items if item]
    if len(items) == 1 and re.match(r"(none|nothing|no)\b", items[0]):
        return []
    if not items or not all(re.fullmatch(r"[^\W\d_]+([ '-][^\W\d_]+){0,2}", item) for item in items):
        return None
    return list(dict.fromkeys(items))[:most]


def stems(text: str) -> tuple[str, ...]:
    """Its words, without letter case, articles or regular plurals."""
    words = [word for word in re.findall(r"\w+", text.lower()) if word not in ("a", "an", "the")]
    return tuple(re.sub(r"ie$", "y", re.sub(r"(ss|sh|ch|x|^bus|to)es$|(?<![su])s$", r"\1", word)) for word in words)


def names(prompt: str, target: str) -> bool:
    return set(stems(target)) <= set(stems(prompt))


def asks_for(prompt: str, target: str) -> bool:
    """It names the target's words in a row, and not after a negation."""
    wanted = re.sub(r"(?i)\b(without|no|not)\b[^,.;]*", " ", prompt)
    return f" {' '.join(stems(target))} " in f" {' '.join(stems(wanted))} "
