"""JSON Schema from Python types, and a function's parameters as a JSON object."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime
from enum import Enum
from functools import cached_property
from types import NoneType
from typing import Annotated, Any, Literal, NewType, NotRequired, Required, TypeAliasType, Union, get_args, get_origin
from uuid import UUID

from .convert import ARRAYS, MAPPINGS, TEXTUAL, Bounds, Invalid, fields_of, is_record, member, unknown_key

type Schema = dict[str, Any]
type Field = tuple[str, Any, bool]  # Name, type, and whether it is required.

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}
_FORMATS = {date: {"format": "date"}, datetime: {"format": "date-time"}, UUID: {"format": "uuid"}}


def schema_of(kind: Any, within: tuple[Any, ...] = ()) -> Schema:
    """Describe the JSON that the converter accepts for *kind*. A type with no JSON form raises `TypeError`."""
    if kind in within:
        raise TypeError(f"{kind} contains itself; use Any for the inner value")

    def inner(part: Any) -> Schema:
        return schema_of(part, (*within, kind))

    origin, arguments = get_origin(kind) or kind, get_args(kind)
    if origin is Annotated:
        return inner(arguments[0]) | {key: value for note in arguments[1:] for key, value in _keywords(note)}
    if kind is Any or kind is object:
        return {}
    if origin in _SCALARS:
        return {"type": _SCALARS[origin]}
    if origin in TEXTUAL:
        return {"type": "string"} | _FORMATS.get(origin, {})
    if origin is Union:
        return {"anyOf": [inner(option) for option in arguments]}
    if origin is Literal or (isinstance(kind, type) and issubclass(kind, Enum)):
        return _choices(arguments or [option.value for option in kind])
    if origin is tuple and arguments and arguments[-1] is not ...:
        items = [inner(argument) for argument in arguments]
        return {"type": "array", "prefixItems": items, "items": {}, "minItems": len(items), "maxItems": len(items)}
    if origin in ARRAYS:
        return {"type": "array", "items": inner(arguments[0]) if arguments else {}}
    if origin in MAPPINGS and arguments[:1] in ((), (str,)):
        return {"type": "object"} | ({"additionalProperties": inner(arguments[1])} if arguments else {})
    if is_record(kind):
        return _object(fields_of(kind), inner)
    if origin in (Required, NotRequired):
        return inner(arguments[0])
    if isinstance(kind, TypeAliasType):
        return inner(kind.__value__)
    if isinstance(kind, NewType):
        return inner(kind.__supertype__)
    raise TypeError(f"{kind} has no JSON form; use JSON types, paths, dates, enums, attrs classes or dataclasses")


def _keywords(note: object) -> list[tuple[str, Any]]:
    if isinstance(note, Bounds):
        return [pair for pair in (("minimum", note.minimum), ("maximum", note.maximum)) if pair[1] is not None]
    return [("description", note)] if isinstance(note, str) else []


def _choices(options: Iterable[Any]) -> Schema:
    kinds = [schema_of(kind) for kind in {type(option) for option in options}]
    return (kinds[0] if len(kinds) == 1 else {}) | {"enum": list(options)}


def _object(fields: list[Field], describe: Callable[[Any], Schema]) -> Schema:
    return {
        "type": "object",
        "properties": {name: describe(kind) for name, kind, _ in fields},
        "required": [name for name, _, required in fields if required],
        "additionalProperties": False,
    }


class Signature:
    """The parameters of a function or an attrs class, which arrive as one JSON object.

    The parameter annotated with one of the *context* types is left out, for the caller to fill. Annotations are
    read on first use, so that they may name types which their module defines further down.
    """

    def __init__(self, function: Callable[..., Any], context: tuple[type, ...] = ()) -> None:
        self._function = function
        self._context = context

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        parameters = list(inspect.signature(self._function, eval_str=True).parameters.values())
        for parameter in parameters:
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"the parameter {parameter} cannot be passed by name")
        return parameters

    @cached_property
    def context_name(self) -> str | None:
        return next((each.name for each in self._parameters if each.annotation in self._context), None)

    @cached_property
    def _fields(self) -> dict[str, Field]:
        return {
            each.name: (
                each.name,
                Any if each.annotation is each.empty else each.annotation,
                each.default is each.empty,
            )
            for each in self._parameters
            if each.name != self.context_name
        }

    @property
    def defaults(self) -> dict[str, Any]:
        """Each parameter's default, or `inspect.Parameter.empty`."""
        return {each.name: each.default for each in self._parameters if each.name != self.context_name}

    @cached_property
    def schema(self) -> Schema:
        schema = _object(list(self._fields.values()), schema_of)
        for each in self._parameters:
            if each.name in self._fields and type(each.default) in (str, int, float, bool):
                schema["properties"][each.name]["default"] = each.default
        return schema

    def bind(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Return keyword arguments for the function, or raise `Invalid`."""
        fields = self._fields
        for name in arguments:
            if name not in fields:
                raise unknown_key(name, list(fields))
        bound = {}
        for name, kind, required in fields.values():
            if name in arguments:
                bound[name] = member(arguments[name], kind, name)
            elif required:
                raise Invalid("is required", (name,))
        return bound
