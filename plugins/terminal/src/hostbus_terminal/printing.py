"""Printing text, JSON and tables, so that no value can drive the terminal."""

import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

lazy from rich.cells import cell_len

lazy from hostbus import Result

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """*text* with terminal controls spelled out, so that a model or a file cannot drive the terminal."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def say(text: str, *, err: bool = False, end: str = "\n") -> None:
    print(printable(text), end=end, file=sys.stderr if err else sys.stdout, flush=True)


def print_json(value: object, *, indent: int | None = None) -> None:
    text = json.dumps(value, ensure_ascii=False, indent=indent)
    print(_CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text), flush=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]], if_empty: str) -> None:
    table = [headings, *([" ".join(printable(cell).split()) for cell in row] for row in rows)]
    if len(table) == 1:
        return say(if_empty, err=True)
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    padded = ([cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)] for row in table)
    return say("\n".join("  ".join(row).rstrip() for row in padded))


def print_fields(fields: Mapping[str, Any]) -> None:
    for name, value in fields.items():
        if value is not None and value != "":
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            say(f"{name + ':':18}{text.rstrip().replace('\n', '\n' + ' ' * 18)}")


def local_time(iso: str) -> str:
    return f"{datetime.fromisoformat(iso).astimezone():%Y-%m-%d %H:%M:%S}"


def print_result(result: Result, as_json: bool) -> None:
    if as_json:
        return print_json(result.to_json())
    if result.replayed:
        say(f"Replayed: nothing ran now. This is the result of a run that finished at {result.finished_at}.", err=True)
    if result.error:
        return say(f"{result.error.code}: {result.error.message}", err=True)
    return say(result.value) if isinstance(result.value, str) else print_json(result.value, indent=2)
