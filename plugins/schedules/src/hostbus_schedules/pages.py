"""The console's page: the schedules with a form to add one, and one schedule with its firings."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Literal

from hostbus import ConfigError, HostbusError, Invalid, JsonText
from hostbus_web import (
    Badge,
    Block,
    Button,
    Code,
    Details,
    Facts,
    Field,
    Form,
    Heading,
    Inline,
    Link,
    Moment,
    Mono,
    Notice,
    Page,
    Section,
    Table,
    Visit,
)

from . import person, records
from .entries import Entry
from .reports import arguments_text, screen_again

_SHOWN_CHARACTERS = 120


async def _view(visit: Visit) -> list[Block]:
    store = visit.store
    if visit.get("id"):
        return await _one_schedule(visit)
    found = [records.summary(store, each) for each in records.every(store)]
    rows: list[list[Inline]] = [
        [
            Link(each["name"], "schedules", {"id": each["name"]}),
            [Mono(each["cron"]), " ", each["time_zone"]],
            Mono(each["tool"]),
            Badge(each["state"]),
            each["next"] and Moment(each["next"]),
            each["last"] and Badge(each["last"]),
            _buttons(each),
        ]
        for each in found
    ]
    warnings = [Notice(["Nothing fires until ", Mono("hostbus serve"), " runs."])]
    return [
        *(warnings if found and not records.is_served(store) else []),
        Table(["Schedule", "When", "Tool", "State", "Next", "Last", "Actions"], rows, empty="No schedules yet."),
        Section("Add a schedule", [_form(visit)]),
    ]


def _buttons(schedule: Mapping[str, Any]) -> list[Button]:
    name, action = schedule["name"], "resume" if schedule["state"] == "paused" else "pause"
    remove = Button("Remove", "remove", {"id": name}, tone="bad", confirm=f"Remove {name} and its firings?")
    return [Button(action.capitalize(), action, {"id": name}), remove]


def _form(visit: Visit) -> Form:
    tools = sorted({tool.name for tool in visit.host.tools} - {"execution_bus", "schedules", person.ADD_TOOL})
    if "mcp-client" in visit.host.hooks.plugins:
        tools = []  # Its servers' tools are not known before they start, so the name is typed.
    example = 'JSON, such as {"command": "make test"} for bash, or {"file_path": "nightly.yaml"} for workflow'
    fields = [
        Field("name", "Name"),
        Field("cron", "Cron line", hint="30 2 * * MON-FRI", required=True),
        Field("time_zone", "Time zone", hint="The machine's"),
        Field("tool", "Tool", "bash", choices=tools),
        Field("arguments", "Arguments", kind="text", hint=example),
        Field("missed", "After downtime", "run", choices=["run", "skip"], hint="Run once, or skip to the next time."),
    ]
    return Form("Add", fields, "add")


async def _one_schedule(visit: Visit) -> list[Block]:
    found = records.require(visit.store, visit["id"])
    schedule, firings = records.summary(visit.store, found), records.firings(visit.store, found)
    try:
        await screen_again(await visit.reader(found["session_id"], found["preset"]), firings)
    except HostbusError as error:  # Without its preset there is no policy to pass.
        firings = [each | {"report": error.message} if each["call_id"] else each for each in firings]
    facts = {
        "When": records.timing_of(found).explanation(),
        "Cron line": Mono(schedule["cron"]),
        "Next": schedule["next"] and Moment(schedule["next"]),
        "After downtime": schedule["missed"],
        "Session": Link(schedule["session"], "sessions", {"id": schedule["session"]}),
        "Workspace": Mono(schedule["workspace"]),
        "Preset": schedule["preset"],
        "Tool": Mono(schedule["tool"]),
    }
    rows: list[list[Inline]] = [
        [Moment(each["due"]), Badge(each["state"]), each["report"][:_SHOWN_CHARACTERS]] for each in firings
    ]
    long_reports = [
        Details(["The result of ", Moment(each["due"])], [Code(each["report"])])
        for each in firings
        if len(each["report"]) > _SHOWN_CHARACTERS
    ]
    return [
        Heading(schedule["name"], aside=[Badge(schedule["state"]), *_buttons(schedule)]),
        Facts(facts),
        Code(arguments_text(schedule["arguments"])),
        Section("Firings", [Table(["Due", "State", "Result"], rows, empty="It has not fired yet."), *long_reports]),
    ]


async def _add(visit: Visit) -> Link:
    session = await visit.host.workspace_session()
    arguments = person.as_arguments(JsonText(visit.get("arguments").strip() or "{}"))
    missed: Literal["run", "skip"] = "skip" if visit.get("missed") == "skip" else "run"
    optional = {name: visit.get(name).strip() or None for name in ("name", "time_zone")}
    entry = Entry(cron=visit["cron"], tool=visit["tool"], arguments=arguments, missed=missed, **optional)
    try:
        name = (await person.add(session, person.prepared(session, entry)))["name"]
    except Invalid as problem:
        raise ConfigError(str(problem)) from None
    return Link(name, "schedules", {"id": name})


async def _change(action: str, visit: Visit) -> Link | None:
    await records.change(visit.store, records.require(visit.store, visit["id"]), action)
    return Link("Schedules", "schedules") if action == "remove" else None


_changes = {action: partial(_change, action) for action in ("pause", "resume", "remove")}
page = Page("schedules", "Schedules", _view, {"add": _add, **_changes})
