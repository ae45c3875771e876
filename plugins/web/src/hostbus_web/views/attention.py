"""What needs a person: approvals, requests that ended `unknown`, and work whose host has ended."""

from contextlib import suppress

from hostbus import ConfigError, HostbusError, require_session
from hostbus_approvals import Answer, Request, decide, read_answer, waiting
from hostbus_bus import OUTCOMES, Record

from ..blocks import Badge, Block, Button, Card, Code, Field, Form, Inline, Link, Moment, Mono, Row, Text
from ..console import Console
from ..pages import Visit
from . import turns
from .shown import gist, job_link, opening, session_link

_SHOWN, _COUNTED = 10, 100


async def _requests(console: Console) -> list[Request]:
    """The questions of this console's own work, and those that other processes stored, oldest first."""
    requests = {(each.session, each.tool, each.preview): each for each in await waiting(console.store)}
    asked_here = []
    for name, asked in console.listener.questions.items():
        question, call = asked.question, asked.question.call
        requests.pop((call.session.id, call.tool, question.preview), None)  # One answer settles both.
        place = (name, call.session.id, str(call.session.workspace))
        subject = (call.tool, question.reason, question.preview)
        asked_here.append(Request(*place, *subject, call.root.from_model, asked.at, call.session.root.id))
    return sorted([*requests.values(), *asked_here], key=lambda each: each.asked_at)


async def waiting_sessions(console: Console) -> set[str]:
    return {session for each in await _requests(console) for session in (each.session, each.root)}


def _left_behind(console: Console) -> dict[str, int]:
    """By session, the jobs that its host left unfinished. A turn that was killed between two calls has none."""
    sql = "SELECT id FROM sessions WHERE driver IS NOT NULL AND NOT is_alive(driver) ORDER BY number DESC LIMIT ?"
    killed = [session_id for (session_id,) in console.store.read(sql, _SHOWN)]
    return dict.fromkeys(killed, 0) | dict(console.ledger.orphaned_sessions(_SHOWN))


async def count(console: Console) -> int:
    with suppress(HostbusError):  # The page says what is wrong with the store.
        return len(await _requests(console)) + len(console.ledger.unresolved(_COUNTED)) + len(_left_behind(console))
    return 0


async def approvals(console: Console, session_id: str | None = None) -> list[Block]:
    requests = [each for each in await _requests(console) if session_id in (None, each.session, each.root)]
    more = [Text(f"{len(requests) - _SHOWN} more approvals wait behind these.", quiet=True)] * (len(requests) > _SHOWN)
    return [*map(_approval, requests[:_SHOWN]), *more]


async def cards(console: Console) -> list[Block]:
    unknown = console.ledger.unresolved(_SHOWN + 1)
    more = [Text(Link("Every unknown job", "jobs", {"state": "unknown"}))] * (len(unknown) > _SHOWN)
    return [
        *await approvals(console),
        *(_unknown(console, record) for record in unknown[:_SHOWN]),
        *more,
        *(_interrupted(console, *each) for each in _left_behind(console).items()),
    ]


def _approval(request: Request) -> Card:
    values = {"id": request.id}
    origin: Inline = [
        "Asked by",
        session_link(request.session),
        "in",
        Mono(request.workspace),
        "·",
        Moment(request.asked_at),
    ]
    blocks: list[Block] = [
        Code(request.preview),
        Text(origin, quiet=True),
        Row(
            [
                Text(Button("Approve", "jobs/approve", values, tone="good")),
                Form("Deny", [Field("reason", "Reason", hint="Why not?")], "jobs/deny", values),
            ]
        ),
    ]
    return Card([Badge("approval", "warn"), f"{request.tool}: {request.reason}"], blocks, "warn", key=request.id)


def resolve_form(session_id: str, record: Record) -> Form:
    fields = [
        Field("outcome", "What happened", choices=["", *OUTCOMES], hint="What happened?", required=True),
        Field("note", "Note", hint="How you know"),
    ]
    return Form("Resolve", fields, "jobs/resolve", {"session": session_id, "id": record.id})


def _unknown(console: Console, record: Record) -> Card:
    session_id = console.ledger.summary(record)["session"]
    job = job_link(record.handler, session_id, record.id)
    about: list[Inline] = [
        "It may or may not have taken effect, and was not run again. From",
        session_link(session_id),
    ]
    blocks: list[Block] = [
        Text([*about, "·", Moment(record.finished)], quiet=True),
        Row([resolve_form(session_id, record)]),
    ]
    return Card([Badge("unknown"), job, gist(console.ledger.input(record))], blocks, "warn", key=str(record.number))


def _interrupted(console: Console, session_id: str, jobs: int) -> Card:
    session = require_session(console.store, session_id)
    when = f"with {jobs} unfinished job{'s' * (jobs > 1)}" if jobs else "during a turn"
    text = f"Its host ended {when}. Resuming takes up what can be recovered."
    about = Text([opening(console.store, session), "in", Mono(session["workspace"])], quiet=True)
    row = Row([Text(Button("Resume", "sessions/resume", {"id": session_id}, tone="busy")), Text(text, quiet=True)])
    return Card([Badge("interrupted"), session_link(session_id)], [about, row], "warn", key=session_id)


async def approve(visit: Visit) -> str:
    return f"Approved. {await _answer(visit, True)}"


async def deny(visit: Visit) -> str:
    refusal = read_answer(f"no {visit.get('reason')}")
    assert refusal is not None
    return f"Denied. {await _answer(visit, refusal)}"


async def _answer(visit: Visit, answer: Answer) -> str:
    if (asked := visit.console.listener.questions.get(visit["id"])) and not asked.answer.done():
        asked.answer.set_result(answer)
        return ""
    if not any(each.id == visit["id"] for each in await waiting(visit.store)):
        raise ConfigError("This call no longer waits for an answer.")
    request = await decide(visit.store, visit["id"], answer)
    if not request.from_model:
        return "Its caller gets this answer when it sends the call again."
    if any(each.root == request.root for each in await waiting(visit.store)):
        return "The session goes on once its other calls are answered."
    try:
        await turns.resume_session(visit, request.root)
    except HostbusError as error:
        return f"The session was not resumed: {error}"
    return "The session goes on."
