"""The page of sessions: the list, and one session's conversation."""

from contextlib import suppress
from sqlite3 import Row
from typing import Any

from hostbus import (
    Call,
    ConfigError,
    HostbusError,
    Result,
    Usage,
    load_preset,
    require_session,
    session_summary,
    session_usage,
)
from hostbus.strict_json import loads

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
    Markdown,
    Message,
    Moment,
    Mono,
    Table,
    Tabs,
    Text,
)
from ..pages import Page, Visit
from . import attention, calls, settings, turns
from .shown import (
    PAGE_ROWS,
    gist,
    one_line,
    opening,
    pager,
    result_blocks,
    session_link,
    shortened,
    value_blocks,
    whole_text,
)

_PAGE_MESSAGES = 40
_CARD_CHARACTERS, _CARD_BYTES = 3000, 200_000
_FOLDED = {"system": "System prompt", "notice": "Notice to the model", "summary": "Summary of the messages above"}


async def view(visit: Visit) -> list[Block]:
    if not visit.get("id"):
        return await _listing(visit)
    session = require_session(visit.store, visit["id"])
    if visit.get("call"):
        return await calls.detail(visit, session)
    about, query = session_summary(visit.store, session), {"id": session["id"]}
    tabs = [
        *([] if session["shared"] else [Link("Chat", "sessions", query)]),
        Link("Calls", "sessions", query | {"tab": "calls"}),
        Link("Jobs", "jobs", {"session": session["id"]}),
    ]
    tab = "Calls" if session["shared"] or visit.get("tab") == "calls" else "Chat"
    body = calls.listing(visit, session) if tab == "Calls" else await _chat(visit, session, about["models"])
    return [await _heading(visit, session, about["state"]), _facts(session), Tabs(tabs, tab), *body]


async def _listing(visit: Visit) -> list[Block]:
    found = visit.store.read(
        f"SELECT * FROM sessions WHERE number < ? ORDER BY number DESC LIMIT {PAGE_ROWS + 1}",
        visit.number("before", 2**53),
    )
    waiting = await attention.waiting_sessions(visit.console)
    rows: list[list[Inline]] = [
        [
            Badge("waiting" if row["id"] in waiting else session_summary(visit.store, row)["state"]),
            session_link(row["id"]),
            opening(visit.store, row),
            None if row["shared"] else one_line(row["preset"], 40),
            Mono(row["workspace"], clipped=True),
            Moment(row["created"]),
        ]
        for row in found[:PAGE_ROWS]
    ]
    return [
        Table(["State", "Session", "Began with", "Preset", "Workspace", "Created"], rows, "No sessions yet."),
        *pager(visit, "sessions", {}, [row["number"] for row in found]),
    ]


async def _heading(visit: Visit, session: Row, state: str) -> Heading:
    values, button = {"id": session["id"]}, None
    if session["id"] in await attention.waiting_sessions(visit.console):
        state = "waiting"
    if session["id"] in visit.console.turns:
        button = Button("Stop", "stop", values, tone="bad")
    elif state == "interrupted":
        button = Button("Resume", "resume", values, tone="busy")
    usage = Usage(**session_usage(visit.store, session["number"]))
    tokens = Badge(f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out") if usage.tokens else None
    return Heading(session["id"], [Badge(state), tokens, button])


def _facts(session: Row) -> Facts:
    preset = None if session["shared"] else session["preset"]
    return Facts({"Preset": preset, "Workspace": Mono(session["workspace"]), "Created": Moment(session["created"])})


async def _chat(visit: Visit, session: Row, models: list[str]) -> list[Block]:
    """Outputs are left out, since each repeats its call's result."""
    sql = f"""SELECT * FROM messages WHERE session = ? AND position < ? AND kind != 'output'
              ORDER BY position DESC LIMIT {_PAGE_MESSAGES + 1}"""
    found = visit.store.read(sql, session["number"], visit.number("before", 2**53))
    blocks = pager(visit, "sessions", {"id": session["id"]}, [row["position"] for row in found], _PAGE_MESSAGES)
    for row in reversed(found[:_PAGE_MESSAGES]):
        blocks += await _message(visit, session, row)
    if visit.get("before"):
        return blocks
    if arriving := visit.console.listener.arriving.get(session["id"]):
        blocks.append(Message(Badge("writing", "busy"), "".join(arriving)))
    return [*blocks, *await attention.approvals(visit.console, session["id"]), _composer(visit, session, models)]


async def _message(visit: Visit, session: Row, row: Row) -> list[Block]:
    data = loads(row["data"])
    if row["kind"] == "prompt":
        return [Message("You", data["text"], row["at"], from_user=True)]
    if row["kind"] == "notice":
        data["text"] = await _screened_notice(visit, session, data["text"])
    if row["kind"] != "reply":
        text = Markdown(data["text"]) if row["kind"] == "summary" else Code(data["text"])
        return [Details(_FOLDED.get(row["kind"], row["kind"]), [text], key=str(row["position"]))]
    said = [Message(one_line(data["model"], 60), data["text"], row["at"])] if data["text"].strip() else []
    return [*said, *[await _tool_card(visit, session, use) for use in data["uses"]]]


async def _screened_notice(visit: Visit, session: Row, text: str) -> str:
    """A notice can quote a result, as that of a schedule does."""
    try:
        opened = await visit.reader(session["id"])
    except HostbusError as error:
        return error.message
    result = await opened.host.policy.screen(Call("", "notice", frozendict(), opened), Result(text))
    return result.error.message if result.error else whole_text(result.value)


async def _tool_card(visit: Visit, session: Row, use: dict[str, Any]) -> Details:
    call = calls.logged(visit.store, session["number"], use["call_id"])
    if call is None:
        arguments = shortened(use["arguments"], _CARD_CHARACTERS)
        summary = [Badge("not started"), use["name"], Mono(one_line(arguments, 200), clipped=True)]
        return Details(summary, [Code(arguments)], key=use["call_id"])
    arguments, state = loads(call["arguments"]), calls.state(visit.store, call)
    blocks = value_blocks(arguments, _CARD_CHARACTERS)
    if call["finished"] and call["size"] <= _CARD_BYTES:
        blocks += result_blocks(await calls.result_of(visit, session, call), _CARD_CHARACTERS)
    job = calls.link_to_job(visit, session, call)
    blocks.append(Text([calls.link(session, call, "The whole call"), job and "·", job]))
    return Details(
        [state, call["tool"], gist(arguments), job if state.text == "running" else calls.took(call)],
        blocks,
        key=call["id"],
    )


def _composer(visit: Visit, session: Row, models: list[str]) -> Form:
    if not models:
        with suppress(ConfigError):
            models = settings.models_of(load_preset(session["preset"], visit.console.home).settings.model)
    fields = [
        Field("prompt", "Message", kind="text", hint="Write a message. Ctrl+Enter sends it."),
        Field("files", "Attachments", kind="files", hint=f"Up to {visit.console.settings.upload_bytes:,} bytes"),
        Field("models", "Models, in order", ", ".join(models or settings.usual_models(visit)), hint="PROVIDER:NAME"),
    ]
    return Form("Send", fields, "send", {"id": session["id"]}, docked=True)


PAGE = Page("sessions", "Sessions", view, {"send": turns.send, "resume": turns.resume, "stop": turns.stop})
