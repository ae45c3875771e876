"""The converter and the schema agree, and strict JSON survives the round trip."""

import dataclasses
import datetime
import enum
import json
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NewType, NotRequired, TypedDict

import attrs
import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hostbus import Bounds, Invalid, ToolError, strict_json
from hostbus.convert import structure, thaw
from hostbus.schema import schema_of


class Colour(enum.StrEnum):
    RED = "a"


class Level(enum.Enum):
    LOW = 1
    NAMED = "b"


@attrs.frozen
class Point:
    a: int
    b: list[str] = attrs.Factory(list)


@dataclasses.dataclass
class Data:
    a: Point | None
    b: bool = False


class Typed(TypedDict):
    a: float
    b: NotRequired[str]


type Small = Annotated[int, Bounds(0, 1), "A description."]

TYPES = [
    *(
        str,
        int,
        float,
        bool,
        type(None),
        Any,
        Path,
        list,
        dict,
        Colour,
        Level,
        Point,
        Data,
        Typed,
        Small,
        NewType("Id", int),
    ),
    *(list[int], Sequence[str], tuple[int, ...], tuple[int, str], set[int], dict[str, bool], Mapping[str, list[Small]]),
    *(
        int | None,
        str | list[str],
        Point | Typed,
        Small | None,
        Literal[1, "a"],
        Literal[True],
        Annotated[float, Bounds(maximum=1)],
    ),
]
SCALARS = st.sampled_from([None, True, False, 0, 1, 2, -1, 1.0, 1.5, "", "a", "b", "1", "false"])
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("abc"), inner), max_leaves=3
)


@pytest.mark.parametrize("kind", TYPES, ids=str)
@settings(max_examples=150)
@given(value=VALUES)
def test_the_converter_takes_exactly_what_the_schema_describes(kind, value):
    try:
        structure(strict_json.freeze(value), kind)
    except Invalid:
        accepted = False
    else:
        accepted = True

    assert accepted == jsonschema.Draft202012Validator(schema_of(kind)).is_valid(value)


@pytest.mark.parametrize(
    ("value", "kind", "expected"),
    [
        ({"a": {"a": 1.0, "b": ["x"]}}, Data, Data(Point(1, ["x"]))),
        ("2027-01-05", datetime.date, datetime.date(2027, 1, 5)),
        ("2027-01-05T01:02", datetime.datetime, datetime.datetime(2027, 1, 5, 1, 2)),
        ("0" * 32, uuid.UUID, uuid.UUID(int=0)),
        ("a", Colour, Colour.RED),
        (1, float | int, 1),
        ({"a": [[]]}, Any, {"a": [[]]}),
    ],
)
def test_values_arrive_as_their_types(value, kind, expected):
    assert repr(structure(strict_json.freeze(value), kind)) == repr(expected)


@pytest.mark.parametrize(
    ("value", "kind", "message"),
    [
        ({"a": {"a": 1, "b": ["x", 2]}}, Data, "a.b[1]: expected a string, got 2"),
        ([{"a": 1, "bb": []}], list[Point], "[0].bb: unknown key; choose from: a, b"),
        ({"k": {}}, dict[str, Point], "k.a: is required"),
        ("90", int | None, "expected an integer or null, got the string '90'"),
        (2, Small | None, "must be at most 1, got 2"),
    ],
)
def test_an_error_gives_the_path(value, kind, message):
    with pytest.raises(Invalid) as error:
        structure(value, kind)
    assert str(error.value) == message


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False).filter(bool)
    | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


@given(JSON)
def test_json_survives_freezing_and_storing(value):
    frozen = strict_json.freeze(value)

    hash(frozen)  # Nothing in it can change.
    assert thaw(frozen) == strict_json.loads(strict_json.dumps(frozen)) == strict_json.parse(json.dumps(value)) == value


def test_a_value_that_doubles_at_each_level_is_refused_at_once():
    value = []
    for _ in range(60):
        value = [value, value]

    with pytest.raises(ToolError, match="more than 524288 values"):
        strict_json.freeze(value)
