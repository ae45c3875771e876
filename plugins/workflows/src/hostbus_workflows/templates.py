"""`${{ inputs.NAME }}` and `${{ steps.NAME.KEY }}` in a step's arguments: finding them, and filling them in."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import attrs

from hostbus import Invalid, ToolError, suggest
from hostbus.strict_json import dumps

lazy from .quoting import Quote, quotes_between

type Location = tuple[str | int, ...]

_MARKUP = re.compile(r"\$\$\{\{|\$\{\{(?:([^{}]*)\}\})?")
_REFERENCE = re.compile(r"\s*((?:inputs|steps)(?:\.[\w-]+)+)\s*(?:\|\s*(raw|json)\s*)?")
_FORM = "write ${{ inputs.NAME }} or ${{ steps.NAME.KEY }}, optionally with | json or | raw; $${{ is a plain ${{"


@attrs.frozen
class Reference:
    path: tuple[str, ...]
    filter: str | None
    quote: Quote | None = None

    def __str__(self) -> str:
        return f"${{{{ {'.'.join(self.path)} }}}}"

    def value(self, scope: Mapping[str, Any]) -> Any:
        found: Any = scope
        for key in self.path:
            if isinstance(found, list) and key.isdecimal() and len(key) < 20 and int(key) < len(found):
                found = found[int(key)]
            elif isinstance(found, Mapping) and key in found:
                found = found[key]
            else:
                hint = suggest(key, list(found)[:20]) if isinstance(found, Mapping) else "that value has no such part"
                raise ToolError("INVALID_REFERENCE", f"{self} finds no {key!r}; {hint}")
        return found

    def text(self, scope: Mapping[str, Any]) -> str:
        value = self.value(scope)
        text = value if isinstance(value, str) and self.filter != "json" else dumps(value)
        return self.quote(text.rstrip("\n")) if self.quote else text  # As $(...) does.


@attrs.frozen
class Template:
    """A string with a reference between each two of its `pieces`."""

    pieces: list[str]
    references: list[Reference]
    location: Location

    @property
    def is_whole_value(self) -> bool:
        """A reference by itself keeps its value's type."""
        return self.pieces == ["", ""] and not self.references[0].filter


def compiled(value: Any, location: Location) -> Any:
    """*value* with a `Template` for each string that has references. Raises `Invalid`."""
    if isinstance(value, dict):
        return {key: compiled(item, (*location, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [compiled(item, (*location, index)) for index, item in enumerate(value)]
    return _parsed(value, location) if isinstance(value, str) else value


def _parsed(text: str, location: Location) -> Template | str:
    pieces, references, position = [""], [], 0
    for match in _MARKUP.finditer(text):
        pieces[-1] += text[position : match.start()]
        position = match.end()
        if match[0] == "$${{":
            pieces[-1] += "${{"
        elif parts := _REFERENCE.fullmatch(match[1] or ""):
            references.append(Reference(tuple(parts[1].split(".")), parts[2]))
            pieces.append("")
        else:
            raise Invalid(f"{match[0][:80]} is not a reference; {_FORM}", location)
    pieces[-1] += text[position:]
    return Template(pieces, references, location) if references else pieces[0]


def as_command(template: Template) -> Template:
    """Quote each value for the shell, unless it is `raw`."""
    references = []
    for reference, quote in zip(template.references, quotes_between(template.pieces), strict=True):
        if reference.filter == "raw":
            references.append(reference)
        elif isinstance(quote, str):
            reason = f"{reference} cannot be kept as text in {quote}. Move it, or add `| raw` to run it as code"
            raise Invalid(reason, template.location)
        else:
            references.append(attrs.evolve(reference, quote=quote))
    return attrs.evolve(template, references=references)


def as_code(template: Template) -> Template:
    """Its language is unknown, so the author must say how a value goes in."""
    for reference in template.references:
        if not reference.filter:
            reason = f"{reference} would run as code. Add `| json` to make it a literal, or `| raw` if you mean that"
            raise Invalid(reason, template.location)
    return template


def templates_in(value: Any) -> Iterator[Template]:
    if isinstance(value, Template):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from templates_in(item)


def filled(value: Any, scope: Mapping[str, Any], limit: int) -> Any:
    """*value* with its templates filled in. What they bring in is never searched for references."""
    size = 0

    def counted(text: str) -> str:
        nonlocal size
        if (size := size + len(text)) > limit:
            raise ToolError("ARGUMENTS_TOO_LARGE", f"Its references hold more than {limit} characters. Use a file.")
        return text

    def fill(part: Any) -> Any:
        match part:
            case dict():
                return {key: fill(item) for key, item in part.items()}
            case list():
                return [fill(item) for item in part]
            case Template():
                texts = [counted(reference.text(scope)) for reference in part.references]
                if part.is_whole_value:
                    return part.references[0].value(scope)
                return "".join(piece + text for piece, text in zip(part.pieces, [*texts, ""], strict=True))
        return part

    return fill(value)
