"""A run of a team. Each turn is a step that messages a subagent, so after a crash none is taken twice."""

import asyncio
import time
from sqlite3 import Connection

from hostbus import Postponed, ToolError
from hostbus_bus import Bus, Context, OutcomeUnknown
from hostbus_subagents import stop_job, text_of, value_of

from . import plans, prompts, records
from .plans import Turn
from .records import Team

_GO_ON = "team_run with `rounds` 0, or `hostbus teams resume`, goes on with it"


class Run:
    def __init__(self, ctx: Context, team: Team) -> None:
        self._ctx, self._team = ctx, team
        self._session = ctx.origin.session
        self._store = self._session.host.store
        self._since = time.monotonic()

    async def start(self, rounds: int, *, parallel: bool) -> None:
        """Become the team's one run. With no *rounds* to plan, wait for another run, or take it up if it was left."""
        ctx, team, bus = self._ctx, self._team, Bus.of(self._session.host)
        if self._store.read("SELECT 1 FROM team_runs WHERE unique_id = ?", ctx.unique_id):
            return
        waited = False

        def claim(db: Connection) -> tuple[str, str] | None:
            other = plans.open_run(db, team)
            if not waited and not (other and rounds):  # A pause that comes during the wait holds.
                records.set_state(db, team, "open")
            if other is None:
                plans.add_run(db, team, ctx.unique_id, ctx.request_id, self._store.owners.mine)
                if rounds or not (waited or plans.has_turns(db, team)):  # Or old posts would pass for new ones.
                    plans.plan(db, team, rounds, parallel=parallel)
            return other

        while other := await self._store.write(claim):
            unique_id, job_id = other
            if (record := await bus.find(self._session, job_id)) and not record.ended:
                if rounds:
                    raise ToolError("TEAM_BUSY", f"{team.name} has a run that has not ended; {_GO_ON}.")
                await bus.follow(ctx.origin, job_id, to_end=True)
                waited = True
            await self._update(unique_id, outcome="cancelled")  # In case the bus ended it without its handler.

    async def finish(self, concurrency: int, deadline: float) -> str:
        """Take the turns that are left, and return why the run ended."""
        mine = self._ctx.unique_id
        ((outcome, seconds),) = self._store.read("SELECT outcome, seconds FROM team_runs WHERE unique_id = ?", mine)
        if outcome in ("finished", "paused", "closed", "deadline"):
            return str(outcome)
        if outcome:
            raise ToolError("TEAM_STOPPED", f"This run has ended as {outcome}; {_GO_ON}.")
        self._since = time.monotonic() - seconds  # Time with no host at work does not count.
        try:
            await self._update(mine, owner=self._store.owners.mine)
            outcome = await self._within(deadline - seconds, asyncio.Semaphore(concurrency))
        except Postponed:
            await self._update(mine, owner=None, seconds=self._seconds)
            raise
        except ToolError:
            await self._update(mine, outcome="failed")
            raise
        except asyncio.CancelledError:
            await self._update(mine, seconds=self._seconds, outcome="cancelled" if self._ctx.cancel_requested else None)
            raise
        await self._update(mine, outcome=outcome)
        return outcome

    @property
    def _seconds(self) -> float:
        return time.monotonic() - self._since

    async def _update(self, unique_id: str, **columns: object) -> None:
        await self._store.write(lambda db: plans.update_run(db, unique_id, **columns))

    async def _within(self, seconds: float, slots: asyncio.Semaphore) -> str:
        try:
            async with asyncio.timeout(seconds):
                return await self._take_turns(slots)
        except TimeoutError:
            steps = [f"{self._ctx.request_id}/{turn.key}" for turn in plans.next_batch(self._store, self._team)]
            if all(await asyncio.gather(*(stop_job(self._session, step) for step in steps))):
                return "deadline"
            message = "The deadline has passed, but work that a member had begun may still finish."
            raise OutcomeUnknown(message, "CANCELLATION_UNCONFIRMED") from None

    async def _take_turns(self, slots: asyncio.Semaphore) -> str:
        while batch := plans.next_batch(self._store, self._team):
            state = self._store.look(lambda db: records.stored_state(db, self._team))
            if state != "open" and not any(turn.begun for turn in batch):
                return state
            # One member's trouble does not cut the others short. A pause comes first, since its step is still open.
            endings = await asyncio.gather(*(self._take(turn, slots) for turn in batch), return_exceptions=True)
            for error in sorted(filter(None, endings), key=lambda error: not isinstance(error, Postponed)):
                raise error
        return "finished"

    async def _take(self, turn: Turn, slots: asyncio.Semaphore) -> None:
        async with slots:
            if (count := await self._store.write(lambda db: plans.begin(db, self._team, turn))) is None:
                return
            message = prompts.turn(turn, await records.posts(self._session, self._team, turn.seen, count))
            step = await self._ctx.call("agent_message", {"name": turn.session, "message": message}, key=turn.key)
            try:
                answer = text_of(value_of(step))
            except Postponed:
                raise
            except ToolError as error:
                raise ToolError(error.code, f"The turn of {turn.member} failed; {_GO_ON}.\n{error}") from error

            def publish(db: Connection) -> None:
                plans.finish(db, self._team, turn, answer, self._session.host.policy.screens)
                plans.update_run(db, self._ctx.unique_id, seconds=self._seconds)

            await self._store.write(publish)
