"""A session: the log that calls, keys and a conversation belong to."""

import asyncio
import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from .calls import Call, Entry, Result
from .errors import ConfigError
from .log import SessionLog
from .sessions import driving
from .strict_json import dumps, freeze, loads
lazy from .models import Answer, Model

if TYPE_CHECKING:
    from .host import Host

type ModelChoice = str | Model | Sequence[str | Model] | None


class Session:
    """`id` is its name. `number` is its row, which a plugin's tables reference with `ON DELETE CASCADE`."""

    def __init__(self, host: Host, row: sqlite3.Row) -> None:
        self.host = host
        self.id: str = row["id"]
        self.number: int = row["number"]
        self.shared = bool(row["shared"])
        self.workspace = Path(row["workspace"])
        self.caller: Call | None = None  # The call of another session that this one's turn works for, if any.
        self.serves_a_model = False  # Its direct calls are chosen by another program's model, as over MCP.
        self._choice: ModelChoice = None  # A model object cannot be stored.
        self.log = SessionLog(host.store, self.number, host.preset.name, host.policy.screens)

    def __repr__(self) -> str:
        return f"<Session {self.id}>"

    @property
    def root(self) -> Session:
        """The session that a person is attending to, and resumes."""
        return self.caller.session.root if self.caller else self

    @property
    def folder(self) -> Path:
        """Where plugins keep this session's files. They create it, and it is deleted with the session."""
        return self.host.files / str(self.number)

    async def call(
        self, tool: str, arguments: object = frozendict(), *, key: str | None = None, wait: float | None = None
    ) -> Result:
        """Call a tool. The same *key* with the same arguments never runs it again, but gets the first result.

        With *wait*, a job that outlasts that many seconds answers with its `job_id`, and it goes on if you leave.
        """
        return await self.host.pipeline.call(self, tool, arguments, key=key, wait=wait)

    async def run(self, prompt: str, *, model: ModelChoice = None) -> Answer:
        """Run one turn to its answer. Calls that an earlier turn left open are answered first."""
        return await self._take_turn(prompt, model)

    async def resume(self, prompt: str | None = None, *, model: ModelChoice = None) -> Answer:
        """Recover what a crash left, and finish the turn. A finished turn's answer is returned with no request."""
        return await self._take_turn(prompt, model)

    async def _take_turn(self, prompt: str | None, model: ModelChoice) -> Answer:
        if prompt is not None and (self.shared or not prompt.strip()):
            raise ConfigError("A workspace's own session has no turns." if self.shared else "The prompt is empty.")
        async with driving(self.host.store, self.number, self.id):
            for hook in self.host.hooks["hostbus_turn"]:
                answer = await hook.answer({"session": self, "prompt": prompt, "model": model})
                if isinstance(answer, Answer):
                    return answer
                if answer is not None:
                    raise ConfigError(f"The plugin {hook.plugin} answered hostbus_turn with no `hostbus.Answer`.")
            if prompt is not None or self.log.messages():
                raise ConfigError(f"No plugin of the preset {self.host.preset.name} runs turns. Switch `agent` on.")
            await self.recover()
            return Answer("")

    async def models(self, choice: ModelChoice = None) -> list[tuple[str, Model]]:
        """The models to try, in order and by name: *choice*, which is remembered, else the last, else the preset's."""
        host = self.host
        stored = loads(host.store.read("SELECT models FROM sessions WHERE number = ?", self.number)[0][0])
        chosen = choice or self._choice or stored or host.preset.settings.model
        options = list(chosen) if isinstance(chosen, Sequence) and not isinstance(chosen, str) else [chosen]
        if not options:
            raise ConfigError("No model is chosen. Pass one as PROVIDER:NAME (--model), or set `model` in the preset.")
        models = [
            (option, await host.model(option)) if isinstance(option, str) else (type(option).__name__, option)
            for option in options
        ]
        self._choice = choice or self._choice
        if choice and (names := [option for option in options if isinstance(option, str)]) != stored:
            row = (dumps(names), self.number)
            host.store.write_soon(lambda db: db.execute("UPDATE sessions SET models = ? WHERE number = ?", row))
        return models

    async def recover(self) -> None:
        """Answer the calls that a dead process left open under this preset, and take up its other work."""
        rows = [row for row in self.log.open_calls() if row["preset"] == self.host.preset.name]
        # Outer calls go first, since a recovered handler picks up its own nested work.
        for group in ([row for row in rows if not row["parent"]], [row for row in rows if row["parent"]]):
            for outcome in await asyncio.gather(
                *(self.answer_open_call(row["id"]) for row in group), return_exceptions=True
            ):
                if isinstance(outcome, BaseException):
                    raise outcome
        await self.host.hooks["hostbus_resume"].all(session=self)

    async def answer_open_call(self, call_id: str) -> bool:
        """Give the call its result, if it has none and nobody is working on it. False if somebody is."""
        return await self.host.pipeline.answer_open_call(self, call_id)

    def logged_call(self, call_id: str) -> Call:
        """Rebuild a call of this session, with its parents, from the log."""
        row = self.log.call(call_id)
        if row is None:
            raise KeyError(call_id)
        parent = self.logged_call(row["parent"]) if row["parent"] and self.log.call(row["parent"]) else None
        arguments = freeze(loads(row["arguments"]) or {})
        entry = Entry(row["arguments"], row["started"])
        return Call(call_id, row["tool"], arguments, self, row["key"], parent, bool(row["from_model"]), entry)
