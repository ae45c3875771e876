"""Text and queries as FTS5 must get them. No character of a query reaches it as syntax."""

import re
import sqlite3
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

import attrs

from hostbus import ToolError
from hostbus.strict_json import well_formed

# A change to the tokenizer or to `searchable` needs a migration that empties the index.
TOKENIZER = "porter unicode61 remove_diacritics 2 categories 'L* N* Co M*'"
MAX_INDEXED = 1_000_000  # Characters of one entry.
MAX_QUERY = 1000
# Scripts that put no space round a word: Thai, Lao, Burmese, Khmer, kana, Han, and Hangul with its particles.
_UNSPACED = (
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7af"
    "\uf900-\ufaff\U00020000-\U0003ffff]"
)
_RUN = re.compile(f"{_UNSPACED}+")
_PUNCTUATION = re.compile(rf"(?<={_UNSPACED})(?:(?!{_UNSPACED})[^\w\s])+\s*(?={_UNSPACED})")
_BREAK = " \ue000 "  # A token of its own, so that no word is found across the end of a sentence.
_NO_WORDS = re.compile(r"\x1b\[[0-9;]*m|[\0\ufe00-\ufe0f]")  # Colours and emoji styles would stick to the next word.
_TERM = re.compile(r'"([^"]*)"|(\S+)')
_PIECE = re.compile(r"(?s).{1,70}[A-Za-z0-9_]{0,30}")


def searchable(text: str) -> str:
    """Each character of an unspaced script becomes a token, so a word of any length is found as a phrase."""
    text = _NO_WORDS.sub(" ", text[:MAX_INDEXED])
    if text.isascii():
        return text
    text = _PUNCTUATION.sub(_BREAK, unicodedata.normalize("NFKC", text))
    return _RUN.sub(lambda run: f" {' '.join(run[0])} ", text)


@attrs.frozen
class Query:
    phrases: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> Query:
        """Words that must all occur. Those in double quotes must occur together."""
        if len(text) > MAX_QUERY:
            raise ToolError("INVALID_INPUT", f"A query has at most {MAX_QUERY} characters. Search for a few words.")
        terms = [searchable(quoted or bare) for quoted, bare in _TERM.findall(well_formed(text))]
        if not (phrases := tuple(f'"{term.replace('"', " ")}"' for term in terms if any(map(str.isalnum, term)))):
            raise ToolError("INVALID_INPUT", "Only letters and digits are searched. Put a word in the query.")
        return cls(phrases)

    @property
    def expression(self) -> str:
        return " ".join(self.phrases)

    def matches(self, text: str) -> bool:
        return bool(_ranked([text], self.expression))

    def snippets(self, texts: Sequence[str]) -> list[str]:
        """The line or so of each text that fits best."""
        windows = [window for owner, text in enumerate(texts) for window in _windows(owner, text)]
        best: dict[int, _Window] = {}
        ranked = _ranked([window.text for window in windows], " OR ".join(self.phrases))
        for window in (*(windows[index] for index in ranked), *windows):
            best.setdefault(window.owner, window)
        return [best[owner].snippet() for owner in range(len(texts))]


class _Window(NamedTuple):
    """Its ellipses are added last, since text that is all ASCII is ranked much sooner."""

    owner: int
    text: str
    is_first: bool
    is_last: bool

    def snippet(self) -> str:
        text = "…" * (not self.is_first) + _NO_WORDS.sub("", self.text) + "…" * (not self.is_last)
        return " ".join(text.split())


def _windows(owner: int, text: str) -> Iterator[_Window]:
    """They overlap, so that a phrase is whole in one of them."""
    pieces = _PIECE.findall(text[:MAX_INDEXED])
    last = max(0, len(pieces) - 3)
    for start in range(last + 1):
        yield _Window(owner, "".join(pieces[start : start + 3]), start == 0, start == last)


def _ranked(texts: Iterable[str], expression: str) -> list[int]:
    """Which texts match, best first. FTS5 is asked, since nothing else finds exactly the words that the index does."""
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute(f"CREATE VIRTUAL TABLE texts USING fts5(text, content='', tokenize=\"{TOKENIZER}\")")
        db.executemany("INSERT INTO texts (rowid, text) VALUES (?, ?)", enumerate(map(searchable, texts)))
        return [index for (index,) in db.execute("SELECT rowid FROM texts(?) ORDER BY rank", (expression,))]
