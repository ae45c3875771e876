"""YAML 1.2 files whose every value remembers its line, so that an error can start with FILE:LINE."""

import math
import os
from pathlib import Path
from typing import Any

import attrs
from ruamel.yaml import YAML, MappingNode, Node, SequenceNode
from ruamel.yaml.composer import Composer, MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from .convert import Invalid, Location, structure
from .errors import ConfigError, describe

MAX_FILE_BYTES = 1 << 20
MAX_VALUES = 100_000  # Counted with aliases expanded.
MAX_CHARACTERS = 8 << 20  # Of keys and values, likewise.
MAX_DEPTH = 64
_TAG = "tag:yaml.org,2002:"
_HINTS = {"'\\t'": "use spaces, not tabs"} | dict.fromkeys(
    ("alias", "cannot start any token", "but got '{'"), "put the value in quotes"
)


@attrs.frozen
class Document:
    """Plain data, and the FILE:LINE that each location in it came from."""

    value: Any
    origins: dict[Location, str]

    def origin(self, location: Location) -> str:
        while location not in self.origins:
            location = location[:-1]
        return self.origins[location]

    def error(self, reason: str, *location: str | int) -> ConfigError:
        return ConfigError(f"{self.origin(location)}: {Invalid(reason, location)}")

    def structure(self, kind: Any) -> Any:
        """Build a *kind* from the data with the strict converter, or raise `ConfigError`."""
        try:
            return structure(self.value, kind)
        except Invalid as problem:
            raise self.error(problem.reason, *problem.location) from None

    def merged_over(self, base: Document) -> Document:
        """Mappings merge; lists and scalars replace."""
        return Document(_merge(base.value, self.value), base.origins | self.origins)


def _merge(base: Any, over: Any) -> Any:
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {key: _merge(base.get(key), value) for key, value in over.items()}
    return over


def read_yaml(path: str | os.PathLike[str], *, text: str | None = None) -> Document:
    """Read a YAML or JSON file, or raise `ConfigError`. An empty file is an empty mapping.

    With *text*, that is read in place of the file, and *path* only names it in errors.
    """
    reader = _Reader(os.fspath(path))
    try:
        if text is None:
            with Path(path).open("rb") as file:
                data = file.read(MAX_FILE_BYTES + 1)
        else:
            data = text.encode()
        if len(data) > MAX_FILE_BYTES:
            raise ConfigError(f"{path}:1: the file is larger than {MAX_FILE_BYTES} bytes")
        root = reader.yaml.compose(data)
    except OSError as error:
        raise ConfigError(f"{path}:1: cannot be read: {error.strerror}") from None
    except MaxDepthExceededError as error:
        raise ConfigError(f"{path}:{error.problem_mark.line + 1}: nested deeper than {MAX_DEPTH} levels") from None
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        problem = ", ".join(filter(None, [error.context, error.problem]))
        hint = next((f"; {advice}" for sign, advice in _HINTS.items() if sign in problem), "")
        hint += "; the file has a no-break space, which is not a space to YAML" * ("\xa0".encode() in data)
        raise ConfigError(f"{path}:{mark.line + 1 if mark else 1}: not valid YAML: {problem}{hint}") from None
    except YAMLError as error:
        raise ConfigError(f"{path}:1: not valid YAML text; save it as UTF-8 ({describe(error)})") from None
    except (ValueError, OverflowError, AssertionError) as error:  # A bad path, escape or directive.
        raise ConfigError(f"{path}:1: not valid YAML: {describe(error)}") from None
    value = None if root is None else reader.build(root, ())
    return Document({} if value is None else value, reader.document.origins)


class _Composer(Composer):
    """Stops at the limit on values, since parsing all of a dense file would take many seconds."""

    values = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.warn_double_anchors = False  # YAML allows them.
        self.values += index is not None  # A key has no index.
        if self.values > MAX_VALUES:
            mark = self.parser.peek_event().start_mark
            raise MarkedYAMLError(problem=f"it has more than {MAX_VALUES} values", problem_mark=mark)
        return super().compose_node(parent, index)


class _Reader:
    def __init__(self, name: str) -> None:
        self.name = name
        self.yaml = YAML(typ="safe", pure=True)
        self.yaml.Composer, self.yaml.max_depth = _Composer, MAX_DEPTH + 1
        self.characters = 0
        self.document = Document(None, {(): f"{name}:1"})

    def build(self, node: Node, location: Location) -> Any:
        if len(location) > MAX_DEPTH:
            raise self.document.error(f"nested deeper than {MAX_DEPTH} levels", *location[:3])
        if len(self.document.origins) > MAX_VALUES:
            raise self.document.error(f"expands to more than {MAX_VALUES} values", *location[:3])
        if isinstance(node, SequenceNode):
            return [self._child(item, item, (*location, index)) for index, item in enumerate(node.value)]
        if isinstance(node, MappingNode):
            members = ((self._key(key, location), key, item) for key, item in node.value)
            return {name: self._child(key, item, (*location, name)) for name, key, item in members}
        text = self._text(node, location)
        tag = str(node.tag).removeprefix(_TAG)
        if tag in ("str", "timestamp", "value"):  # YAML 1.2 has no dates.
            return text
        if tag not in ("int", "float", "bool", "null"):
            raise self.document.error(f"the tag {tag} is not supported; put the value in quotes", *location)
        try:
            value = self.yaml.constructor.construct_object(node)
            str(value)  # Python refuses to print an integer of very many digits.
        except ValueError, LookupError, OverflowError:
            raise self.document.error(f"is not a valid {tag}", *location) from None
        if tag == "float" and not math.isfinite(value):
            raise self.document.error("must be a finite number", *location)
        return value

    def _key(self, key: Node, location: Location) -> str:
        if not isinstance(key.value, str):
            raise self.document.error("a key must be plain text", *location)
        return self._text(key, location)

    def _text(self, node: Node, location: Location) -> str:
        self.characters += len(node.value)
        if self.characters > MAX_CHARACTERS:
            raise self.document.error(f"expands to more than {MAX_CHARACTERS} characters", *location[:3])
        try:  # JSON escapes a character such as an emoji as two surrogates.
            return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeDecodeError:
            raise self.document.error("has an escape for half of a surrogate pair", *location) from None

    def _child(self, marker: Node, node: Node, location: Location) -> Any:
        origin = f"{self.name}:{marker.start_mark.line + 1}"
        if earlier := self.document.origins.get(location):
            raise ConfigError(f"{origin}: {Invalid(f'repeated key; it is first set at {earlier}', location)}")
        self.document.origins[location] = origin
        return self.build(node, location)
