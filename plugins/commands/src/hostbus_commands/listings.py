"""`hostbus plugins`, `hostbus presets` and `hostbus tools`."""

from typing import Any

from hostbus import DEFAULT_PRESET, home_folder, known_plugins, known_presets, load_preset, open_host
from hostbus_terminal import command, json_option, preset_option, print_json, print_table


@command()
@preset_option
@json_option
async def plugins(preset: str | None, as_json: bool) -> None:
    """List the installed plugins, and why any cannot load."""
    switches = load_preset(preset or DEFAULT_PRESET, home_folder()).settings.plugins
    found: list[dict[str, Any]] = [
        each | {"enabled": switches.get(each["name"], False) is not False} for each in known_plugins()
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
    return [tool["name"], " ".join(names), tool["description"].strip().partition("\n")[0].partition(". ")[0]]
