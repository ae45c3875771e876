"""Strict JSON: what goes into a call is checked and frozen, and what comes out is made plain."""

import json
import math
import re
from typing import Any

from .convert import converter
from .errors import ToolError

MAX_DEPTH = 64
MAX_ARGUMENT_BYTES = 1 << 20
MAX_NODES = MAX_ARGUMENT_BYTES // 2  # No more fit in that many bytes.
MAX_TEXT_BYTES = 8 * MAX_ARGUMENT_BYTES  # Leaves room for escapes and indentation.

_SURROGATE = re.compile("[\ud800-\udfff]")
_CONVERTED_KEY = re.compile(r'"(?:[-+.e\d]{1,40}|true|false|null)":')
_LARGEST_INTEGER = 10**4000  # Python refuses to print much longer ones.


def _unstructure(value: object) -> object:
    plain = converter.unstructure(value)
    if plain is value:
        raise TypeError(f"{type(value).__name__} has no JSON form")
    return plain


_encoder = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_unstructure)
dumps = _encoder.encode
canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode  # For comparing: key order does not count.
loads = json.JSONDecoder(parse_float=lambda text: float(text) or 0.0).decode  # Negative zero becomes zero.


def byte_size(text: str) -> int:
    """The length of *text* in UTF-8. A lone surrogate raises `ValueError`."""
    return len(text) if text.isascii() else len(text.encode())


def well_formed(text: str) -> str:
    """*text* with lone surrogates replaced, since neither SQLite nor a provider takes them."""
    return text if text.isascii() or not _has_surrogate(text) else _SURROGATE.sub("\ufffd", text)


def _has_surrogate(text: str) -> bool:
    try:
        text.encode()  # Ten times as quick as a search.
    except UnicodeEncodeError:
        return True
    return False


def encode_result(value: object, max_bytes: int) -> str:
    """Return *value* as compact JSON, with attrs objects, dates and paths converted."""
    try:
        text = dumps(value)
        size = byte_size(text)
        if type(value) is not str and _CONVERTED_KEY.search(text):  # 1 and "1" would be one key.
            json.loads(text, object_pairs_hook=_without_repeats)
    except Exception as error:
        # The exception's text may quote the value, which no policy has seen.
        reason = f"is not JSON ({type(error).__name__}): look for NaN, a cycle, clashing keys or another type"
    else:
        if size <= max_bytes:
            return text
        reason = f"has {size} bytes, and at most {max_bytes} are kept"
    raise ToolError("RESULT_NOT_RETAINED", f"The work did run, but its result {reason}.")


def parse(text: str | bytes) -> Any:
    """Parse arguments that a model or a person wrote."""
    if len(text) > MAX_TEXT_BYTES:
        raise too_large(len(text))
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise ToolError("INVALID_JSON", f"The arguments are not valid JSON: {error}. Send one JSON object.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"the key {key!r} is repeated")
        members[key] = value
    return members


def too_large(size: int) -> ToolError:
    message = f"The arguments have {size} bytes, and the limit is {MAX_ARGUMENT_BYTES}. Send less in each call."
    return ToolError("ARGUMENTS_TOO_LARGE", message)


def _too_deep() -> ToolError:
    return ToolError("JSON_LIMIT", f"The arguments are nested deeper than {MAX_DEPTH} levels. Flatten them.")


def freeze(value: object, max_nodes: int = MAX_NODES) -> Any:
    """Copy *value* into frozendicts and tuples, or raise `JSON_LIMIT` or else `INVALID_JSON`."""
    walk = _Walk(max_nodes)
    frozen = walk.visit(value)
    if walk.fault:
        raise ToolError("INVALID_JSON", f"The arguments contain {walk.fault}. Send plain JSON values.")
    return frozen


class _Walk:
    """Goes on past a fault, because a broken limit is reported first."""

    __slots__ = ("ancestors", "fault", "max_nodes", "nodes")

    def __init__(self, max_nodes: int) -> None:
        self.max_nodes = max_nodes
        self.nodes = 0
        self.ancestors: list[int] = []
        self.fault = ""

    def visit(self, node: Any) -> Any:
        self.nodes += 1
        if self.nodes > self.max_nodes:
            raise ToolError("JSON_LIMIT", f"The arguments have more than {self.max_nodes} values. Send fewer.")
        if len(self.ancestors) > MAX_DEPTH:
            raise _too_deep()
        kind = type(node)
        if kind is str:
            if not node.isascii() and _has_surrogate(node):
                self.fault = "a lone surrogate"
        elif kind is int:
            if abs(node) > _LARGEST_INTEGER:
                self.fault = "an integer of over 4,000 digits"
        elif kind is dict or kind is frozendict or kind is list or kind is tuple:
            return self._container(node)
        elif kind is float:
            if not math.isfinite(node) or (node == 0 and math.copysign(1, node) < 0):
                self.fault = f"the number {node}"
        elif kind is not bool and node is not None:
            self.fault = f"a value of type {kind.__name__}"
        return node

    def _container(self, node: Any) -> Any:
        if id(node) in self.ancestors:
            self.fault = "a cycle"
            return None
        self.ancestors.append(id(node))
        frozen: Any
        if isinstance(node, (list, tuple)):
            frozen = tuple([self.visit(item) for item in node])
        else:
            for key in node:
                if type(key) is not str or (not key.isascii() and _has_surrogate(key)):
                    self.fault = "a key that is not a valid string"
            frozen = frozendict({key: self.visit(item) for key, item in node.items()})
        self.ancestors.pop()
        return frozen
