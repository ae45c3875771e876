"""Matching a rule's pattern against text, parts of which are known only when the command runs."""

import re
from enum import Enum

# Control characters mark what is not literal. A line that holds one of them is not judged.
ANY = "\x00"  # Any text. In a command it may be any number of words.
PART = "\x01"  # Any text within one word.
BREAK = "\x02"  # Between two words.
MARKS = re.compile(f"[{ANY}{PART}{BREAK}]")
UNKNOWN = re.compile(f"[{ANY}{PART}]")


class Fit(Enum):
    NO = "no"
    MAYBE = "maybe"
    YES = "yes"


def matches(pattern: str, text: str) -> bool:
    """Whether *text* matches, whatever its unknown parts turn out to be. `*` in *pattern* is any text."""
    first, *others = pattern.split("*")
    if not others:
        return text == first
    *middle, last = others
    position, end = len(first), len(text) - len(last)
    if position > end or not text.startswith(first) or not text.endswith(last):
        return False
    for piece in middle:
        if (found := text.find(piece, position, end)) < 0:
            return False
        position = found + len(piece)
    return True


def might_match(pattern: str, text: str) -> bool:
    """Whether *text* matches for some value of its unknown parts."""
    known = UNKNOWN.split(text)
    if len(known) == 1:
        return matches(pattern, text)
    if "*" not in pattern:
        return matches("*".join(known), pattern)
    # With a wildcard on each side, either can take up all of the other's middle, so only the ends must agree.
    head, tail = pattern.partition("*")[0], pattern.rpartition("*")[2]
    heads_agree = head.startswith(known[0]) or known[0].startswith(head)
    return heads_agree and (tail.endswith(known[-1]) or known[-1].endswith(tail))
