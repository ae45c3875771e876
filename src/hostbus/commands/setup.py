"""The commands that show what is installed and configured, and check it."""

import inspect
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import attrs

from .. import database
from ..convert import Location
from ..entry_points import installed
from ..errors import ConfigError, HostbusError
from ..extras import INSTALL_THE_EXTRA
from ..host import open_host
from ..plugins import GROUP, import_plugin, load_plugins
from ..presets import DEFAULT_PRESET, known_presets, load_preset
from ..sessions import has_open_work, home_folder, is_in_use, open_store
from ..terminal import command, json_option, preset_option, print_json, print_table, say


def _first_line(text: str | None) -> str:
    return (text or "").strip().partition("\n")[0]


def _installed_plugins() -> Iterator[dict[str, Any]]:
    for name, entries in installed(GROUP).items():
        about = {"name": name, "package": entries[0].dist and entries[0].dist.name, "description": "", "error": None}
        try:
            yield about | {"description": _first_line(inspect.getdoc(import_plugin(name)))}
        except ConfigError as error:
            yield about | {"error": error.message}


@command()
@preset_option
@json_option
async def plugins(preset: str | None, as_json: bool) -> None:
    """List the installed plugins, and why any cannot load."""
    switches = load_preset(preset or DEFAULT_PRESET, home_folder()).settings.plugins
    found: list[dict[str, Any]] = [
        each | {"enabled": switches.get(each["name"], False) is not False} for each in _installed_plugins()
    ]
    if as_json:
        return print_json(found)
    rows = (
        [
            each["name"],
            "broken" if each["error"] else "on" if each["enabled"] else "off",
            each["package"] or "",
            each["error"] or each["description"],
        ]
        for each in found
    )
    return print_table(["PLUGIN", "STATE", "PACKAGE", "ABOUT"], rows, "No plugins are installed.")


@command()
@json_option
async def presets(as_json: bool) -> None:
    """List the presets that can be named."""
    found = list(known_presets(home_folder()))
    if as_json:
        return print_json(found)
    rows = (
        [
            ", ".join([each["name"], *each["aliases"]]),
            each["title"],
            f"broken: {each['error']}" if each["error"] else each["description"],
        ]
        for each in found
    )
    return print_table(["PRESET", "TITLE", "ABOUT"], rows, "There are no presets.")


@command()
@preset_option
@json_option
async def tools(preset: str | None, as_json: bool) -> None:
    """List the tools that a preset offers."""
    async with open_host(preset or DEFAULT_PRESET) as host:
        found = [
            {"name": each.name, "description": each.description, "schema": each.parameters.schema}
            for each in host.tools
        ]
    if as_json:
        return print_json(found)
    return print_table(["TOOL", "ARGUMENTS", "ABOUT"], map(_tool_row, found), "This preset offers no tools.")


def _tool_row(tool: dict[str, Any]) -> list[str]:
    schema = tool["schema"]
    names = [name if name in schema.get("required", ()) else f"[{name}]" for name in schema.get("properties", ())]
    return [tool["name"], " ".join(names), _first_line(tool["description"]).partition(". ")[0]]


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

    def origin(location: Location) -> str:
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


@command()
@preset_option
async def doctor(preset: str | None) -> int:
    """Check the store, plugins and presets, and say how to mend them."""
    home, problems = home_folder(), []

    def report(subject: str, problem: str | None) -> None:
        say(f"PROBLEM  {subject}: {problem}" if problem else f"ok       {subject}")
        problems.append(problem)

    try:
        await _check_store(home)
        report(f"store in {home}", None)
    except HostbusError as error:
        report("store", error.message)
    store_works = not any(problems)
    for plugin in _installed_plugins():
        report(
            f"plugin {plugin['name']}",
            plugin["error"] and f"{plugin['error']}. Reinstall or remove {plugin['package']}.",
        )
    for name in [preset] if preset else [each["name"] for each in known_presets(home)]:
        try:
            findings = []
            if store_works:
                async with open_host(name) as host:
                    findings = [each for found in await host.hooks["hostbus_doctor"].all(host=host) for each in found]
            else:
                load_plugins(load_preset(name, home))
        except HostbusError as error:
            findings = [error.message]
        if findings and not preset and _lacks_only_an_extra(findings):
            say(f"note     preset {name}: {findings[0]}")
            continue
        for finding in findings or [None]:
            report(f"preset {name}", finding)
    return int(any(problems))


def _lacks_only_an_extra(findings: list[str]) -> bool:
    """A plain install is sound, although a preset that nobody has asked for needs more."""
    return all(INSTALL_THE_EXTRA in finding for finding in findings)


async def _check_store(home: Path) -> None:
    async with open_store(home) as store:
        store.look(lambda db: database.check_pages(db, store.path, "integrity_check"))
        await store.write(lambda db: db.execute("UPDATE formats SET version = version").rowcount)
        store.owners.forget_dead()
        for number, name in store.read("SELECT number, id FROM sessions"):
            if store.look(lambda db, number=number: has_open_work(db, number) and not is_in_use(db, number)):  # type: ignore[misc]
                say(f"note     session {name} was interrupted; `hostbus resume {name}` finishes it")
