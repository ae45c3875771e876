"""`hostbus jobs`: the operator's view of requests."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import click

from hostbus import ConfigError, HostbusError, Store, home_folder, iso_time, open_host, open_store, require_session
from hostbus.strict_json import dumps, loads, well_formed
from hostbus.terminal import command, group, json_option, local_time, print_fields, print_json, print_table, say

from . import answers, records
from .bus import Bus
from .records import Record

_STATES = ("queued", "running", "succeeded", "failed", "cancelled", "unknown")
_ENDED_BADLY = "state IN ('failed', 'cancelled', 'unknown')"  # As the index has it.
_session_option = click.option("--session", "session_id", metavar="ID", help="Only in this session.")
_job_argument = click.argument("job_id", metavar="JOB")


@asynccontextmanager
async def _opened() -> AsyncIterator[Store]:
    async with open_store(home_folder()) as store:
        await store.migrate("bus", records.MIGRATIONS)
        yield store


@group
@_session_option
@click.option("--state", type=click.Choice(_STATES, case_sensitive=False), help="Only in this state.")
@click.option("--limit", type=click.IntRange(1, 2**53), default=50, show_default=True, help="How many of the newest.")
@json_option
async def jobs(session_id: str | None, state: str | None, limit: int, as_json: bool) -> None:
    """List requests, and show, cancel or resolve one."""
    async with _opened() as store:
        source, conditions, parameters = "bus_requests", ["1"], []
        if state:
            conditions.append("state = ?")
            parameters.append(state)
            if state in ("queued", "running"):
                source += " INDEXED BY bus_pending"
                conditions.append("NOT delivered")
            elif state != "succeeded":
                conditions.append(_ENDED_BADLY)
        if session_id:
            conditions.append("session = ?")
            parameters.append(require_session(store, session_id)["number"])
        newest = f"SELECT number FROM {source} WHERE {' AND '.join(conditions)} ORDER BY number DESC LIMIT ?"
        rows = store.read(f"SELECT * FROM bus_requests WHERE number IN ({newest}) ORDER BY number", *parameters, limit)
        found = [_summary(store, records.from_row(row)) for row in rows]
    if as_json:
        return print_json(found)
    print_table(["JOB", "SESSION", "HANDLER", "STATE", "PROGRESS", "CREATED", "TOOK"], map(_row, found), "No jobs.")
    return None


def _summary(store: Store, record: Record) -> dict[str, Any]:
    times = {"created_at": record.created, "started_at": record.started, "finished_at": record.finished}
    return {
        "job_id": record.id,
        "session": _session_row(store, record)["id"],
        "handler": record.handler,
        "state": record.state,
        "orphaned": not record.ended and not store.owners.is_alive(record.owner),
        "cancel_requested": record.cancel_requested,
        "progress": record.progress,
        "progress_text": record.progress_text,
        **{name: moment and iso_time(moment) for name, moment in times.items()},
        "seconds": record.started and round((record.finished or time.time()) - record.started, 3),
        "error": record.error,
        "resolution": loads(record.resolution or "null"),
    }


def _row(job: dict[str, Any]) -> list[str]:
    remark = "orphaned" if job["orphaned"] else job["resolution"] and f"resolved: {job['resolution']['outcome']}"
    state = f"{job['state']} ({remark})" if remark else job["state"]
    progress = "" if job["progress"] is None else f"{job['progress']:.0f}%"
    took = "" if job["seconds"] is None or job["orphaned"] else f"{job['seconds']:.1f} s"
    return [job["job_id"], job["session"], job["handler"], state, progress, local_time(job["created_at"]), took]


def _session_row(store: Store, record: Record) -> Any:
    return store.read("SELECT * FROM sessions WHERE number = ?", record.session)[0]


def _find(store: Store, job_id: str, session_id: str | None) -> Record:
    sessions = f"({require_session(store, session_id)['number']})" if session_id else "(SELECT number FROM sessions)"
    rows = store.read(
        f"SELECT * FROM bus_requests WHERE session IN {sessions} AND id = ? LIMIT 10", well_formed(job_id)
    )
    found = [records.from_row(row) for row in rows]
    if not found:
        raise ConfigError(f"There is no job {job_id!r}. `hostbus jobs` lists them.")
    if len(found) > 1:
        names = ", ".join(_session_row(store, record)["id"] for record in found)
        raise ConfigError(f"Several sessions have a job {job_id}: {names}. Choose one with --session.")
    return found[0]


@command(jobs)
@_job_argument
@_session_option
@json_option
async def show(job_id: str, session_id: str | None, as_json: bool) -> None:
    """Show one request, with its input, its result and any traceback."""
    async with _opened() as store:
        record = _find(store, job_id, session_id)
        sql = "SELECT tool, arguments FROM calls WHERE session = ? AND id = ?"
        ((tool, arguments),) = store.read(sql, record.session, record.call_id)
        given = loads(arguments) if tool == record.handler else loads(arguments)["payload"]["input"]
        job = _summary(store, record) | answers.report(record) | {"input": given, "preset": record.preset}
    job |= {"delivered": bool(record.delivered), "recoveries": record.recoveries, "traceback": record.traceback}
    if job["orphaned"]:
        job["message"] = "Its host has ended. `hostbus resume` on its session takes it up, as does job_wait."
    print_json(job) if as_json else print_fields(job)


@command(jobs)
@_job_argument
@_session_option
async def cancel(job_id: str, session_id: str | None) -> None:
    """Ask a request to stop, whichever process runs it."""
    async with _opened() as store:
        record = _find(store, job_id, session_id)
        await store.write(lambda db: records.ask_to_cancel(db, record))
        session = _session_row(store, record)
        record = _find(store, job_id, session["id"])
        orphaned = not record.ended and not store.owners.is_alive(record.owner)
    if orphaned:  # Only its handler can stop what it left running. Closing the host waits for that.
        async with open_host(record.preset, workspace=session["workspace"]) as host:
            await Bus.of(host).cancel(await host.session(session["id"]), record)
        async with _opened() as store:
            record = _find(store, job_id, session["id"])
    say(f"{job_id}: {record.state}" + ("" if record.ended else ", and asked to stop"))


@command(jobs)
@_job_argument
@click.argument("outcome", type=click.Choice(["succeeded", "failed", "cancelled"], case_sensitive=False))
@click.option("--note", default="", help="What you found, and how.")
@_session_option
async def resolve(job_id: str, outcome: str, note: str, session_id: str | None) -> None:
    """Record what really happened to an unknown request. Its state stays, and callers see both."""
    async with _opened() as store:
        record = _find(store, job_id, session_id)
        if record.state != "unknown":
            advice = "" if record.ended else " If its host has died, run `hostbus resume` on its session first."
            raise HostbusError(
                "NOT_UNKNOWN", f"{job_id} is {record.state}, and only an unknown job is resolved.{advice}"
            )
        row = (well_formed(dumps({"outcome": outcome, "note": note, "at": iso_time(time.time())})), record.number)
        await store.write(
            lambda db: db.execute("UPDATE bus_requests SET resolution = ? WHERE number = ?", row).rowcount
        )
    say(f"{job_id}: unknown, resolved as {outcome}")
