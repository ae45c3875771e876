"""`hostbus agents`: the user's view of subagents. What changes one is a call in its parent's session."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any

import click

from hostbus import ConfigError, Result, Session, Store, home_folder, open_host, open_store, require_session, suggest
from hostbus.strict_json import well_formed
from hostbus_terminal import (
    Display,
    command,
    exit_code,
    group,
    json_option,
    limit_option,
    local_time,
    migrated_store,
    print_fields,
    print_json,
    print_result,
    print_table,
    say,
    shown_host,
)

from . import records, transcript
from .records import Agent
from .reports import text_of

type Show = Callable[[dict[str, Any]], None]

_parent_option = click.option("--session", "parent", metavar="ID", help="Only among this session's subagents.")
_name_argument = click.argument("name", metavar="AGENT")


async def call_in_session(
    session_id: str, preset: str, tool: str, arguments: Mapping[str, Any], show: Show, as_json: bool
) -> int:
    """Make a call in a stored session, in its own folder, and *show* its value. Returns the exit code."""
    async with open_store(home_folder()) as store:
        workspace = require_session(store, session_id)["workspace"]
    async with shown_host(preset, Display(), workspace) as host:
        result = await (await host.session(session_id)).call(tool, arguments)
    return show_result(result, show, as_json)


def show_result(result: Result, show: Show, as_json: bool) -> int:
    """*show* the value, unless a policy has left something else than an object. Returns the exit code."""
    show(result.value) if isinstance(result.value, dict) and not as_json else print_result(result, as_json)
    return exit_code(result.error)


@asynccontextmanager
async def viewed_session(session_id: str, preset: str) -> AsyncIterator[Session]:
    """A stored session with the policies of *preset*, only to be read. It stays in its folder, which may be gone."""
    async with open_host(preset, connect=False) as host:
        yield Session(host, require_session(host.store, session_id))


def _find(store: Store, name: str, parent: str | None) -> Agent:
    number = require_session(store, parent)["number"] if parent else None
    sql = (
        "WHERE (own.id = ?1 OR name = ?1) AND (?2 IS NULL OR parent = ?2) ORDER BY own.id != ?1, session DESC LIMIT 10"
    )
    found = records.select(store, sql, well_formed(name), number)
    if not found:
        known = [each.name for each in records.newest(store, 100, number)]
        raise ConfigError(f"There is no subagent {name!r}; {suggest(name, known)}")
    if len(found) > 1 and found[0].session != name:
        sessions = ", ".join(each.session for each in found)
        raise ConfigError(f"Several subagents are named {name}. Name one by its session: {sessions}.")
    return found[0]


async def _call(name: str, parent: str | None, as_json: bool, tool: str, **arguments: Any) -> int:
    async with migrated_store(records.migrate) as store:
        agent = _find(store, name, parent)
        preset = require_session(store, agent.session)["preset"]
    return await call_in_session(agent.parent, preset, tool, {"name": agent.session, **arguments}, _show, as_json)


def _show(fields: dict[str, Any]) -> None:
    if fields.get("replayed"):
        say(f"Replayed: nothing ran now. This is the report from {local_time(fields['finished_at'])}.", err=True)
    if fields.get("cut_short"):
        say("The model reached its limit on output, so this report is cut short.", err=True)
    say(f"{fields['name']}: {fields['state']}" if "state" in fields else text_of(fields))


@group
@_parent_option
@limit_option
@json_option
async def agents(parent: str | None, limit: int, as_json: bool) -> None:
    """List subagents, and read, message, rename, stop or resume one."""
    async with migrated_store(records.migrate) as store:
        number = require_session(store, parent)["number"] if parent else None
        found = [records.summary(store, agent) for agent in records.newest(store, limit, number)]
    if as_json:
        return print_json(found)
    rows = ([each["name"], each["state"], str(each["tokens"]), each["session"], each["parent"]] for each in found)
    return print_table(["AGENT", "STATE", "TOKENS", "SESSION", "PARENT"], rows, "No subagents.")


@command(agents)
@_name_argument
@click.option("--offset", type=click.IntRange(0, 2**53), help="The first message to show. By default the last 50.")
@_parent_option
@json_option
async def read(name: str, offset: int | None, parent: str | None, as_json: bool) -> None:
    """Show a subagent's messages."""
    async with migrated_store(records.migrate) as store:
        agent = _find(store, name, parent)
        about, preset = records.summary(store, agent), require_session(store, agent.session)["preset"]
    async with viewed_session(agent.parent, preset) as session:
        page = await transcript.page(session, agent, offset)
    if as_json:
        return print_json(about | page)
    print_fields(about | {"messages": f"{len(page['messages'])} of {page['total']}, from offset {page['offset']}"})
    for each in page["messages"]:
        text = "\n".join(filter(None, [each["text"].rstrip(), *(f"→ {call}" for call in each.get("calls", ()))]))
        say(f"{local_time(each['at'])}  {each['kind']:7} {text.replace('\n', '\n' + ' ' * 29)}")
    return None


@command(agents)
@_name_argument
@click.argument("message")
@click.option("--now", is_flag=True, help="At its next step, and not after its current work.")
@_parent_option
@json_option
async def message(name: str, message: str, now: bool, parent: str | None, as_json: bool) -> int:
    """Send a subagent a message, and print its report."""
    return await _call(name, parent, as_json, "agent_message", message=message, now=now)


@command(agents)
@_name_argument
@_parent_option
@json_option
async def resume(name: str, parent: str | None, as_json: bool) -> int:
    """Let a subagent finish its work, and print its report."""
    return await _call(name, parent, as_json, "agent_message")


@command(agents)
@_name_argument
@click.argument("new_name")
@_parent_option
@json_option
async def rename(name: str, new_name: str, parent: str | None, as_json: bool) -> int:
    """Give a subagent another name."""
    return await _call(name, parent, as_json, "agents", action="rename", new_name=new_name)


@command(agents)
@_name_argument
@_parent_option
@json_option
async def stop(name: str, parent: str | None, as_json: bool) -> int:
    """Stop a subagent, with its commands and its own subagents."""
    return await _call(name, parent, as_json, "agents", action="stop")
