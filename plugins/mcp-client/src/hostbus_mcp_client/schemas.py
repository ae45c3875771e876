"""A server's JSON Schema, reshaped so that providers accept it. Calls are checked against the original."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

type Schema = dict[str, Any]

MAX_SUBSCHEMAS = 2000
_REFERENCE_DEPTHS = (16, 8, 4, 2, 1, 0)
_BY_NAME = ("properties", "patternProperties", "dependentSchemas")
_LISTS = ("allOf", "anyOf", "prefixItems")
_SINGLE = ("items", "additionalProperties", "contains", "propertyNames")
# Dropping these only loosens a schema. Kept beside a reference that was cut short, some would tighten it.
_DROPPED = frozenset(
    {"not", "if", "then", "else", "dependencies", "additionalItems", "unevaluatedItems", "unevaluatedProperties"}
    | {"maxContains", "contentSchema", "definitions", "discriminator", "id"}
)


class _TooLarge(Exception):
    pass


def offered_schema(schema: Mapping[str, Any]) -> Schema:
    """One object at the root, and no reference anywhere. It raises `ValueError` if that is too large."""
    for depth in _REFERENCE_DEPTHS:  # Writing references out can multiply the size at each level.
        with suppress(_TooLarge):
            return _one_object(_Inliner(schema, depth).visit(schema, ("#",)))
    raise ValueError(f"its schema has more than {MAX_SUBSCHEMAS} parts")


class _Inliner:
    def __init__(self, root: Mapping[str, Any], depth: int) -> None:
        self._resolver = Registry().resolver_with_root(DRAFT202012.create_resource(root))  # It fetches nothing.
        self._depth = depth
        self._budget = MAX_SUBSCHEMAS

    def visit(self, schema: object, within: tuple[str, ...]) -> Schema:
        self._budget -= 1
        if self._budget < 0:
            raise _TooLarge
        if not isinstance(schema, Mapping):
            return {}
        adapted: Schema = {}
        for keyword, value in _modernised(schema).items():
            if keyword in _BY_NAME:
                adapted[keyword] = {name: self.visit(each, within) for name, each in value.items()}
            elif keyword in _LISTS:
                adapted[keyword] = [self.visit(each, within) for each in value]
            elif keyword in _SINGLE and not (keyword == "additionalProperties" and isinstance(value, bool)):
                adapted[keyword] = self.visit(value, within)
            elif keyword not in _DROPPED and not keyword.startswith("$"):
                adapted[keyword] = value
        if "$ref" in schema:
            adapted = _combined(self._follow(schema["$ref"], within), adapted)
        if "array" in _types(adapted):
            adapted.setdefault("items", {})
        return adapted

    def _follow(self, reference: str, within: tuple[str, ...]) -> Schema:
        try:
            target = self._resolver.lookup(reference).contents
        except Unresolvable:
            return {}
        if reference not in within and len(within) <= self._depth:
            return self.visit(target, (*within, reference))
        outline = {"type": target["type"]} if isinstance(target, Mapping) and "type" in target else {}
        note = {"description": "Same shape as the enclosing value of this kind."} if reference in within else {}
        return self.visit(outline | note, within)


def _modernised(schema: Mapping[str, Any]) -> Schema:
    """In the words of draft 2020-12, with `anyOf` for `oneOf`, since loosened branches may overlap."""
    modern = dict(schema)
    if "oneOf" in modern:
        modern.setdefault("anyOf", modern.pop("oneOf"))
    if isinstance(modern.get("items"), list):
        modern["prefixItems"] = modern.pop("items")
    for keyword in ("exclusiveMinimum", "exclusiveMaximum"):
        if isinstance(modern.get(keyword), bool):
            del modern[keyword]
    if not _is_portable(modern.get("pattern", "")):
        del modern["pattern"]
    if not all(map(_is_portable, modern.get("patternProperties", ()))):
        del modern["patternProperties"]
        modern.pop("additionalProperties", None)
    return modern


def _is_portable(pattern: str) -> bool:
    """A provider that checks schemas in Python refuses the whole request for a pattern such as `\\p{L}`."""
    try:
        re.compile(pattern)
    except re.error:
        return False
    return True


def _types(schema: Schema) -> list[str]:
    kinds = schema.get("type", [])
    return [kinds] if isinstance(kinds, str) else list(kinds)


def _combined(target: Schema, siblings: Schema) -> Schema:
    both_describe_members = all("properties" in each or "required" in each for each in (target, siblings))
    return {"allOf": [target, siblings]} if both_describe_members else target | siblings


def _one_object(schema: Schema) -> Schema:
    """Fold the root's `allOf` and `anyOf` into its properties, and say in words what the choices were."""
    parts = [schema, *map(_one_object, schema.get("allOf", ()))]
    choices = [_one_object(each) for each in schema.get("anyOf", ())]
    forms: dict[str, list[Schema]] = {}
    for part in (*parts, *choices):
        for name, form in part.get("properties", {}).items():
            if form not in forms.setdefault(name, []):
                forms[name].append(form)
    required = [name for part in parts for name in part.get("required", ())]
    notes = [part["description"] for part in parts if part.get("description")]
    if choices:
        required += [name for name in choices[0]["required"] if all(name in each["required"] for each in choices)]
        notes.append(f"Give one of these sets of arguments: {' or '.join(map(_outline, choices))}.")
    properties = {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in forms.items()}
    properties |= {name: {} for name in required if name not in properties}
    folded = {"type": "object", "properties": properties, "required": list(dict.fromkeys(required))}
    if len(parts) == 1 and not choices:
        folded |= {key: schema[key] for key in ("additionalProperties", "patternProperties") if key in schema}
    return folded | ({"description": " ".join(notes)} if notes else {})


def _outline(choice: Schema) -> str:
    def member(name: str, form: Schema) -> str:
        return f"{name}={form['const']!r}" if "const" in form else name + "?" * (name not in choice["required"])

    return f"({', '.join(member(name, form) for name, form in choice['properties'].items())})"
