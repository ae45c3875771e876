"""The bus against a simple model of its states, under any order of messages, departures and restarts."""

import asyncio
import shutil
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

import attrs
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

import hostbus
from hostbus_bus import handler, submit
from kit import code, message, plugin, request, send

SLOTS, QUEUE = 2, 2
IDS = st.sampled_from("abcdef")


@attrs.define
class Expected:
    variant: int
    state: str = "queued"
    callers: list = attrs.Factory(list)
    orphan: bool = False  # Queued in the store by a host that has closed.


class BusMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        (self.folder / "p.yaml").write_text(f"plugins: {{bus: {{concurrency: {SLOTS}, queue_limit: {QUEUE}}}}}")
        self.runner = asyncio.Runner()
        self.expected, self.queue, self.expected_starts = {}, [], []
        self.starts, self.endings = [], {}
        self.run(self.open())

    def run(self, awaitable):
        return self.runner.run(asyncio.wait_for(awaitable, 10))

    async def open(self):
        @handler
        async def work(name: str, variant: int):
            self.starts.append(name)
            return await self.endings.setdefault(name, asyncio.Future())

        self.stack = AsyncExitStack()
        opened = hostbus.open_host(self.folder / "p.yaml", home=self.folder, plugins=[plugin(work)])
        self.session = await (await self.stack.enter_async_context(opened)).session("s")

    def teardown(self):
        self.run(self.close())
        self.runner.close()
        shutil.rmtree(self.folder)

    async def close(self):
        await self.stack.aclose()
        callers = [caller for each in self.expected.values() for caller in each.callers]
        await asyncio.gather(*callers, return_exceptions=True)

    # The model

    def running(self):
        return [name for name, each in self.expected.items() if each.state == "running"]

    def fill_slots(self):
        while self.queue and len(self.running()) < SLOTS:
            self.expected_starts.append(self.queue.pop(0))
            self.expected[self.expected_starts[-1]].state = "running"

    def end(self, name, state):
        each = self.expected[name]
        each.state = state
        if name in self.queue:
            self.queue.remove(name)
        self.fill_slots()
        for caller in each.callers:
            assert self.run(caller)["state"] == state
        each.callers.clear()

    def is_live(self, name):
        return name in self.expected and self.expected[name].state in ("queued", "running")

    # The rules

    @rule(name=IDS, variant=st.sampled_from([0, 0, 0, 1]))
    def send_request(self, name, variant):
        body = request(name, "work") | {"payload": {"handler": "work", "input": {"name": name, "variant": variant}}}
        known = self.expected.get(name)
        if known and known.variant != variant:
            assert code(self.run(send(self.session, body))) == "REQUEST_CONFLICT"
        elif known and not self.is_live(name):
            replay = self.run(send(self.session, body))
            assert (replay.replayed, replay.value["state"]) == (True, known.state)
        elif not known and len(self.queue) >= QUEUE:
            assert code(self.run(send(self.session, body))) == "BACKPRESSURE"
        else:
            if not known or known.orphan:
                known = self.expected.setdefault(name, Expected(variant))
                known.orphan = False
                self.queue.append(name)
                self.fill_slots()
            known.callers.append(self.run(submit(self.session, body)).result)

    @rule(names=st.permutations("abcdef"))
    def send_burst(self, names):
        for name in names[:5]:
            self.send_request(name, 0)

    @rule(pick=st.integers(0, SLOTS - 1), fails=st.booleans())
    def finish(self, pick, fails):
        for name in self.running()[pick : pick + 1]:
            self.endings[name].set_exception(OSError()) if fails else self.endings[name].set_result(name)
            self.end(name, "failed" if fails else "succeeded")

    @rule(name=IDS)
    def cancel(self, name):
        assert self.run(send(self.session, message("cancel", name))).ok == (name in self.expected)
        if self.is_live(name):
            self.end(name, "cancelled")

    @rule(name=IDS)
    def leave(self, name):
        if self.is_live(name) and (callers := self.expected[name].callers):
            caller = callers.pop()
            caller.cancel()
            self.run(asyncio.wait([caller]))
            if not callers:
                self.end(name, "cancelled")

    @rule()
    def restart(self):
        self.run(self.close())
        self.queue.clear()
        for each in self.expected.values():
            each.state = "cancelled" if each.state == "running" else each.state
            each.orphan, each.callers = each.state == "queued", []
        self.run(self.open())

    @invariant()
    def states_agree_and_each_request_starts_once(self):
        async def states():
            return {
                name: (await send(self.session, message("status", name, None, "s"))).value["state"] for name in wanted
            }

        async def settle():
            while await states() != wanted or self.starts != self.expected_starts:
                await asyncio.sleep(0.001)

        wanted = {name: each.state for name, each in self.expected.items()}
        self.run(settle())
        assert len(set(self.starts)) == len(self.starts)


TestBusMachine = BusMachine.TestCase
TestBusMachine.settings = settings(
    phases=[Phase.generate], report_multiple_bugs=False, max_examples=40, stateful_step_count=30
)
