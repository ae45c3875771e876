"""What a page is made of. Blocks are plain data, and the console escapes every string in them."""

from collections.abc import Mapping, Sequence
from typing import Literal
lazy from urllib.parse import quote, urlencode

import attrs

type Tone = Literal["plain", "busy", "good", "warn", "bad"]
type Values = Mapping[str, str | int | None]
type Inline = str | int | float | Link | Badge | Mono | Moment | Meter | Span | Button | Sequence[Inline] | None
type Block = Heading | Tabs | Text | Notice | Markdown | Code | Facts | Table | Form | Message | _Container
type _Container = Section | Details | Card | Grid | Row

_TONES: Mapping[Tone, tuple[str, ...]] = {
    "busy": ("running", "working"),
    "good": ("succeeded", "done", "finished", "online", "active", "on"),
    "warn": ("unknown", "waiting", "paused", "interrupted", "orphaned", "missed"),
    "bad": ("failed", "denied", "offline", "broken"),
}


def query_string(values: Values) -> str:
    return urlencode({name: value for name, value in values.items() if value not in (None, "")}, errors="replace")


@attrs.frozen
class Link:
    """To a page of the console, by its name. That page finds `query` in `Visit.values`."""

    text: str
    page: str
    query: Values = frozendict()

    @property
    def url(self) -> str:
        return f"/{quote(self.page, safe='')}?{query_string(self.query)}".removesuffix("?")


@attrs.frozen
class Badge:
    """A state. The usual ones, such as `running` and `failed`, need no `tone`."""

    text: str
    tone: Tone = attrs.field()

    @tone.default
    def _usual_tone(self) -> Tone:
        return next((tone for tone, states in _TONES.items() if self.text in states), "plain")


@attrs.frozen
class Mono:
    """An id, a path or a short command. If it is `clipped`, it keeps to one line, and what does not fit is cut."""

    text: str
    clipped: bool = attrs.field(default=False, kw_only=True)


@attrs.frozen
class Moment:
    """Seconds since the epoch, or ISO 8601. It is shown in the reader's time zone."""

    at: float | str | None


@attrs.frozen
class Meter:
    percent: float


@attrs.frozen
class Span:
    """A bar of a timeline. `start` and `end` are percentages of the whole."""

    start: float
    end: float
    tone: Tone = "busy"


@attrs.frozen
class Button:
    """Runs an action of this page, or `PAGE/ACTION`, with `values`. `confirm` is a question to ask first."""

    label: str
    action: str
    values: Values = frozendict()
    tone: Tone = attrs.field(default="plain", kw_only=True)
    confirm: str = attrs.field(default="", kw_only=True)


@attrs.frozen
class Heading:
    """In place of the page's title. `aside` is for its state and buttons."""

    title: str
    aside: Inline = None


@attrs.frozen
class Tabs:
    """`current` is the text of the link that leads here."""

    links: Sequence[Link]
    current: str


@attrs.frozen
class Text:
    content: Inline
    quiet: bool = attrs.field(default=False, kw_only=True)


@attrs.frozen
class Notice:
    content: Inline
    tone: Tone = "warn"


@attrs.frozen
class Markdown:
    """HTML in it stays text, and images are not loaded."""

    text: str


@attrs.frozen
class Code:
    """Preformatted text. A unified diff is coloured. With `follow` it stays scrolled to its end."""

    text: str
    follow: bool = attrs.field(default=False, kw_only=True)


@attrs.frozen
class Facts:
    """Names and values. Those that are `None` or empty are left out."""

    items: Mapping[str, Inline]


@attrs.frozen
class Table:
    headings: Sequence[str]
    rows: Sequence[Sequence[Inline]]
    empty: str = "Nothing yet."


@attrs.frozen
class Field:
    """With `choices` it is a menu. What a person types in it is kept until the form is sent."""

    name: str
    label: str
    value: str = ""
    kind: Literal["line", "text", "date", "files"] = attrs.field(default="line", kw_only=True)
    choices: Sequence[str] = attrs.field(default=(), kw_only=True)
    hint: str = attrs.field(default="", kw_only=True)
    required: bool = attrs.field(default=False, kw_only=True)


@attrs.frozen
class Form:
    """Sends its fields and `values` to `action`. With no action it loads this page with them, as a search does."""

    label: str
    fields: Sequence[Field]
    action: str | None = None
    values: Values = frozendict()
    docked: bool = attrs.field(default=False, kw_only=True)  # At the foot of a conversation, which the page follows.


@attrs.frozen
class Message:
    """A line of a conversation, in Markdown."""

    author: Inline
    text: str
    at: float | str | None = None
    from_user: bool = attrs.field(default=False, kw_only=True)


@attrs.frozen
class Section:
    title: Inline
    blocks: Sequence[Block]


@attrs.frozen
class Details:
    """Blocks that stay folded under `summary`."""

    summary: Inline
    blocks: Sequence[Block]
    open: bool = attrs.field(default=False, kw_only=True)
    key: str = attrs.field(default="", kw_only=True)  # Tells it from its neighbours, if those come and go.


@attrs.frozen
class Card:
    title: Inline
    blocks: Sequence[Block]
    tone: Tone = "plain"
    key: str = attrs.field(default="", kw_only=True)


@attrs.frozen
class Grid:
    """Blocks side by side, as many as fit."""

    blocks: Sequence[Block]


@attrs.frozen
class Row:
    """Buttons and short forms on one line, whose fields show their hints in place of labels."""

    blocks: Sequence[Block]
