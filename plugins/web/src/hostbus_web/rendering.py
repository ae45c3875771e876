"""Blocks to HTML."""

import hashlib
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import jinja2
from markdown_it import MarkdownIt
from markupsafe import Markup

from hostbus.strict_json import well_formed
from hostbus_terminal import printable

from .blocks import Link

_LONGEST_MARKDOWN = 100_000
_KEPT_ROWS = 2000
_rows: dict[str, Markup] = {}
_markdown = MarkdownIt("js-default", {"breaks": True}).disable("image")  # This preset escapes HTML.


def _visible(value: object) -> object:
    """Controls are spelled out, so that a command cannot hide or reorder part of itself."""
    return printable(well_formed(value)) if type(value) is str else "" if value is None else value


@lru_cache(256)
def _as_markdown(text: str) -> Markup:
    if len(text) > _LONGEST_MARKDOWN:
        return Markup("<pre>{}</pre>").format(_visible(text))
    tokens = _markdown.parse(str(_visible(text)))
    for token in tokens:
        token.attrs.pop("style", None)  # A column's alignment, which the content security policy would refuse.
    return Markup(_markdown.renderer.render(tokens, _markdown.options, {}))


def _lines(text: str) -> list[tuple[str, str]]:
    """Pieces of *text* with their class. Only a diff has any."""
    if "\n@@ -" not in text or "\n+++ " not in text:
        return [("", text)]
    classes = {"+": "added", "-": "removed", "@": "hunk"}
    return [(classes.get(line[:1], ""), f"{line}\n") for line in text.removesuffix("\n").split("\n")]


def _as_datetime(at: float | str) -> datetime:
    return (datetime.fromisoformat(at) if isinstance(at, str) else datetime.fromtimestamp(at, UTC)).astimezone(UTC)


def _key(*identity: object) -> str:
    return hashlib.sha256(ascii(identity).encode()).hexdigest()[:12]


def _row_key(cells: Sequence[object]) -> str:
    """A row is known by its links."""
    inlines = (each for cell in cells for each in (cell if isinstance(cell, list) else [cell]))
    return _key([each.url for each in inlines if isinstance(each, Link)])


def _row(*arguments: object) -> Markup:
    """From one version of a table to the next, nearly every row stays as it was."""
    if (key := repr(arguments)) not in _rows:
        if len(_rows) >= _KEPT_ROWS:
            _rows.clear()
        _rows[key] = vars(_environment.get_template("blocks.html").module)["row"](*arguments)
    return _rows[key]


def _action_url(action: str, page: str) -> str:
    return f"/{action}" if "/" in action else f"/{page}/{action}"


_environment = jinja2.Environment(
    loader=jinja2.PackageLoader("hostbus_web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=_visible,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.filters |= {
    "kind": lambda value: type(value).__name__,
    "markdown": _as_markdown,
    "lines": _lines,
    "datetime": _as_datetime,
    "key": _key,
    "row": _row,
    "row_key": _row_key,
    "action_url": _action_url,
}


def render(template: str, context: Mapping[str, Any]) -> Markup:
    return Markup(_environment.get_template(template).render(context))


def shows_work(html: str) -> bool:
    """Whether a page has a busy badge. Text cannot pass for one, since its quotes are escaped."""
    return 'class="badge busy"' in html
