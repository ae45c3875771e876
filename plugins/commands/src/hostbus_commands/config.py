"""`hostbus config`."""

import json
from collections.abc import Iterator
from typing import Any

import attrs

from hostbus import DEFAULT_PRESET, home_folder, load_plugins, load_preset
from hostbus_terminal import command, json_option, preset_option, print_json, say


@command()
@preset_option
@json_option
async def config(preset: str | None, as_json: bool) -> None:
    """Print the merged preset, and where each value came from."""
    loaded = load_preset(preset or DEFAULT_PRESET, home_folder())
    hooks, document = load_plugins(loaded), loaded.document
    merged = _with_defaults(document.value, loaded.settings)
    merged["plugins"] = dict(merged["plugins"])
    for name, plugin in hooks.plugins.items():
        given = merged["plugins"][name]
        merged["plugins"][name] = _with_defaults({} if given is True else given, plugin) or True

    def origin(location: tuple[str, ...]) -> str:
        value = document.value
        for step in location:
            if not isinstance(value, dict) or step not in value:
                return "default"
            value = value[step]
        return document.origin(location)

    entries = list(_flatten(merged, ()))
    if as_json:
        return print_json({"preset": merged, "origins": {".".join(at): origin(at) for at, _ in entries}})
    lines = [(f"{'  ' * (len(at) - 1)}{_key(at[-1])}: {value}".rstrip(), origin(at)) for at, value in entries]
    return say("\n".join(f"{text:48}  # {source}" for text, source in lines))


def _with_defaults(given: dict[str, Any], settings: Any) -> dict[str, Any]:
    fields = attrs.fields(type(settings)) if attrs.has(type(settings)) else ()
    values = {field.alias: getattr(settings, field.name) for field in fields if field.init}
    plain = {
        name: value for name, value in values.items() if isinstance(value, bool | int | float | str) and value != ""
    }
    return given | {name: value for name, value in plain.items() if name not in given}


def _key(key: str) -> str:
    return key if key.replace("-", "_").isidentifier() else json.dumps(key, ensure_ascii=False)


def _flatten(mapping: dict[str, Any], parent: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    for key, value in mapping.items():
        if isinstance(value, dict) and value:
            yield (*parent, key), ""
            yield from _flatten(value, (*parent, key))
        else:
            yield (*parent, key), json.dumps(value, ensure_ascii=False)
