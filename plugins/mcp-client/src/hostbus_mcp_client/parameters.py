"""A foreign tool's parameters: offered in a shape that providers accept, and checked against the original."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from jsonschema import Draft4Validator, Draft7Validator, Draft202012Validator, validators
from jsonschema.exceptions import best_match
from jsonschema.protocols import Validator
from referencing import Registry
from referencing.exceptions import Unresolvable

from hostbus import Invalid
from hostbus.strict_json import dumps, loads

from .names import accepted_names
from .schemas import offered_schema

_REASON_CHARACTERS = 500


class ForeignParameters:
    """It raises `ValueError` for a schema that cannot be used."""

    def __init__(self, schema: object) -> None:
        if not isinstance(schema, dict) or schema.get("type", "object") not in ("object", ["object"]):
            raise ValueError("its schema does not describe an object")
        self._validator = _validator(schema)
        self.schema = offered_schema(schema)
        if fault := _fault(Draft202012Validator, self.schema):
            raise ValueError(fault)
        names = accepted_names(self.schema["properties"])
        self.schema["properties"] = {names[name]: form for name, form in self.schema["properties"].items()}
        self.schema["required"] = [names[name] for name in self.schema["required"]]
        self._real_names = {offered: name for name, offered in names.items()}

    def bind(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        plain = {self._real_names.get(name, name): value for name, value in loads(dumps(arguments)).items()}
        if len(plain) < len(arguments):
            raise Invalid("an argument is given under two spellings of its name")
        # What lies behind a remote or circular reference is left for the server to check.
        with suppress(Unresolvable, RecursionError, re.error):
            if error := best_match(self._validator.iter_errors(plain)):
                raise Invalid(_shortened(error.message), tuple(error.absolute_path))
        return plain


def _validator(schema: dict[str, Any]) -> Validator:
    """Many servers write an old draft without saying so."""
    declared = validators.validator_for(schema, default=Draft202012Validator)
    dialect = next((each for each in (declared, Draft7Validator, Draft4Validator) if not _fault(each, schema)), None)
    if dialect is None:
        raise ValueError(_fault(declared, schema))
    # A pattern is JavaScript's, which `re` may misread or take for ever on, so the server checks it.
    lenient = validators.extend(dialect, {"pattern": lambda *_: iter(())})  # type: ignore[no-untyped-call]
    without_dialect = {key: value for key, value in schema.items() if key != "$schema"}  # Or `$ref: #` undoes that.
    validator: Validator = lenient(without_dialect, registry=Registry())  # The default registry would fetch.
    return validator


def _fault(dialect: type[Validator], schema: dict[str, Any]) -> str | None:
    error = best_match(dialect(dialect.META_SCHEMA, registry=Registry()).iter_errors(schema))
    return error and f"its schema is not valid at {error.json_path}: {_shortened(error.message)}"


def _shortened(reason: str) -> str:
    """The library quotes the whole value first, and gives the reason last."""
    half = _REASON_CHARACTERS // 2
    return reason if len(reason) <= _REASON_CHARACTERS else f"{reason[:half]} ... {reason[-half:]}"
