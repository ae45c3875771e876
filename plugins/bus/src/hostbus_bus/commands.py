"""`hostbus jobs`: the operator's view of requests."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from sqlite3 import Row
from typing import Any

import click

from hostbus import Session, home_folder, open_host, open_store
from hostbus_terminal import (
    command,
    group,
    json_option,
    limit_option,
    local_time,
    print_fields,
    print_json,
    print_table,
    say,
)

from . import answers
from .ledger import OUTCOMES, STATES, Ledger

_session_option = click.option("--session", "session_id", metavar="ID", help="Only in this session.")
_job_argument = click.argument("job_id", metavar="JOB")


@asynccontextmanager
async def _opened() -> AsyncIterator[Ledger]:
    async with open_store(home_folder()) as store:
        yield await Ledger.of(store)


@asynccontextmanager
async def _on_own_host(row: Row, preset: str) -> AsyncIterator[Session]:
    """Closing the host waits for what a cancel has set off."""
    async with open_host(preset, workspace=row["workspace"]) as host:
        yield await host.session(row["id"])


@group
@_session_option
@click.option("--state", type=click.Choice(STATES, case_sensitive=False), help="Only in this state.")
@limit_option
@json_option
async def jobs(session_id: str | None, state: str | None, limit: int, as_json: bool) -> None:
    """List requests, and show, cancel or resolve one."""
    async with _opened() as ledger:
        found = [ledger.summary(record) for record in ledger.newest(limit, state=state, session_id=session_id)[::-1]]
    if as_json:
        return print_json(found)
    print_table(["JOB", "SESSION", "HANDLER", "STATE", "PROGRESS", "CREATED", "TOOK"], map(_row, found), "No jobs.")
    return None


def _row(job: dict[str, Any]) -> list[str]:
    remark = "interrupted" if job["orphaned"] else job["resolution"] and f"resolved: {job['resolution']['outcome']}"
    state = f"{job['state']} ({remark})" if remark else job["state"]
    progress = "" if job["progress"] is None else f"{job['progress']:.0f}%"
    took = "" if job["seconds"] is None or job["orphaned"] else f"{job['seconds']:.1f} s"
    return [job["job_id"], job["session"], job["handler"], state, progress, local_time(job["created_at"]), took]


@command(jobs)
@_job_argument
@_session_option
@json_option
async def show(job_id: str, session_id: str | None, as_json: bool) -> None:
    """Show one request, with its input, its result and any traceback."""
    async with _opened() as ledger:
        record = ledger.find(job_id, session_id)
        job = ledger.summary(record) | answers.report(record) | {"input": ledger.input(record), "preset": record.preset}
    job |= {"delivered": bool(record.delivered), "recoveries": record.recoveries, "traceback": record.traceback}
    if job["orphaned"]:
        job["message"] = "Its host has ended. `hostbus resume` on its session takes it up, as does job_wait."
    print_json(job) if as_json else print_fields(job)


@command(jobs)
@_job_argument
@_session_option
@json_option
async def cancel(job_id: str, session_id: str | None, as_json: bool) -> None:
    """Ask a request to stop, whichever process runs it."""
    async with _opened() as ledger:
        record = await ledger.cancel(ledger.find(job_id, session_id), _on_own_host)
    text = f"{job_id}: {record.state}" + ("" if record.ended else ", and asked to stop")
    print_json({"job_id": job_id, "state": record.state}) if as_json else say(text)


@command(jobs)
@_job_argument
@click.argument("outcome", type=click.Choice(OUTCOMES, case_sensitive=False))
@click.option("--note", default="", help="What you found, and how.")
@_session_option
@json_option
async def resolve(job_id: str, outcome: str, note: str, session_id: str | None, as_json: bool) -> None:
    """Record what really happened to an unknown request. Its state stays, and callers see both."""
    async with _opened() as ledger:
        await ledger.resolve(ledger.find(job_id, session_id), outcome, note)
    text = f"{job_id}: unknown, resolved as {outcome}"
    print_json({"job_id": job_id, "state": "unknown", "outcome": outcome}) if as_json else say(text)
