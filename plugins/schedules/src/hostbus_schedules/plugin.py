"""Schedules as a plugin: the tools, and the rule that only a person lets something run unattended."""

from collections.abc import AsyncIterator, Mapping
from sqlite3 import Row
from typing import Any, Literal

import attrs

from hostbus import Ask, Call, Deny, Host, Invalid, Session, Tool, ToolError, hookimpl, tool
from hostbus.strict_json import loads
lazy from hostbus_web import Page

from . import person, records
from .entries import Entry, EntryParameters
from .reports import arguments_text, screen_again
lazy from .pages import page

_ADD_DESCRIPTION = """\
Call a tool at cron times from now on, with the user's approval. Use the tool `agent` for a recurring task, or \
`workflow` with its `source`. You are told the latest result in your next turn."""
NOT_SERVED = "Nothing fires until `hostbus serve` runs."
_SHOWN_FIRINGS = 5
_LISTED_FIELDS = ("name", "cron", "tool", "state", "next", "last")


async def _add(call: Call, entry: Entry) -> dict[str, Any]:
    store = call.session.host.store
    added = records.summary(store, await records.add(call.session, entry))
    shown = {name: added[name] for name in ("name", "cron", "time_zone", "next")}
    return shown if records.is_served(store) else shown | {"note": NOT_SERVED}


@tool
async def schedules(
    call: Call, action: Literal["list", "show", "pause", "resume", "remove"] = "list", name: str | None = None
) -> Any:
    """List this session's and this workspace's schedules, or show, pause, resume or remove the one with `name`."""
    session = call.session
    store = session.host.store
    if action == "list":
        summaries = [records.summary(store, each) for each in records.every(store) if _is_near(each, session)]
        return {"schedules": [{key: each[key] for key in _LISTED_FIELDS} for each in summaries]}
    if (found := _named(session, name)) is None:
        raise ToolError("NOT_FOUND", "Give the `name` of a schedule of this session or workspace. `list` has them.")
    if action != "show":
        await records.change(store, found, action)
        return f"{action.capitalize()}d {name}."
    firings = records.firings(store, found, _SHOWN_FIRINGS)
    if found["session"] == session.number:
        await screen_again(session, firings)
    else:  # Its results passed another session's policy.
        firings = [each | {"report": None} for each in firings]
    return records.summary(store, found) | {"firings": firings}


def _is_near(found: Row, session: Session) -> bool:
    return bool(found["session"] == session.number or found["workspace"] == str(session.workspace))


def _named(session: Session, name: str | None) -> Row | None:
    found = records.find(session.host.store, name or "")
    return found if found and _is_near(found, session) else None


def _preview(when: str, workspace: object, tool_name: str, arguments: Mapping[str, Any]) -> str:
    return f"{when}\nIn {workspace}, call {tool_name} with:\n{arguments_text(arguments)}"


@attrs.frozen(kw_only=True, eq=False)
class Schedules:
    """Keeps cron entries, which `hostbus serve` fires."""

    hostbus_needs = ("bus",)

    @hookimpl
    async def hostbus_lifespan(self, host: Host) -> AsyncIterator[None]:
        await records.migrate(host.store)
        host.controls += records.preset_files(host.store)  # A scheduler loads them with nobody watching.
        yield

    @hookimpl
    async def hostbus_register_tools(self, host: Host) -> list[Tool]:
        add = Tool(name=person.ADD_TOOL, description=_ADD_DESCRIPTION, parameters=EntryParameters(host), run=_add)
        return [add, schedules]

    @hookimpl
    async def hostbus_pre_execute(self, call: Call) -> Deny | Ask | None:
        if call.tool == person.ADD_TOOL:
            if call.session.host.store.path is None:
                return Deny("`store: memory` cannot keep a schedule.")
            try:
                Entry(**call.arguments).check_agents(call.session)
            except Invalid as problem:
                return Deny(f"{problem}.")
            return None if person.is_behind(call) else Ask("a schedule runs again and again, with nobody watching")
        if call.tool == schedules.name and (found := _named(call.session, call.arguments.get("name"))):
            if (action := call.arguments.get("action")) == "resume":
                return Ask("the schedule would run again, with nobody watching")
            if action in ("pause", "remove") and found["session"] != call.session.number:
                return Ask("the schedule belongs to another session")
        return None

    @hookimpl
    async def hostbus_preview(self, call: Call) -> str | None:
        if call.tool == person.ADD_TOOL:
            entry = Entry(**call.arguments)
            return _preview(entry.timing().explanation(), call.session.workspace, entry.tool, entry.arguments)
        if call.tool == schedules.name and (found := _named(call.session, call.arguments.get("name"))):
            when = f"{call.arguments.get('action', 'list')} {found['name']}: {records.timing_of(found).explanation()}"
            return _preview(when, found["workspace"], found["tool"], loads(found["arguments"]))
        return None

    @hookimpl
    async def hostbus_doctor(self, host: Host) -> list[str]:
        if records.is_served(host.store) or all(each["paused"] for each in records.every(host.store)):
            return []
        return [f"There are schedules, but no scheduler. {NOT_SERVED}"]

    @hookimpl(optionalhook=True)
    async def hostbus_web_pages(self) -> list[Page]:
        return [page]
