"""The one strict converter, for tool arguments and settings. It takes what `schema.py` describes, and no more."""

import dataclasses
import reprlib
from collections import abc
from collections.abc import Callable, Iterator, Mapping
from datetime import date, datetime
from enum import Enum
from pathlib import Path, PurePath
from types import NoneType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints, is_typeddict
from uuid import UUID
lazy from difflib import get_close_matches

import attrs
import cattrs
from cattrs.errors import AttributeValidationNote, ForbiddenExtraKeysError, IterableValidationNote

type Location = tuple[str | int, ...]
type Hook = Callable[[Any, Any], Any]

ARRAYS = {list: list, abc.Sequence: list, tuple: tuple, set: set, frozenset: frozenset}
MAPPINGS = (dict, abc.Mapping)
_LEAVES = {str, int}
TEXTUAL: dict[type, Callable[[str], Any]] = {
    Path: Path,
    date: date.fromisoformat,
    datetime: datetime.fromisoformat,
    UUID: UUID,
}


@attrs.frozen
class Bounds:
    """Inclusive limits on a number, as in `Annotated[int, Bounds(1, 100)]`."""

    minimum: float | None = None
    maximum: float | None = None


class Invalid(ValueError):
    """A value does not fit its type. `location` leads to it."""

    def __init__(self, reason: str, location: Location = ()) -> None:
        super().__init__(reason)
        self.reason = reason
        self.location = location

    def __str__(self) -> str:
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in self.location)
        return f"{path.removeprefix('.')}: {self.reason}" if path else self.reason

    def under(self, *parents: str | int) -> Invalid:
        return Invalid(self.reason, (*parents, *self.location))


class _WrongType(Invalid):
    def __init__(self, expected: str, value: object) -> None:
        match value:
            case None | bool():
                found = {None: "null", True: "true", False: "false"}[value]
            case Mapping():
                found = "an object"
            case list() | tuple():
                found = "a list"
            case _:
                found = ("the string " if isinstance(value, str) else "") + reprlib.repr(value)
        super().__init__(f"expected {expected}, got {found}")
        self.expected = expected


def structure(value: object, kind: Any) -> Any:
    """Build a *kind* from plain or frozen JSON, or raise `Invalid`."""
    try:
        return converter.structure(value, kind)
    except Exception as error:
        raise next(_problems(error)) from None


def _problems(error: BaseException) -> Iterator[Invalid]:
    """Flatten cattrs' exception groups. An unknown key comes first, since it often explains a missing one."""
    notes = getattr(error, "__notes__", ())
    steps = [note.name for note in notes if isinstance(note, AttributeValidationNote)]
    steps += [note.index for note in notes if isinstance(note, IterableValidationNote)]  # type: ignore[misc]
    match error:
        case ExceptionGroup():
            for inner in sorted(error.exceptions, key=lambda inner: not isinstance(inner, ForbiddenExtraKeysError)):
                yield from (problem.under(*steps) for problem in _problems(inner))
        case ForbiddenExtraKeysError():
            yield unknown_key(min(error.extra_fields), [name for name, _, _ in fields_of(error.cl)]).under(*steps)
        case Invalid():
            yield error.under(*steps)
        case KeyError():
            yield Invalid("is required", tuple(steps))
        case _:  # An attrs validator, whose first argument is its message.
            yield Invalid(str(error.args[0] if error.args else error), tuple(steps))


def unknown_key(key: str, known: list[str]) -> Invalid:
    return Invalid(f"unknown key; {suggest(key, known)}", (key[:100],))


def suggest(wrong: str, known: list[str]) -> str:
    """Say which of *known* was probably meant, or else list them."""
    if close := get_close_matches(wrong[:100].lower(), known, n=1, cutoff=0.75):
        return f"did you mean {close[0]!r}?"
    return f"choose from: {', '.join(known)}" if known else "there are none"


def is_record(kind: Any) -> bool:
    return isinstance(kind, type) and (attrs.has(kind) or dataclasses.is_dataclass(kind) or is_typeddict(kind))


def fields_of(kind: Any) -> list[tuple[str, Any, bool]]:
    """The name and type of each field that a record is built from, and whether it is required."""
    hints = get_type_hints(kind, include_extras=True)
    if is_typeddict(kind):
        return [(name, hint, name in kind.__required_keys__) for name, hint in hints.items()]
    if attrs.has(kind):
        fields = [(field.name, field.default is attrs.NOTHING) for field in attrs.fields(kind) if field.init]
    else:
        fields = [
            (field.name, field.default is field.default_factory is dataclasses.MISSING)
            for field in dataclasses.fields(kind)
            if field.init
        ]
    return [(name, hints.get(name, Any), required) for name, required in fields]


def thaw(value: Any, _: Any = None) -> Any:
    """A copy of frozen JSON in dicts and lists."""
    if isinstance(value, (dict, frozendict)):
        return {key: item if type(item) in _LEAVES else thaw(item) for key, item in value.items()}
    return [thaw(item) for item in value] if isinstance(value, (list, tuple)) else value


def _choice(value: Any, options: Mapping[Any, Any]) -> Any:
    for spelling, option in options.items():
        if value == spelling and isinstance(value, bool) == isinstance(spelling, bool):
            return option
    raise _WrongType(" or ".join(map(repr, options)), value)


def _scalar(expected: str, *accepted: type) -> Hook:
    def hook(value: Any, kind: Any) -> Any:
        if type(value) is kind:
            return value
        if issubclass(kind, Enum):  # cattrs sends a StrEnum or an IntEnum here.
            return _choice(value, {member.value: member for member in kind})
        # JSON has one kind of number, so 1.0 is an integer, but 1.5 is not.
        if type(value) not in accepted or (kind is int and value % 1):
            raise _WrongType(expected, value)
        return TEXTUAL.get(kind, kind)(value)

    return hook


def _array(kind: Any) -> Hook:
    build, arguments = ARRAYS[origin_of(kind)], get_args(kind) or (Any, ...)
    fixed = build is tuple and arguments[-1] is not ...

    def hook(value: Any, _: Any) -> Any:
        if not isinstance(value, (list, tuple)) or (fixed and len(value) != len(arguments)):
            raise _WrongType(f"a list of {len(arguments)} values" if fixed else "a list", value)
        return build([member(item, arguments[at if fixed else 0], at) for at, item in enumerate(value)])

    return hook


def _mapping(kind: Any) -> Hook:
    value_kind = (get_args(kind) or (str, Any))[1]
    return _object_only(lambda value, _: {key: member(item, value_kind, key) for key, item in value.items()})


def member(value: Any, kind: Any, step: str | int) -> Any:
    """Like `structure`, for the value at *step* of its container."""
    if type(value) is kind and kind in (str, int, bool, float):
        return value
    try:
        return structure(value, kind)
    except Invalid as problem:
        raise problem.under(step) from None


def _record(kind: Any) -> Hook:
    make = converter.gen_structure_typeddict if is_typeddict(kind) else converter.gen_structure_attrs_fromdict
    from_dict = make(kind)
    return _object_only(lambda value, _: from_dict(dict(value), kind))


def _object_only(inner: Hook) -> Hook:
    def hook(value: Any, kind: Any) -> Any:
        if not isinstance(value, (dict, frozendict)):
            raise _WrongType("an object", value)
        return inner(value, kind)

    return hook


def _union(value: Any, kind: Any) -> Any:
    mismatches, deeper = [], []
    for option in sorted(get_args(kind), key=lambda option: option is not type(value)):
        try:
            return converter.structure(value, option)
        except _WrongType as mismatch:
            mismatches.append(mismatch.expected)
        except Exception as error:
            deeper.append(error)
    raise deeper[0] if deeper else _WrongType(" or ".join(mismatches), value)


def _annotated(value: Any, kind: Any) -> Any:
    built = converter.structure(value, kind.__origin__)
    for bounds in kind.__metadata__:
        if isinstance(bounds, Bounds) and type(built) in (int, float):
            if bounds.minimum is not None and built < bounds.minimum:
                raise Invalid(f"must be at least {bounds.minimum}, got {built}")
            if bounds.maximum is not None and built > bounds.maximum:
                raise Invalid(f"must be at most {bounds.maximum}, got {built}")
    return built


def origin_of(kind: Any) -> Any:
    """`list` for both `list[int]` and `list`."""
    return get_origin(kind) or kind


def _build_converter() -> cattrs.Converter:
    """cattrs coerces by default ("false" would be true, and "abc" a list), so these hooks replace its own."""
    strict = cattrs.Converter(forbid_extra_keys=True, unstruct_collection_overrides={abc.Set: list})
    strict.register_structure_hook(str, _scalar("a string"))
    strict.register_structure_hook(bool, _scalar("true or false"))
    strict.register_structure_hook(int, _scalar("an integer", float))
    strict.register_structure_hook(float, _scalar("a number", int))
    strict.register_structure_hook(Enum, _scalar("a choice"))
    strict.register_structure_hook(NoneType, _scalar("null"))
    for textual in TEXTUAL:
        strict.register_structure_hook(textual, _scalar("a string", str))
    strict.register_structure_hook_factory(is_record, _record)
    strict.register_structure_hook_factory(lambda kind: origin_of(kind) in ARRAYS, _array)
    strict.register_structure_hook_factory(lambda kind: origin_of(kind) in MAPPINGS, _mapping)
    strict.register_structure_hook_func(lambda kind: kind is Any or kind is object, thaw)
    strict.register_structure_hook_func(lambda kind: origin_of(kind) is Union, _union)
    strict.register_structure_hook_func(lambda kind: origin_of(kind) is Annotated, _annotated)
    strict.register_structure_hook_func(
        lambda kind: origin_of(kind) is Literal,
        lambda value, kind: _choice(value, {option: option for option in get_args(kind)}),
    )
    strict.register_unstructure_hook(date, lambda moment: moment.isoformat())
    strict.register_unstructure_hook(PurePath, str)
    strict.register_unstructure_hook(UUID, str)
    return strict


converter = _build_converter()
