"""Tool calls, from stream fragments that each server numbers, names and repeats in its own way."""

import json
from typing import Any

import attrs

from hostbus import ToolUse
from hostbus_wire import Json


@attrs.define
class _Call:
    index: int | None
    label: str = ""
    name: str = ""
    pieces: list[str] = attrs.Factory(list)
    extras: Json = attrs.Factory(dict)

    @property
    def arguments(self) -> str:
        """The pieces joined, or if that is not an object, the one object that they can only mean."""
        joined = "".join(self.pieces)
        if isinstance(value := _parse(joined), dict):
            return joined
        if isinstance(value, str) and _is_object(value):  # encoded twice
            return value
        pieces = self.pieces
        while pieces and pieces[0] == "{}":  # a placeholder
            pieces = pieces[1:]
        if not pieces:
            return "{}"
        if _is_object(rest := "".join(pieces)):
            return rest
        *earlier, last = pieces
        if _is_object(last):
            resent = _parse("".join(earlier)) == _parse(last)
            if resent or all(last.startswith(piece) for piece in earlier):  # or each piece held all so far
                return last
        return joined


class Calls:
    def __init__(self) -> None:
        self._calls: list[_Call] = []

    def __bool__(self) -> bool:
        return bool(self._calls)

    def add(self, fragment: Json) -> None:
        function = fragment.get("function") or {}
        index, label, name = fragment.get("index"), str(fragment.get("id") or ""), str(function.get("name") or "")
        piece = function.get("arguments")
        if not isinstance(piece, str):
            piece = "" if piece is None else json.dumps(piece, ensure_ascii=False)
        extra = fragment.get("extra_content")
        if not (label or name or piece or extra):
            return
        call = self._find(index, label, name)
        if call is None or (name and _starts_another(call, index, label, name, piece)):
            self._calls.append(call := _Call(index))
        call.label = call.label or label
        if name != call.name:
            call.name += name
        if piece:
            call.pieces.append(piece)
        if extra:
            call.extras["extra_content"] = extra

    def are_whole(self) -> bool:
        return all(call.name and call.pieces and _is_object(call.arguments) for call in self._calls)

    def finish(self, *, cut_short: bool) -> tuple[tuple[ToolUse, ...], list[Json]]:
        """Return the calls, and for each the fields that must go back with it."""
        uses = [ToolUse(call.label, call.name, call.arguments) for call in self._calls]
        if cut_short and uses:
            # Unmended: a call that was cut must fail, not run on a guess.
            uses[-1] = attrs.evolve(uses[-1], arguments="".join(self._calls[-1].pieces))
        return tuple(uses), [call.extras for call in self._calls]

    def _find(self, index: int | None, label: str, name: str) -> _Call | None:
        """Find the call that a fragment points to: by its id, by its index, or else the latest."""
        latest_first = self._calls[::-1]
        labelled = [call for call in latest_first if label and call.label == label]
        indexed = [call for call in labelled or latest_first if index is not None and call.index == index]
        if found := indexed or labelled:
            return found[0]
        if label or not latest_first:
            return None
        latest = latest_first[0]
        # Some servers count fragments, not calls, in the index.
        return latest if index is None or not (name or _is_object("".join(latest.pieces))) else None


def _starts_another(call: _Call, index: int | None, label: str, name: str, piece: str) -> bool:
    """Whether a fragment that bears a name opens a new call, though it points to `call`."""
    if not call.name:
        return False
    if (label and call.label and label != call.label) or (None not in {index, call.index} and index != call.index):
        return True
    if name != call.name:
        return bool(call.pieces) or index is None  # otherwise the name itself comes in pieces
    if not (piece.startswith("{") and _is_object(so_far := "".join(call.pieces))):
        return False
    # A second object is a second call, unless an id shows that it repeats the first or replaces a placeholder.
    return not call.label or (bool(label) and _parse(so_far) not in ({}, _parse(piece)))


def _parse(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        return None


def _is_object(text: str) -> bool:
    return isinstance(_parse(text), dict)
