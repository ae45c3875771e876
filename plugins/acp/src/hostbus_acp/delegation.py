"""One task for another agent: start it, prompt it, and stop it."""

import asyncio
import os
import tempfile
from contextlib import AsyncExitStack, suppress
from typing import Any

import acp
from acp import schema
from acp.core import ClientSideConnection

from hostbus import ConfigError, describe
from hostbus_bus import Context, HandlerError, OutcomeUnknown
from hostbus_mcp_client import expanded

from .agents import Agent
from .client import Client
from .lines import MAX_LINE_BYTES, BoundedLines
from .updates import identity

_STOP_SECONDS = 2  # With the SDK's waits for the process to end, this must fit the bus's grace period.
_EXIT_SECONDS = 1
_LAST_WORDS_BYTES = 4000
_CHECK_FIRST = "It may have done part of the task, and it was not started again. Check before you repeat it."


async def delegate(ctx: Context, name: str, agent: Agent, prompt: str) -> dict[str, Any]:
    if not prompt.strip():
        raise HandlerError("INVALID_INPUT", "The prompt is empty. Say what the agent should do.")
    client = Client(ctx)
    async with AsyncExitStack() as stack:
        stderr = stack.enter_context(tempfile.TemporaryFile("a+b"))  # noqa: SIM115
        try:
            async with asyncio.timeout(agent.start_timeout):
                connection = await _start(stack, client, agent, ctx, stderr.fileno())
                session_id = (await connection.new_session(cwd=str(ctx.workspace), mcp_servers=[])).session_id
        except (OSError, ValueError, ConfigError, acp.RequestError) as error:
            reason = f"no answer in {agent.start_timeout:g} s" if isinstance(error, TimeoutError) else _reason(error)
            stderr.seek(max(0, stderr.seek(0, os.SEEK_END) - _LAST_WORDS_BYTES))
            error.add_note(f"Its stderr ended: {stderr.read().decode(errors='replace')}")
            advice = f"Tell the user; `hostbus jobs show {ctx.request_id}` has what it printed."
            raise HandlerError("ACP_UNAVAILABLE", f"The agent {name} did not start ({reason}). {advice}") from error
        stop_reason = await _take_turn(connection, session_id, client, name, prompt)
    value = {"text": "".join(client.text).strip(), "stop_reason": stop_reason}
    return value | ({"refused": client.refused} if client.refused else {})


async def _start(stack: AsyncExitStack, client: Any, agent: Agent, ctx: Context, stderr: int) -> acp.Agent:
    reader, writer, _ = await stack.enter_async_context(
        acp.spawn_stdio_transport(
            *map(expanded, (agent.command, *agent.args)),
            env={name: expanded(text) for name, text in agent.env.items()},
            cwd=ctx.workspace,
            stderr=stderr,
            limit=MAX_LINE_BYTES,
            shutdown_timeout=_EXIT_SECONDS,
        )
    )
    connection = ClientSideConnection(client, writer, BoundedLines(reader))
    stack.push_async_callback(connection.close)
    greeting = await connection.initialize(protocol_version=acp.PROTOCOL_VERSION, client_info=identity())
    if greeting.protocol_version != acp.PROTOCOL_VERSION:
        raise ValueError(f"it speaks version {greeting.protocol_version} of ACP, not {acp.PROTOCOL_VERSION}")
    return connection


async def _take_turn(connection: acp.Agent, session_id: str, client: Client, name: str, prompt: str) -> str:
    turn = asyncio.create_task(connection.prompt(session_id=session_id, prompt=[schema.TextContentBlock(text=prompt)]))
    endings: list[asyncio.Future[Any]] = [turn, client.unanswered]
    try:
        await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
    except asyncio.CancelledError:
        if not await _stop(connection, session_id, client, turn):
            message = f"The agent {name} did not confirm that it stopped, so its process was ended. {_CHECK_FIRST}"
            raise OutcomeUnknown(message, "CANCELLATION_UNCONFIRMED") from None
        if turn.result().stop_reason == "cancelled":
            raise
    if client.unanswered.done():
        await _stop(connection, session_id, client, turn)
        postponed = client.unanswered.result()
        message = f"The agent {name} was stopped at a step that nobody could approve; what it did before that stays."
        raise HandlerError(postponed.code, f"{message}\n{postponed.message}")
    try:
        return turn.result().stop_reason
    except acp.RequestError as error:
        raise HandlerError("ACP_FAILED", f"The agent {name} failed: {_reason(error)}. {_CHECK_FIRST}") from error
    except (OSError, ValueError) as error:
        message = f"The agent {name} ended without an answer ({_reason(error)}). {_CHECK_FIRST}"
        raise OutcomeUnknown(message, "ACP_CONNECTION_LOST") from error


async def _stop(connection: acp.Agent, session_id: str, client: Client, turn: asyncio.Task[Any]) -> bool:
    """Whether the agent ended its turn when asked."""
    try:
        with suppress(OSError, ValueError, acp.RequestError):
            async with asyncio.timeout(_STOP_SECONDS):
                if not turn.done():
                    await connection.cancel(session_id=session_id)
                client.withdraw_questions()
                await turn
                return True
        return False
    finally:
        turn.cancel()


def _reason(error: Exception) -> str:
    details = error.data if isinstance(error, acp.RequestError) else None
    return f"{describe(error)}{f' {details}' if details else ''}"[:1000]
