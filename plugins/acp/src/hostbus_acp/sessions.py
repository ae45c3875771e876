"""One session in an editor: its turns, what the editor is shown, and the questions that it is asked."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any

from acp import Client, RequestError, schema

from hostbus import (
    Answer,
    Call,
    CallFinished,
    CallStarted,
    Deny,
    HostbusError,
    ModelFinished,
    Observer,
    Progress,
    Session,
    TextArrived,
    hookimpl,
    open_host,
)
from hostbus_approvals import Question, read_answer

from . import updates

_OPTIONS = (
    schema.PermissionOption(option_id="yes", name="Allow", kind="allow_once"),
    schema.PermissionOption(option_id="no", name="Refuse", kind="reject_once"),
)


class EditorSession:
    """Each has a host of its own, since a folder and MCP servers come with the session. It is that host's plugin."""

    session: Session
    _observer: Observer

    def __init__(self, editor: Client, models: Sequence[str]) -> None:
        self._editor = editor
        self._models = models
        self._resources = AsyncExitStack()
        self._turn: asyncio.Task[Answer] | None = None
        self._shown_calls: set[str] = set()
        self._has_streamed = False

    async def open(self, preset: str, workspace: Path, session_id: str | None, plugins: Sequence[object]) -> None:
        async with AsyncExitStack() as stack:
            host = await stack.enter_async_context(open_host(preset, workspace=workspace, plugins=[*plugins, self]))
            for reference in self._models:  # Before a session is made for nothing.
                await host.model(reference)
            self.session = await host.session(session_id)
            self._observer = await stack.enter_async_context(host.observe(self._hear))
            self._resources = stack.pop_all()

    async def close(self) -> None:
        """Leaving is not cancelling, so the host lets go of its work before the turn is ended."""
        async with self._resources:
            await self.session.host.close()
            await self.stop()

    async def stop(self) -> None:
        if self._turn:
            self.cancel()
            await asyncio.wait([self._turn])

    async def replay(self) -> None:
        for update in updates.history(self.session):
            if isinstance(update, schema.ToolCallStart):
                self._shown_calls.add(update.tool_call_id)
            elif isinstance(update, schema.ToolCallProgress):
                self._shown_calls.discard(update.tool_call_id)
            await self.send(update)

    async def take_turn(self, prompt: str) -> schema.StopReason:
        if self._turn:
            raise HostbusError("SESSION_BUSY", "This session is still answering a prompt. Wait for it, or stop it.")
        turn = self._turn = asyncio.create_task(self.session.run(prompt, model=self._models))
        try:
            answer = await turn
        except asyncio.CancelledError:
            if (request := asyncio.current_task()) and request.cancelling():
                raise
            return "cancelled"
        except HostbusError as error:
            if turn.cancelling():  # ACP wants this reason after a cancel, whatever went wrong on the way out.
                return "cancelled"
            if error.code == "TURN_LIMIT":
                return "max_turn_requests"
            raise
        finally:
            self._turn = None
            await self._all_sent()
        return "max_tokens" if answer.cut_short else "end_turn"

    def cancel(self) -> None:
        if self._turn and not self._turn.cancelling():  # A second cancel would cut the first one's logging short.
            self._turn.cancel()

    @hookimpl(optionalhook=True)
    async def hostbus_ask_person(self, question: Question) -> bool | Deny | None:
        await self._all_sent()
        call = question.call
        try:
            await self._introduce(call, "pending")
            content = updates.shown(question.preview, f"{call.tool} needs approval: {question.reason}")
            request = schema.ToolCallUpdate(content=content, **self._described(call))
            reply = await self._editor.request_permission(self.session.id, request, list(_OPTIONS))
        except ConnectionError, RequestError:
            return None
        if isinstance(reply.outcome, schema.DeniedOutcome):  # An editor says this when the user stops the turn.
            self.cancel()
            return Deny("The user stopped the turn without answering.")
        allowed = reply.outcome.option_id == "yes"
        if call.parent or call.session.id != self.session.id:  # No event will end its entry.
            self._shown_calls.discard(call.id)
            await self.send(schema.ToolCallProgress(tool_call_id=call.id, status="completed" if allowed else "failed"))
        return read_answer("yes" if allowed else "no")

    async def _all_sent(self) -> None:
        """Wait until the editor has been sent every event so far, however slowly it reads."""
        if not self.session.host.pipeline.closed:
            self._observer.post(marker := asyncio.Event())
            await marker.wait()

    async def _hear(self, event: object) -> None:
        match event:
            case asyncio.Event():
                event.set()
            case TextArrived(session=session) if session.id == self.session.id:
                self._has_streamed = True
                await self.send(updates.agent_text(event.text))
            case ModelFinished(session=session) if session.id == self.session.id:
                streamed, self._has_streamed = self._has_streamed, False
                if streamed and event.error:
                    await self.send(updates.agent_text(f"\n\n[That reply broke off: {event.error}]\n\n"))
                elif not streamed and event.reply and event.reply.text:
                    await self.send(updates.agent_text(event.reply.text))
            case CallStarted(call=call) if self._is_the_models(call):
                if not await self._introduce(call, "in_progress"):
                    await self.send(schema.ToolCallProgress(tool_call_id=call.id, status="in_progress"))
            case Progress(call=call) if call.root.id in self._shown_calls:
                content = updates.shown(f"{event.percent:.0f}% {event.text}" if event.percent else event.text)
                await self.send(schema.ToolCallProgress(tool_call_id=call.root.id, content=content))
            case CallFinished(call=call) if self._is_the_models(call):
                await self._introduce(call, "pending")
                self._shown_calls.discard(call.id)
                await self.send(updates.ended(call.id, event.result))

    def _is_the_models(self, call: Call) -> bool:
        return call.from_model and call.session.id == self.session.id

    def _described(self, call: Call) -> dict[str, Any]:
        return updates.described(call.id, call.tool, call.arguments, call.session.workspace)

    async def _introduce(self, call: Call, status: schema.ToolCallStatus) -> bool:
        if call.id in self._shown_calls:
            return False
        self._shown_calls.add(call.id)
        await self.send(schema.ToolCallStart(status=status, **self._described(call)))
        return True

    async def send(self, update: Any) -> None:
        with suppress(ConnectionError):  # The editor has left, and the server is about to learn of it.
            await self._editor.session_update(self.session.id, update)
