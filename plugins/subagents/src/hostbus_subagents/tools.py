"""The tools agent, agent_message and agents."""

from sqlite3 import Connection
from typing import Annotated, Any, Literal

from hostbus import Answer, Bounds, Call, ConfigError, Session, ToolError, tool
from hostbus.strict_json import dumps
from hostbus_bus import Context, Handler

from . import records, reports, rights, transcript, turns
from .records import Profile
from .steps import resumable, value_of
from .turns import Turns

_MAX_FILES = 20
_LISTED = 100

type Background = Annotated[
    bool,
    "Return a job_id at once. You are told when the job ends. It may halt when your turn ends, so job_wait first.",
]


def handlers(running: Turns) -> list[Handler]:
    async def agent(
        ctx: Context,
        message: Annotated[str | None, "The task, with all that it needs to know. With null it is only created."],
        name: str | None = None,
        role: Annotated[str | None, "Added to its system prompt."] = None,
        model: Annotated[str | None, "PROVIDER:NAME. By default yours."] = None,
        tools: Annotated[
            list[str] | None, "Names or globs of its tools; !NAME leaves one out. By default yours."
        ] = None,
        files: Annotated[list[str] | None, "Text files to show it with the message."] = None,
        fork: Annotated[bool, "Start it with a copy of this conversation."] = False,
        background: Background = False,
        node: Annotated[str | None, "The machine that its commands run on. It then has no file tools."] = None,
        token_limit: Annotated[int, Bounds(1, 2**53), "Tokens in and out, over its life."] | None = None,
    ) -> dict[str, Any]:
        """Give a task to a new subagent in this workspace, and return its report when it has finished.

        Several calls in one reply run at the same time.
        """
        parent = ctx.origin.session
        wanted = Profile(role=role or "", model=model, tools=tools, node=node, token_limit=token_limit)

        async def create() -> Session:
            if message is None and (files or background):
                raise ToolError("INVALID_INPUT", "`files` and `background` go with a `message`. Add one.")
            profile = rights.narrowed(parent, wanted)
            await (parent.host.model(model) if model else _require_model(parent))
            prompt = None if message is None else await _with_files(ctx, _checked(message), files or [])
            child = await turns.open_child(ctx.origin, records.SESSION_PREFIX + ctx.unique_id)

            def add(db: Connection) -> None:
                records.add(db, child.number, parent.number, name, profile, fork=fork)
                if prompt:
                    running.enqueue(db, ctx, child, prompt)

            try:
                if records.of(child) is None:
                    await parent.host.store.write(add)
            except ToolError:
                await parent.host.store.write(lambda db: records.discard(db, child.id))
                raise
            return child

        if message is not None:
            return await running.take(ctx, create, background=background)
        try:
            return reports.report(records.child_of(parent, (await create()).id), Answer(""))
        except ConfigError as error:
            raise ToolError(error.code, error.message) from error

    async def agent_message(
        ctx: Context,
        name: str,
        message: Annotated[str | None, "Without one, it resumes work that was stopped or has failed."] = None,
        now: Annotated[bool, "It sees the message at its next step, and not after its current work."] = False,
        background: Background = False,
    ) -> Any:
        """Send a message to one of your subagents, which remembers its earlier work, and return its report."""
        parent = ctx.origin.session

        async def enqueue() -> None:
            prompt = None if message is None else _checked(message)
            store, found = parent.host.store, records.child_of(parent, name)
            if prompt is None and not (transcript.length(store, found) or records.open_jobs(store, found.number)):
                raise ToolError("INVALID_INPUT", f"{found.name} has no task to resume. Send it a message.")
            child = await turns.open_child(ctx.origin, found.session)
            await store.write(lambda db: running.enqueue(db, ctx, child, prompt, now=now))

        value = await running.take(ctx, enqueue, now=now, background=background)
        return value_of(await reports.screened(parent, value))

    return [resumable(agent), resumable(agent_message)]


async def _require_model(parent: Session) -> None:
    try:
        await parent.models()
    except ConfigError as error:
        raise ConfigError(f"The subagent has no `model`, and cannot have this session's. {error}") from error


def _checked(message: str) -> str:
    if not message.strip():
        raise ToolError("INVALID_INPUT", "The message is empty. Say what the subagent should do.")
    return message


async def _with_files(ctx: Context, message: str, paths: list[str]) -> str:
    """The parent reads them, so its policy and sandbox decide."""
    if len(paths) > _MAX_FILES:
        raise ToolError("INVALID_INPUT", f"Give at most {_MAX_FILES} files, and name the rest in the message.")
    parts = [message]
    for path in paths:
        if not isinstance(text := value_of(await ctx.call("read", {"file_path": path})), str):
            raise ToolError("INVALID_INPUT", f"{path} is not text. Name it in the message instead.")
        parts.append(f"[The file {dumps(path)}:]\n{text}")
    return "\n\n".join(parts)


@tool
async def agents(
    call: Call,
    action: Literal["list", "read", "rename", "stop"] = "list",
    name: str | None = None,
    new_name: str | None = None,
    offset: Annotated[
        Annotated[int, Bounds(0, 2**53)] | None, "The first message to read. By default the last 50."
    ] = None,
) -> dict[str, Any]:
    """List your newest 100 subagents, or read, rename or stop one. Never use it to poll: job_wait waits."""
    parent, store = call.session, call.session.host.store
    if action == "list":
        return {"agents": [records.summary(store, each) for each in records.newest(store, _LISTED, parent.number)]}
    if name is None or (action == "rename" and new_name is None):
        raise ToolError("INVALID_INPUT", f"To {action} a subagent, give `{'name' if name is None else 'new_name'}`.")
    agent = records.child_of(parent, name)
    if action == "read":
        return records.summary(store, agent) | await transcript.page(parent, agent, offset)
    if action == "rename":
        await store.write(lambda db: records.rename(db, agent, new_name or ""))
    elif not await turns.stop(call, agent):
        raise ToolError("CANCELLATION_UNCONFIRMED", f"{agent.name} has stopped, but its work may still finish.")
    return records.summary(store, records.child_of(parent, agent.session))
