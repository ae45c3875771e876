"""`hostbus schedule` and `hostbus serve`."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from sqlite3 import Row
from typing import Any

import attrs
import click

from hostbus import ConfigError, Invalid, ToolError, read_yaml
from hostbus_terminal import (
    arguments_from,
    calling_session,
    command,
    group,
    json_option,
    migrated_store,
    preset_option,
    print_fields,
    print_json,
    print_table,
    say,
    session_option,
)

from . import person, records
from .entries import Entry
from .plugin import NOT_SERVED
lazy from .scheduler import Scheduler

_name_argument = click.argument("name")


async def _list(as_json: bool) -> None:
    async with migrated_store(records.migrate) as store:
        found, is_served = [records.summary(store, each) for each in records.every(store)], records.is_served(store)
    if as_json:
        return print_json(found)
    columns = ("name", "cron", "time_zone", "tool", "state", "next", "last", "workspace")
    rows = ([each[column] or "" for column in columns] for each in found)
    print_table([column.upper().replace("_", " ") for column in columns], rows, "No schedules.")
    return say(NOT_SERVED, err=True) if found and not is_served else None


@group
@json_option
async def schedule(as_json: bool) -> None:
    """List schedules, and add, show, pause, resume or remove one."""
    await _list(as_json)


@command(schedule, name="list")
@json_option
async def list_schedules(as_json: bool) -> None:
    """List the schedules of every workspace."""
    await _list(as_json)


@command(schedule)
@click.argument("cron")
@click.argument("tool")
@click.argument("words", nargs=-1, metavar="[JSON | NAME=VALUE ...]")
@click.option("--name", help="By default one is made up.")
@click.option("--time-zone", metavar="ZONE", help="Such as Europe/Berlin. By default the machine's.")
@click.option(
    "--missed",
    type=click.Choice(["run", "skip"], case_sensitive=False),
    default="run",
    show_default=True,
    help="After downtime, run once or wait for the next time.",
)
@preset_option
@session_option
@json_option
async def add(
    tool: str, words: Sequence[str], preset: str | None, session_id: str | None, as_json: bool, **fields: Any
) -> None:
    """Call TOOL at each time of CRON, a quoted line such as '30 2 * * MON-FRI'.

    The arguments are those of `hostbus call`. For the tool workflow, a copy of file_path is kept.
    """
    async with calling_session(preset, session_id, person.DEFAULT_PRESET) as session:
        found = session.host.tools.get(tool)
        try:
            arguments = person.as_arguments(arguments_from(words, found.parameters.schema)) if found else {}
            entry = person.prepared(session, Entry(tool=tool, arguments=arguments, **fields))
        except (Invalid, ToolError) as problem:
            raise ConfigError(str(problem)) from None
        added = await person.add(session, entry)
    print_json({"ok": True, "value": added}) if as_json else _announce([added])


def _announce(added: Sequence[Mapping[str, Any]]) -> None:
    for each in added:
        say(f"Added {each['name']}, first due at {each['next']} ({each['time_zone']}).")
    if any("note" in each for each in added):
        say(NOT_SERVED, err=True)


@command(schedule)
@click.argument("file")
@preset_option
@session_option
@json_option
async def load(file: str, preset: str | None, session_id: str | None, as_json: bool) -> None:
    """Add the schedules in a YAML file. If one has a mistake, none is added."""
    document = read_yaml(file)
    entries: dict[str, Entry] = document.structure(dict[str, Entry])
    if not 0 < len(entries) <= records.MAX_SCHEDULES:
        raise document.error(f"a file has 1 to {records.MAX_SCHEDULES} schedules, each under its name")
    async with calling_session(preset, session_id, person.DEFAULT_PRESET) as session:
        prepared = []
        for name, entry in entries.items():
            try:
                if entry.name is not None:
                    raise Invalid("is already given by the schedule's key", ("name",))
                prepared.append(person.prepared(session, attrs.evolve(entry, name=name)))
            except Invalid as problem:
                raise document.error(problem.reason, name, *problem.location) from None
        added = [await person.add(session, entry) for entry in prepared]
    print_json({"ok": True, "value": added}) if as_json else _announce(added)


@command(schedule)
@_name_argument
@json_option
async def show(name: str, as_json: bool) -> None:
    """Show a schedule and its firings."""
    async with migrated_store(records.migrate) as store:
        found = records.require(store, name)
        summary, firings = records.summary(store, found), records.firings(store, found)
    if as_json:
        return print_json(summary | {"firings": firings})
    print_fields({"when": records.timing_of(found).explanation()} | summary)
    say("")
    rows = ([each["due"], each["state"], each["key"] or "", each["report"][:80]] for each in firings[::-1])
    return print_table(["DUE", "STATE", "JOB", "RESULT"], rows, "It has not fired yet.")


def _changing(action: str, help_text: str) -> None:
    @command(schedule, name=action, help=help_text)
    @_name_argument
    @json_option
    async def change(name: str, as_json: bool) -> None:
        async with migrated_store(records.migrate) as store:
            await records.change(store, records.require(store, name), action)
        print_json({"ok": True, "value": name}) if as_json else say(f"{action.capitalize()}d {name}.")


_changing("pause", "Start no more firings. One that is running goes on.")
_changing("resume", "Fire again, from the next time on.")
_changing("remove", "Delete a schedule. A firing that is running goes on.")


@command()
@click.option("--once", is_flag=True, help="Fire what is due, wait for it, and exit.")
@json_option
async def serve(once: bool, as_json: bool) -> int:
    """Fire the schedules of every workspace as they fall due.

    Any number of these may run. With --json, each change of a firing is one line.
    """

    def tell(firing: Row, state: str, report: str) -> None:
        name, due = firing["name"], records.timing_of(firing).local(firing["due"])
        if as_json:
            return print_json({"schedule": name, "due": due, "key": firing["key"], "state": state, "report": report})
        return say(f"{name}, due at {due}: {state}" + ("" if state in ("running", "succeeded") else f"\n{report}"))

    with suppress(asyncio.CancelledError):
        async with migrated_store(records.migrate) as store, Scheduler(store, tell) as scheduler:
            if once:
                await scheduler.fire_due()
                return 0
            say("Firing schedules as they fall due. Ctrl-C stops this.", err=True)
            await scheduler.serve()
    return 1 if once else 0
