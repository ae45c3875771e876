"""The tools team_create, team_run, team_ask and teams."""

import asyncio
import shlex
from functools import partial
from sqlite3 import Connection
from typing import Annotated, Any, Literal

import attrs

from hostbus import Bounds, Call, Invalid, Postponed, ToolError, suggest, tool
from hostbus_bus import Context, Handler
from hostbus_subagents import Background, discard, resumable, stop_job, text_of, value_of

from . import plans, prompts, records
from .records import Team
from .roster import Member, check_names
from .runs import Run
from .settings import Mode, Seconds, Settings

_LISTED = 100


def handlers(settings: Settings) -> list[Handler]:
    async def team_create(ctx: Context, name: str, brief: str, members: list[Member]) -> dict[str, Any]:
        """Make a team of subagents who share a brief and a public log. No model is asked until team_run."""
        session, store = ctx.origin.session, ctx.origin.session.host.store
        _check_roster(name, members, settings)
        _not_empty(brief, "brief")
        store.look(lambda db: records.is_made(db, session, name, ctx.unique_id))
        roles, roster = {member.name: member.role for member in members}, []
        try:
            for member in members:
                own = {
                    "name": f"{name}.{member.name}.{ctx.unique_id[-4:]}",  # A try that waits must not keep the names.
                    "role": prompts.role(name, brief, roles, member.name),
                }
                roster.append((member.name, member.role, await _enlist(ctx, member, own)))
            await store.write(lambda db: records.add(db, session, name, brief, ctx.unique_id, roster))
        except (ToolError, asyncio.CancelledError) as error:
            is_final = not isinstance(error, Postponed) if isinstance(error, ToolError) else ctx.cancel_requested
            if is_final:
                await store.write(partial(_disband, [each for _, _, each in roster]))
            raise
        team = records.named(session, name)
        return records.summary(store, team) | {"members": records.members(store, team)}

    async def team_run(
        ctx: Context,
        name: str,
        rounds: Annotated[int, Bounds(0), "0 resumes a paused or stopped run. More replaces what is left of it."] = 1,
        mode: Mode = "round-robin",
        concurrency: Annotated[int, Bounds(1)] | None = None,
        deadline: Annotated[Seconds | None, "Seconds after which members are stopped."] = None,
        background: Background = False,
    ) -> dict[str, Any]:
        """Run a team, and return the last 50 of its new posts. In each round every member works and posts once."""
        session, store = ctx.origin.session, ctx.origin.session.host.store
        _within_limit("rounds", rounds, settings.round_limit)
        _within_limit("concurrency", concurrency, settings.concurrency)
        _within_limit("deadline", deadline, settings.deadline_seconds)
        run = Run(ctx, records.named(session, name))
        await run.start(rounds, parallel=mode == "parallel")
        if background:
            await ctx.to_background()
        outcome = await run.finish(concurrency or settings.concurrency, deadline or settings.deadline_seconds)
        team = records.named(session, name)
        about = records.summary(store, team)
        start = max(team.planned_at, about["post_count"] - records.PAGE)
        return about | {"outcome": outcome, "posts": await records.posts(session, team, start, about["post_count"])}

    async def team_ask(ctx: Context, name: str, member: str, message: str) -> dict[str, Any]:
        """Ask one member in private, and return its answer, which is not posted. This pauses the team."""
        store, team = ctx.origin.session.host.store, records.named(ctx.origin.session, name)
        sessions = {each["name"]: each["session"] for each in records.members(store, team)}
        if member not in sessions:
            raise ToolError("NOT_FOUND", f"{name} has no member {member[:128]!r}; {suggest(member, list(sessions))}")
        arguments = {"name": sessions[member], "message": prompts.private(_not_empty(message, "message"))}
        if not ctx.last_checkpoint:  # Someone may have resumed the team since.
            await store.write(lambda db: records.set_state(db, team, "paused"))
            await ctx.checkpoint(True)
        answer = text_of(value_of(await ctx.call("agent_message", arguments)))
        return records.summary(store, team) | {"answer": answer}

    return [resumable(function) for function in (team_create, team_run, team_ask)]


async def _enlist(ctx: Context, member: Member, own: dict[str, str]) -> str:
    """Make the subagent that plays *member*, and return its session."""
    arguments = attrs.asdict(member) | own | {"message": None}
    if member.tools is None and ctx.origin.session.host.tools.get("history"):
        arguments["tools"] = ["!history"]  # It would find the others' private messages.
    try:
        return str(value_of(await ctx.call("agent", arguments))["session"])
    except Postponed as pause:
        advice = (
            f"`hostbus resume {shlex.quote(ctx.origin.session.root.id)}` then makes the team. A new call asks again."
        )
        raise Postponed(pause.code, f"{pause.message}\n{advice}") from pause
    except ToolError as error:
        raise ToolError(error.code, f"The member {member.name} cannot be made. {error.message}") from error


def _disband(sessions: list[str], db: Connection) -> None:
    for session in sessions:
        if not db.execute("SELECT 1 FROM team_members WHERE session = ?", (session,)).fetchone():  # A cancel came late.
            discard(db, session)


def _check_roster(name: str, members: list[Member], settings: Settings) -> None:
    if not 0 < len(members) <= settings.member_limit:
        raise ToolError("INVALID_INPUT", f"A team has 1 to {settings.member_limit} members, not {len(members)}.")
    try:
        check_names(name, members)
    except Invalid as problem:
        raise ToolError("INVALID_INPUT", f"Invalid input for team_create: {problem}") from None


def _within_limit(name: str, value: float | None, limit: float) -> None:
    if value and value > limit:
        raise ToolError("INVALID_INPUT", f"This preset allows `{name}` of at most {limit:g}. Ask for less.")


def _not_empty(text: str | None, name: str) -> str:
    if not (text and text.strip()):
        raise ToolError("INVALID_INPUT", f"Give `{name}`, with some text in it.")
    return text


@tool
async def teams(
    call: Call,
    action: Literal["list", "read", "post", "pause", "close"] = "list",
    name: str | None = None,
    text: Annotated[str | None, "To post. Members see it at their next turn."] = None,
    offset: Annotated[
        Annotated[int, Bounds(0, 2**53)] | None, "The first post to read. By default the last 50."
    ] = None,
) -> dict[str, Any]:
    """List your teams, or read, post to, pause or close one. A pause lets turns end; closing stops them for good."""
    session, store = call.session, call.session.host.store
    if action == "list":
        return {"teams": [records.summary(store, team) for team in records.newest(store, _LISTED, session.number)]}
    team = records.named(session, _not_empty(name, "name"))

    def post(db: Connection) -> None:
        records.require_unclosed(db, team)
        records.add_post(db, team, "lead" if call.chosen_by_model else "user", _not_empty(text, "text"))

    match action:
        case "read":
            return await records.page(session, team, offset)
        case "post":
            await store.write(post)
        case "pause":
            await store.write(lambda db: records.set_state(db, team, "paused"))
        case "close":
            await _close(call, team)
    return records.summary(store, team)


async def _close(call: Call, team: Team) -> None:
    store = call.session.host.store
    await store.write(lambda db: records.set_state(db, team, "closed"))
    run = store.look(lambda db: plans.open_run(db, team))
    stopped = run is None or await stop_job(call.session, run[1])
    for member in records.members(store, team):  # For private messages, and work in the background.
        step = await call.call("agents", {"action": "stop", "name": member["session"]})
        stopped &= step.error is None or step.error.code == "NOT_FOUND"
    if not stopped:
        message = f"{team.name} is closed, but a member's work may still go on. `agents` shows whose."
        raise ToolError("CANCELLATION_UNCONFIRMED", message)
