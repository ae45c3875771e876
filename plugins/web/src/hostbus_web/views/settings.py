"""The page of settings: the order of models, the plugins, and `hostbus doctor`."""

import asyncio
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from sqlite3 import Connection

from hostbus import ConfigError, known_presets, load_preset
from hostbus.strict_json import loads

from ..blocks import Badge, Block, Button, Field, Form, Inline, Link, Mono, Section, Table, Tabs, Text
from ..pages import Page, Visit

MIGRATIONS = ["CREATE TABLE web_models (position INTEGER PRIMARY KEY, name TEXT NOT NULL) STRICT"]
_MOST_MODELS = 20


async def view(visit: Visit) -> list[Block]:
    tabs = {"models": _models, "plugins": _plugins, "doctor": _doctor}
    if (tab := visit.get("tab", "models")) not in tabs:
        raise ConfigError(f"The tabs of this page are {', '.join(tabs)}.")
    links = [Link(name.title(), "settings", {"tab": name}) for name in tabs]
    return [Tabs(links, tab.title()), *await tabs[tab](visit)]


def models_of(setting: str | Sequence[str]) -> list[str]:
    return [setting] if isinstance(setting, str) else list(setting)


def typed_models(visit: Visit) -> list[str]:
    return visit.get("models").replace(",", " ").split()


def usual_models(visit: Visit) -> list[str]:
    return [name for (name,) in visit.store.read("SELECT name FROM web_models ORDER BY position")]


async def _models(visit: Visit) -> list[Block]:
    rows: list[list[Inline]] = []
    for preset in known_presets(visit.console.home):
        if not preset["error"] and (models := load_preset(preset["name"], visit.console.home).settings.model):
            rows.append([preset["name"], Mono(" → ".join(models_of(models))), Mono(preset["path"])])
    field = Field("models", "One PROVIDER:NAME a line", "\n".join(usual_models(visit)), kind="text", hint="openai:NAME")
    about = "If a model fails, the next takes over. A new session is offered this order, unless its preset has one."
    return [
        Section("Order of models", [Text(about, quiet=True), Form("Save", [field], "models")]),
        Section("In presets", [Table(["Preset", "Order", "File"], rows, "No preset names a model.")]),
    ]


async def save_models(visit: Visit) -> str:
    names = list(dict.fromkeys(typed_models(visit)))
    for name in names:
        if not all(name.partition(":")):
            raise ConfigError(f"Name a model as PROVIDER:NAME, not {name[:100]!r}.")
    if len(names) > _MOST_MODELS:
        raise ConfigError(f"Name at most {_MOST_MODELS} models.")

    def replace(db: Connection) -> None:
        db.execute("DELETE FROM web_models")
        db.executemany("INSERT INTO web_models VALUES (?, ?)", enumerate(names))

    await visit.store.write(replace)
    return "Saved."


async def _command(visit: Visit, *arguments: str) -> str:
    """In a process of its own, since it imports every plugin or reads the whole store, which would stall the work."""
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "hostbus", *arguments),
        cwd=visit.console.workspace,
        env=os.environ | {"HOSTBUS_HOME": str(visit.console.home), "PYTHONUTF8": "1"},
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
    )
    try:
        return (await process.communicate())[0].decode(errors="replace")
    finally:
        with suppress(ProcessLookupError):
            process.kill()


async def _plugins(visit: Visit) -> list[Block]:
    console = visit.console
    preset = visit.get("preset", console.preset)
    names = list(dict.fromkeys([console.preset, *(each["name"] for each in known_presets(console.home))]))
    if preset not in names:
        raise ConfigError(f"The presets are {', '.join(names)}.")
    files = load_preset(preset, console.home).files
    rows: list[list[Inline]] = [
        [
            Mono(each["name"]),
            Badge("broken" if each["error"] else "on" if each["enabled"] else "off"),
            each["package"],
            each["error"] or each["description"],
        ]
        for each in loads(await _command(visit, "plugins", "--json", f"--preset={preset}"))
    ]
    return [
        Form("Show", [Field("preset", "Preset", preset, choices=names)], values={"tab": "plugins"}),
        Text(["Its file switches plugins on and off:", Mono(str(files[0]))], quiet=True),
        Table(["Plugin", "State", "Package", "About"], rows),
    ]


async def _doctor(visit: Visit) -> list[Block]:
    about = "It checks the store, the plugins and every preset, and says how to mend them."
    report = visit.console.checkup
    if report is None:
        return [Text(about, quiet=True), Text(Button("Run the checks", "doctor", tone="busy"))]
    verdicts = {"PROBLEM": Badge("problem", "bad"), "note": Badge("note", "warn"), "ok": Badge("ok", "good")}
    findings = re.findall(rf"(?ms)^({'|'.join(verdicts)}) +(.*?)$(?=\n(?:{'|'.join(verdicts)}) |\n?\Z)", report)
    rows = [[badge, text] for verdict, badge in verdicts.items() for each, text in findings if each == verdict]
    return [Text(Button("Run the checks again", "doctor")), Table(["Verdict", "Subject"], rows, "It printed nothing.")]


async def run_doctor(visit: Visit) -> None:
    visit.console.checkup = await _command(visit, "doctor")


async def dismiss(visit: Visit) -> None:
    visit.console.faults.pop(visit["id"], None)


PAGE = Page("settings", "Settings", view, {"models": save_models, "doctor": run_doctor, "dismiss": dismiss}, live=False)
