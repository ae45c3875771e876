"""The life of a remote request, as its caller sees it: bind, follow, cancel and fetch."""

import asyncio
import hashlib
import socket
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import attrs

from hostbus import Session, ToolError
from hostbus.strict_json import canonical, loads
from hostbus_bus import CHECK_FIRST, Context, HandlerError, OutcomeUnknown, Output

from .connection import Unreachable
from .landing import Landing
from .link import Link, Silent
from .messages import SESSION_PREFIX, Ending, Sighting, node_of
from .placement import Placed
from .pools import Pool
from .records import Binding
from .settings import Settings


class Dispatcher:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.link = Link()
        self._pools: dict[str, Pool] = {}

    def pool(self, node: str) -> Pool:
        if node not in self._pools:
            self._pools[node] = Pool(self.link, node)
        return self._pools[node]

    async def run(self, ctx: Context, placed: Placed, binding: Binding | None) -> Any:
        """Start a request, or reattach to the one that has *binding*."""
        return await _Request(self, ctx, placed, binding).run()

    async def output(self, binding: Binding, offset: int) -> Output:
        if binding.worker is None:
            return Output("", offset)
        try:
            async with asyncio.timeout(self.settings.absent_seconds):
                question = {"address": binding.address, "offset": offset}
                page = await self.link.insist(binding.worker, "output", question, float("inf"), lambda _: None)
        except TimeoutError:
            message = f"The output is on the worker {binding.worker}, which does not answer. Ask again later."
            raise ToolError("NODE_UNAVAILABLE", message) from None
        return Output(**loads(page.decode()))


class _Request:
    def __init__(self, dispatcher: Dispatcher, ctx: Context, placed: Placed, binding: Binding | None) -> None:
        self._dispatcher, self._ctx, self._placed = dispatcher, ctx, placed
        self._settings, self._link = dispatcher.settings, dispatcher.link
        session = ctx.origin.session
        self._store = session.host.store
        self._binding = binding or Binding(ctx.unique_id, session.number, ctx.request_id, ctx.origin.tool)
        if binding is None:
            self._store.write_soon(self._binding.save)
        self._seen: Sighting = {"percent": None, "text": "", "background": False}

    async def run(self) -> Any:
        landing = Landing(self._ctx, self._placed.placement, self._settings.artifacts)
        try:
            reply = None
            if self._binding.worker is None:
                landing.check_folder()
                reply = await self._start()
            with self._dispatcher.pool(node_of(self._worker)).using(self._worker):
                ending = await self._follow(reply)
        except asyncio.CancelledError:
            if not self._ctx.cancel_requested or self._binding.worker is None:
                raise  # The host is only shutting down and the work goes on, or no worker has it.
            if task := asyncio.current_task():
                task.uncancel()
            ending = await self._follow(None)
        return await landing.add_to(self._value(ending), self._ask)

    @property
    def _worker(self) -> str:
        assert self._binding.worker
        return self._binding.worker

    async def _start(self) -> bytes | None:
        """Bind the request to a worker and send it. Returns the first reply, if there is one."""
        if self._ctx.cancel_requested:
            raise asyncio.CancelledError
        if (node := self._placed.placement.node) is None:
            raise HandlerError("NOT_STARTED", "Its route was removed before it started. Send it with a new key.")
        pool = self._dispatcher.pool(node)
        while True:
            chosen = await pool.choose(self._binding.handler, self._settings.absent_seconds)
            root = self._placed.placement.node_root or chosen["roots"][0]  # It may restart with another one first.
            their_session = _their_session(self._ctx.origin.session, root, chosen["preset"])
            with pool.using(chosen["worker"]):
                await self._bind(worker=chosen["worker"], their_session=their_session, root=root)
                try:
                    return await self._link.ask(self._worker, "run", self._question())
                except Unreachable, ToolError:
                    return None
                except Silent as silence:
                    pool.forget()
                    if not silence.unheard:
                        return None
            await self._bind(worker=None)

    async def _bind(self, **changes: Any) -> None:
        self._binding = attrs.evolve(self._binding, **changes)
        await self._store.write(self._binding.save)

    def _question(self) -> dict[str, Any]:
        return {
            "address": self._binding.address,
            "handler": self._binding.handler,
            "input": self._placed.input,
            "seen": self._seen,
            "cancel": self._ctx.cancel_requested,
        }

    async def _follow(self, reply: bytes | None) -> Ending:
        while True:
            try:
                news = loads((reply or await self._ask("run", self._question())).decode())
            except ToolError as error:
                where = f"`hostbus jobs show {self._binding.call_id}` on that machine tells what became of it."
                raise OutcomeUnknown(f"{error.message} {CHECK_FIRST} {where}", error.code) from error
            if "state" in news:
                ending: Ending = news
                return ending
            if news["background"] and not self._seen["background"]:
                await self._ctx.to_background()
            if news["percent"] is not None:
                self._ctx.progress(news["percent"], news["text"])
            self._seen, reply = news, None

    async def _ask(self, topic: str, question: Mapping[str, Any]) -> bytes:
        def tell(text: str) -> None:
            self._ctx.progress(self._seen["percent"] or 0, text)

        patience = self._settings.lost_seconds
        with suppress(Silent):
            question = {"address": self._binding.address, **question}
            return await self._link.insist(self._worker, topic, question, patience, tell)
        raise ToolError("WORKER_LOST", f"The worker {self._worker} has not answered for {patience:g} s.")

    def _value(self, ending: Ending) -> Any:
        if ending["state"] == "succeeded":
            return ending["value"]
        if ending["state"] == "cancelled" and self._ctx.cancel_requested:
            raise asyncio.CancelledError
        message = f"On the node {node_of(self._worker)}: {ending['message']}"
        if ending["code"] == "APPROVAL_REQUIRED":
            message += "\nRun those commands on that node. This request has ended, so send the call with a new key."
        if ending["state"] == "unknown":
            raise OutcomeUnknown(message, ending["code"])
        raise HandlerError(ending["code"], message)


def _their_session(session: Session, root: str, preset: str) -> str:
    """Each caller's session has one of its own in each root of a worker, and so its own /tmp and approvals.

    A session cannot change its *preset*, but a worker can.
    """
    origin = [socket.gethostname(), str(session.host.home), session.id, session.number, root, preset]
    return SESSION_PREFIX + hashlib.sha256(canonical(origin).encode()).hexdigest()[:16]
