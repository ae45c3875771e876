"""Our side of the connection to another agent: what it says, and the answers to its permission requests."""

import asyncio
from typing import Any

from acp import schema

from hostbus import HostbusError, Postponed
from hostbus_bus import Context

from . import permissions


class Client:
    """It offers the agent no files and no terminal."""

    def __init__(self, ctx: Context) -> None:
        self.text: list[str] = []
        self.refused: list[str] = []
        self.unanswered: asyncio.Future[Postponed] = asyncio.get_running_loop().create_future()
        self._ctx = ctx
        self._tool_calls: dict[str, dict[str, Any]] = {}
        self._questions: set[asyncio.Task[None]] = set()
        self._stopping = False
        self._message_id: str | None = None

    async def session_update(self, session_id: str, update: Any, **_: Any) -> None:
        match update:
            case schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)):
                if update.message_id != self._message_id:
                    self._message_id = update.message_id
                    self._end_paragraph()
                self.text.append(text)
            case schema.ToolCallStart():
                self._note(update)
                self._ctx.progress(0, update.title)
                self._end_paragraph()
            case schema.ToolCallProgress(status="completed" | "failed"):
                self._tool_calls.pop(update.tool_call_id, None)
            case schema.ToolCallProgress():
                self._note(update)

    def _end_paragraph(self) -> None:
        if self.text and self.text[-1] != "\n\n":
            self.text.append("\n\n")

    def _note(self, update: Any) -> dict[str, Any]:
        """A permission request may give no more than the id of a call that was described before."""
        known = self._tool_calls.setdefault(update.tool_call_id, {})
        known |= update.model_dump(mode="json", by_alias=True, exclude_none=True)
        return known

    async def request_permission(
        self, session_id: str, tool_call: schema.ToolCallUpdate, options: list[schema.PermissionOption], **_: Any
    ) -> schema.RequestPermissionResponse:
        # Never "always": one answer must not cover requests that the policy has not seen.
        offered = {option.kind: option.option_id for option in options}
        kind = None if self._stopping else await self._decide(dict(self._note(tool_call)), "allow_once" in offered)
        if kind in offered:
            return schema.RequestPermissionResponse(outcome=schema.AllowedOutcome(option_id=offered[kind]))
        return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome())

    async def _decide(self, tool_call: dict[str, Any], can_allow_once: bool) -> schema.PermissionOptionKind | None:
        title = tool_call.get("title", "A request")
        if not can_allow_once:
            self.refused.append(f"{title}: the agent offered no way to allow it just once.")
            return "reject_once"
        question = asyncio.create_task(permissions.authorize(self._ctx.origin, tool_call))
        self._questions.add(question)
        question.add_done_callback(self._questions.discard)
        try:
            await question
        except asyncio.CancelledError:
            if self._stopping:
                return None
            raise
        except Postponed as postponed:
            if not self.unanswered.done():
                self.unanswered.set_result(postponed)
            return None
        except HostbusError as refusal:
            self.refused.append(f"{title}: {refusal.message}")
            return "reject_once"
        return None if self._stopping else "allow_once"

    def withdraw_questions(self) -> None:
        self._stopping = True
        for question in self._questions:
            question.cancel()
