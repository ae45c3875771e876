"""The commands skills and init."""

from pathlib import Path

import click

from hostbus import open_host
from hostbus_terminal import command, json_option, preset_for, preset_option, print_json, print_table, say

from . import starter
from .plugin import Skills
lazy from .catalog import Catalog

_SHOWN_DESCRIPTION = 80


@command()
@click.argument("name", required=False)
@preset_option
@json_option
async def skills(name: str | None, preset: str | None, as_json: bool) -> None:
    """List and check the skills, or print the one with this NAME."""
    async with open_host(await preset_for(preset, None), connect=False) as host:
        plugin = next((each for each in host.hooks.plugins.values() if isinstance(each, Skills)), None)
        catalog = await (plugin or Skills()).workspace_catalog(host)
    if name is not None:
        body = catalog.find(name)[0].body
        return print_json({"ok": True, "value": body}) if as_json else say(body)
    for warning in catalog.warnings:
        say(f"Warning: {warning}", err=True)
    found = _listing(catalog)
    if not as_json:
        rows = ([each["name"], each["source"], _shortened(each["description"])] for each in found)
        print_table(["SKILL", "FROM", "DESCRIPTION"], rows, "No skills. Add one as .agents/skills/NAME/SKILL.md.")
        if found and not plugin:
            say(f"The preset {host.preset.name} does not switch `skills` on. `assistant` does.", err=True)
    catalog.require_no_errors()
    return print_json({"ok": True, "value": found}) if as_json else None


def _listing(catalog: Catalog) -> list[dict[str, str]]:
    return [
        {"name": skill.name, "description": skill.description, "source": shelf.source, "file": str(skill.file)}
        for _, (skill, shelf) in sorted(catalog.skills.items())
    ]


def _shortened(text: str) -> str:
    return text if len(text) <= _SHOWN_DESCRIPTION else f"{text[: _SHOWN_DESCRIPTION - 1]}…"


@command()
@json_option
async def init(as_json: bool) -> None:
    """Add a missing AGENTS.md and starter preset to this folder. Nothing is overwritten."""
    outcomes = {name: "added" if starter.add_if_missing(Path(), name) else "kept" for name in starter.FILES}
    if as_json:
        return print_json({"ok": True, "value": outcomes})
    for name, outcome in outcomes.items():
        say(f"Added {name}" if outcome == "added" else f"Kept {name}, which was already there")
    return say(f"Start with: hostbus chat --preset ./{starter.PRESET} --model PROVIDER:NAME")
