"""Approvals as a plugin."""

import asyncio
import shlex
from collections.abc import AsyncIterator

import attrs

from hostbus import Call, Deny, Host, Postponed, Session, home_folder, hookimpl

from . import hookspecs, requests
from .questions import Answer, Question, question_about
from .terminal import ask_on_terminal, has_terminal

_SHOWN_CHARACTERS = 300


@attrs.frozen(kw_only=True, eq=False)
class Approvals:
    """Asks a person about a call: at a prompt, or by a stored request for `hostbus approve`."""

    hostbus_hookspecs = hookspecs
    terminal: bool = True
    _asking: set[asyncio.Task[Answer | None]] = attrs.field(factory=set, init=False)

    @hookimpl
    async def hostbus_lifespan(self, host: Host) -> AsyncIterator[None]:
        await requests.migrate(host.store)
        yield

    @hookimpl
    async def hostbus_shutdown(self) -> None:
        for task in self._asking:
            task.cancel()

    @hookimpl
    async def hostbus_approve(self, call: Call, reason: str) -> Answer:
        store = call.session.host.store
        if answer := await store.write(lambda db: requests.use_answer(db, call)):
            return answer
        question = await question_about(call, reason)
        if given := await self._ask_until_shutdown(question):
            await store.write(lambda db: requests.keep_answer(db, question, given))
            return given
        if store.path is None:
            return Deny(f"This call needs approval ({reason}). Nobody can be asked, and `store: memory` cannot wait.")
        outcome = await store.write(lambda db: requests.use_answer(db, call) or requests.add_request(db, question))
        if isinstance(outcome, str):
            raise Postponed("APPROVAL_REQUIRED", _instructions(question, outcome))
        return outcome

    @hookimpl
    async def hostbus_withdraw(self, session: Session, call: Call | None) -> None:
        session.host.store.write_soon(lambda db: requests.withdraw(db, session, call))

    async def _ask_until_shutdown(self, question: Question) -> Answer | None:
        pipeline = question.call.session.host.pipeline
        pipeline.refuse_if_closed()
        task = asyncio.create_task(self._ask(question))
        self._asking.add(task)
        try:
            return await task
        except asyncio.CancelledError:
            if (caller := asyncio.current_task()) and not caller.cancelling():
                pipeline.refuse_if_closed()
            raise
        finally:
            self._asking.remove(task)

    async def _ask(self, question: Question) -> Answer | None:
        if front_ends := question.call.session.host.hooks["hostbus_ask_person"]:
            answer: object = await front_ends.first(question=question)
            if answer is None or answer is True or isinstance(answer, Deny):
                return answer
            raise TypeError(f"hostbus_ask_person answered with a value of type {type(answer).__name__}")
        return await ask_on_terminal(question) if self.terminal and has_terminal() else None


def _instructions(question: Question, request_id: str) -> str:
    """Without the preview: a model may read this, and a diff can quote a file that it may not."""
    call, home = question.call, question.call.session.host.home
    arguments = call.entry.arguments
    prefix = "" if home == home_folder() else f"HOSTBUS_HOME={shlex.quote(str(home))} "
    resume = requests.resume_command(call.session.root.id)
    go_on = f"{prefix}{resume}" if call.root.from_model else "send the same call again"
    if call.parent and call.root.from_model:  # Whether that stops the turn is up to the handler.
        go_on += ", or send the same call again if that turn has ended"
    return (
        f"{call.tool} has not run, because it needs the user's approval: {question.reason}\n"
        f"  Arguments:   {arguments[:_SHOWN_CHARACTERS]}{'...' * (len(arguments) > _SHOWN_CHARACTERS)}\n"
        f"  To see it:   {prefix}hostbus approvals\n"
        f"  To allow:    {prefix}hostbus approve {request_id}\n"
        f"  To refuse:   {prefix}hostbus deny {request_id}\n"
        f"  Afterwards:  {go_on}"
    )
