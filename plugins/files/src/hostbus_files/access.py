"""Judging a call by the sandbox's boundary, and remembering the real path that was judged for the tool to use."""

import os
from pathlib import Path
from typing import Annotated
from weakref import WeakKeyDictionary, WeakSet

import attrs

from hostbus import Ask, Call, Deny, ToolError
from hostbus_sandbox import Boundary, boundary_of

type FilePath = Annotated[str, "Absolute, or relative to the workspace."]

_WRITING = ("write", "edit", "undo_edit")
_SEARCHING = ("glob", "grep")
TOOLS = ("read", *_WRITING, *_SEARCHING)


@attrs.define
class Target:
    path: Path
    boundary: Boundary
    reading_was_asked: bool = False  # A search runs only once a person has approved reading what is there.


class Access:
    def __init__(self) -> None:
        self._targets: WeakKeyDictionary[Call, Target] = WeakKeyDictionary()
        self._questions: WeakSet[Call] = WeakSet()

    def target(self, call: Call) -> Target:
        return self._targets[call]

    async def judged(self, call: Call) -> Target:
        """Like `target`, but also for a call that was rebuilt from the log."""
        if call not in self._targets and isinstance(verdict := await self.judge(call), Deny):
            raise ToolError("DENIED", verdict.reason)
        return self.target(call)

    async def judge(self, call: Call) -> Deny | Ask | None:
        if call in self._questions:
            return None
        named = call.arguments.get("path" if call.tool in _SEARCHING else "file_path", ".")
        if "\0" in named:
            return Deny("a path cannot hold a NUL character.")
        spelled = os.path.expanduser(named)  # noqa: PTH111 - pathlib raises for an unknown user
        boundary = boundary_of(call.session)
        target = self._targets[call] = Target(boundary.locate(spelled), boundary)
        if refusal := boundary.refusal(target.path, write=False):
            return Deny(f"{refusal}. Ask the user for what you need from it.")
        try:
            if call.tool == "edit":  # Whether it matches tells what the file holds.
                await self._asks_to_read(call, named)
            elif call.tool == "grep":
                return await self._judge_grep(call, named)
        except ToolError as error:
            return Deny(f"{call.tool} reads the file, which is refused. {error.message}")
        return _judge_write(target, spelled) if call.tool in _WRITING else None

    async def _judge_grep(self, call: Call, named: str) -> Ask | None:
        target = self.target(call)
        try:
            reasons = await self._asks_to_read(call, named)
        except ToolError:
            if target.path.is_dir():  # Each of its files is judged by itself.
                return None
            raise
        target.reading_was_asked = bool(reasons)
        return Ask(f"it shows what it reads, and {'; '.join(reasons)}") if reasons else None

    async def may_show(self, call: Call, path: Path) -> bool:
        """Whether `read` would give the content of *path*, which a search has come upon. Nobody is prompted."""
        try:
            return not await self._asks_to_read(call, str(path)) or self.target(call).reading_was_asked
        except ToolError as error:
            if error.code != "DENIED":
                raise ToolError(
                    error.code, "A policy failed on a file of this search. Ask the user to mend it."
                ) from error
            return False

    async def _asks_to_read(self, call: Call, file_path: str) -> list[str]:
        """Why a `read` would need approval. Raises `ToolError` if it would be refused. That call is never made."""
        question = Call(call.id, "read", frozendict(file_path=file_path), call.session, parent=call)
        self._questions.add(question)
        return await call.session.host.policy.reasons_to_ask(question)


def _judge_write(target: Target, spelled: str) -> Deny | Ask | None:
    boundary = target.boundary
    if spelled.endswith("/"):
        return Deny(f"{spelled} names a folder. Name a file.")
    if not (refusal := boundary.refusal(target.path, write=True)):
        return None
    if boundary.mode == "read-only":
        return Deny(f"{refusal}.")
    # An approval is bound to the arguments and may be used much later, so they must be the path, with no link to swap.
    if os.path.normpath(boundary.workspace / spelled) != str(target.path):
        return Deny(f"{spelled} leads through a link, and {refusal}. To ask the user, send that real path instead.")
    return Ask(refusal)
