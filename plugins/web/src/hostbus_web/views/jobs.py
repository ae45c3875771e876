"""The page of jobs: what needs a person, the list, and one job."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from hostbus import ConfigError, HostbusError, JsonText, Result, Session, new_id, require_session
from hostbus_bus import STATES, Bus, Record, Screen

from ..blocks import (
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
    Meter,
    Moment,
    Mono,
    Notice,
    Row,
    Section,
    Table,
    Tabs,
    Text,
)
from ..pages import Page, Visit
from . import attention, calls
from .shown import (
    PAGE_ROWS,
    as_on_a_terminal,
    bad_exit,
    duration,
    gist,
    job_link,
    one_line,
    pager,
    result_blocks,
    session_link,
    value_blocks,
)

_TAIL_BYTES = 32_000
_FIRST_LOOK_SECONDS = 0.05


async def view(visit: Visit) -> list[Block]:
    if visit.get("id"):
        return await _detail(visit, _record(visit))
    cards = await attention.cards(visit.console)
    return [
        Heading("Jobs", Link("Start one", "new")),
        *([Section("Needs you", cards)] if cards else []),
        *_listing(visit),
    ]


def _record(visit: Visit) -> Record:
    return visit.console.ledger.find(visit["id"], visit.get("session"))


def _listing(visit: Visit) -> list[Block]:
    state, session, handler = (visit.get(name).strip() for name in ("state", "session", "handler"))
    if state not in ("", *STATES):
        raise ConfigError(f"A state is one of {', '.join(STATES)}.")
    filters, before = {"state": state, "session": session, "handler": handler}, visit.number("before")
    tabs = [Link(each.title() or "All", "jobs", filters | {"state": each}) for each in ("", *STATES)]
    fields = [
        Field("handler", "Handler", handler, hint="Handler"),
        Field("session", "Session", session, hint="Session"),
    ]
    blocks: list[Block] = [Tabs(tabs, state.title() or "All"), Row([Form("Filter", fields, values={"state": state})])]
    try:
        found = visit.console.ledger.newest(
            PAGE_ROWS + 1, state=state, session_id=session, handler=handler, before=before
        )
    except ConfigError as error:
        return [*blocks, Notice(error.message)]
    empty = "No job matches." if any(filters.values()) else "No jobs yet. They appear here, wherever they are started."
    rows = [_row(visit, record) for record in found[:PAGE_ROWS]]
    return [
        *blocks,
        Table(["State", "Job", "Progress", "Session", "Created", "Took", ""], rows, empty),
        *pager(visit, "jobs", filters, [record.number for record in found]),
    ]


def _state(job: dict[str, Any]) -> Badge:
    if job["resolution"]:
        return Badge(f"resolved: {job['resolution']['outcome']}")
    if job["orphaned"]:
        return Badge("interrupted")
    return Badge("cancelling", "busy") if job["cancel_requested"] and not job["finished_at"] else Badge(job["state"])


def _progress(job: dict[str, Any]) -> Inline:
    if job["finished_at"]:
        return None if job["error"] in (None, "CANCELLED") else Mono(job["error"])
    return [None if job["progress"] is None else Meter(job["progress"]), one_line(job["progress_text"], 60) or None]


def _took(job: dict[str, Any]) -> str:
    return "" if job["orphaned"] else duration(job["seconds"])


def _cancel_button(job: dict[str, Any]) -> Button | None:
    values, question = {"session": job["session"], "id": job["job_id"]}, f"Cancel this {job['handler']} job?"
    return None if job["finished_at"] else Button("Cancel", "cancel", values, tone="bad", confirm=question)


def _row(visit: Visit, record: Record) -> list[Inline]:
    job = visit.console.ledger.summary(record)
    link = job_link(record.handler, job["session"], record.id)
    return [
        _state(job),
        ["↳" if record.is_nested else None, link, gist(visit.console.ledger.input(record))],
        bad_exit(record.result or "") or _progress(job),
        Link(one_line(job["session"], 30), "sessions", {"id": job["session"]}),
        Moment(record.created),
        _took(job),
        _cancel_button(job),
    ]


async def _detail(visit: Visit, record: Record) -> list[Block]:
    ledger = visit.console.ledger
    job = ledger.summary(record)
    session = require_session(visit.store, job["session"])
    parent = job_link(record.parent_id, session["id"], record.parent_id)
    facts = {
        "Job": Mono(record.id),
        "Step of": parent if record.is_nested else None,
        "Session": session_link(session["id"]),
        "Preset": record.preset,
        "Created": Moment(record.created),
        "Took": _took(job),
        "Recoveries": record.recoveries or None,
        "Progress": None if record.ended else _progress(job),
    }
    resume = Button("Resume", "sessions/resume", {"id": session["id"]}, tone="busy") if job["orphaned"] else None
    blocks: list[Block] = [Heading(record.handler, [_state(job), resume, _cancel_button(job)]), Facts(facts)]
    if job["orphaned"]:
        blocks.append(Notice("Its host has ended. Resuming its session takes it up, if it can be recovered."))
    blocks += [] if record.ended else await attention.approvals(visit.console, session["id"])
    if record.state == "unknown" and not record.resolution:
        blocks.append(Section("Record what happened", [attention.resolve_form(session["id"], record)]))
    blocks.append(Section("Input", value_blocks(ledger.input(record))))
    if call := calls.logged(visit.store, session["number"], record.call_id):
        blocks += calls.timeline(visit, session, call, record.finished)
    return [*blocks, *await _produced(visit, session, record)]


async def _produced(visit: Visit, session: sqlite3.Row, record: Record) -> list[Block]:
    """Its output and traceback need all of its policies, and its result needs those that were added since."""
    outcome, output, traceback = None, [], []
    try:
        opened = await visit.reader(session["id"], record.preset)
        screen = Screen(opened, record, Bus.of(opened.host).handlers.get(record.handler))
        outcome = await screen.outcome() if record.ended else None
        output = await _output(visit, screen, record)
        if record.traceback:
            traceback = [Details("Traceback", [Code(await screen.text(record.traceback))])]
    except HostbusError as error:
        output = [Notice(error.message)]
    else:
        if output and outcome and isinstance(outcome.value, dict):
            outcome.value.pop("output", None)  # The pages stand in for it.
    sections = {"Result": [*result_blocks(outcome), *traceback] if outcome else [], "Output": output}
    return [Section(title, blocks) for title, blocks in sections.items() if blocks]


async def _output(visit: Visit, screen: Screen, record: Record) -> list[Block]:
    is_tail = not visit.get("offset")
    start = max(0, await screen.output_size() - _TAIL_BYTES) if is_tail else visit.number("offset")
    if not (page := await screen.output(start)):
        return []
    if not (page.text or start):
        return [] if record.ended else [Text("It has printed nothing yet.", quiet=True)]
    offsets = {
        "Start": (0, start > 0),
        "← Earlier": (max(0, start - _TAIL_BYTES), start > 0),
        "Later →": (page.next_offset, page.more),
        "End": (None, not is_tail),
    }
    links = [Link(text, "jobs", {**visit.values, "offset": at}) for text, (at, applies) in offsets.items() if applies]
    return [Code(as_on_a_terminal(page.text), follow=is_tail), *([Tabs(links, "")] if links else [])]


async def cancel(visit: Visit) -> str:
    @asynccontextmanager
    async def open_session(row: sqlite3.Row, preset: str) -> AsyncIterator[Session]:
        yield await visit.session(row["id"], preset)

    record = await visit.console.ledger.cancel(_record(visit), open_session)
    return f"The job has ended: {record.state}." if record.ended else "Asked it to stop."


async def resolve(visit: Visit) -> str:
    await visit.console.ledger.resolve(_record(visit), visit["outcome"], visit.get("note"))
    return "Resolved."


async def start(visit: Visit) -> Link:
    """One call with no model, as `hostbus call` makes it. It leads to wherever the call can be watched."""
    console, key = visit.console, new_id()
    session = await (await console.hosts.get(visit["preset"], console.workspace)).workspace_session()
    tool, arguments, results = visit["tool"].strip(), JsonText(visit.get("arguments").strip() or "{}"), list[Result]()

    async def call() -> None:
        results.append(await session.call(tool, arguments, key=key))

    task = console.start(call())
    while not any(asked.question.call.key == key for asked in console.listener.questions.values()):
        if console.ledger.get(session.number, key):
            return job_link("Started.", session.id, key)
        if holder := session.log.key_holder(key):
            return Link("Started.", "sessions", {"id": session.id, "call": holder["id"]})
        if task.done():
            error = results[0].error if results else None
            raise HostbusError(error.code, error.message) if error else ConfigError("The call did not start.")
        await asyncio.wait([task], timeout=_FIRST_LOOK_SECONDS)
    return Link("It waits for approval.", "jobs")


PAGE = Page(
    "jobs",
    "Jobs",
    view,
    {"start": start, "cancel": cancel, "resolve": resolve, "approve": attention.approve, "deny": attention.deny},
)
