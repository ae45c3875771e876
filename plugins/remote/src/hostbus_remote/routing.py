"""A handler that does its work here or on a node, as each request says."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import attrs

from hostbus import Call
from hostbus_bus import Context, Handler, OutcomeUnknown, Output, Step

from .placement import Placed, PlacedParameters
from .records import binding_of
lazy from .dispatch import Dispatcher


def routed(local: Handler, route: str | None, choices: list[str], dispatcher: Callable[[], Dispatcher]) -> Handler:
    """*local*, sent to the node *route* unless a call names one of the *choices*."""

    async def pinned(ctx: Context, placed: Placed) -> Placed:
        session = ctx.origin.session
        if choices and (node := await session.host.hooks["hostbus_node"].first(session=session)):
            return attrs.evolve(placed, placement=attrs.evolve(placed.placement, node=node))
        return placed

    async def work(ctx: Context, placed: Placed) -> Any:
        placed = await pinned(ctx, placed)
        if placed.placement.node is None:
            return await local.work.start(ctx, placed.bound)
        return await dispatcher().run(ctx, placed, None)

    async def recover(ctx: Context, placed: Placed) -> Any:
        placed = await pinned(ctx, placed)
        # What was done decides, and not the preset, whose routes may have changed since.
        if binding := binding_of(ctx.origin.session, ctx.unique_id):
            return await dispatcher().run(ctx, placed, binding)
        if placed.placement.node is None and local.recovery:
            return await local.recovery.start(ctx, placed.bound)
        raise OutcomeUnknown(
            "The host stopped while this request was running, and no node had been given it. It may have started on "
            "this machine, and it was not run again. Check before you repeat it."
        )

    async def read_output(read_here: Callable[[Call, int], Awaitable[Output]], call: Call, offset: int) -> Output:
        if binding := binding_of(call.session, call.id):
            return await dispatcher().output(binding, offset)
        return await read_here(call, offset)

    goes_away = bool(route or choices)
    note = f" It runs on another machine, {route}, whose files and sandbox replace this one's." if route else ""
    return attrs.evolve(
        local,
        description=f"{local.description}{note}".strip(),
        parameters=PlacedParameters(local.parameters, route, choices),
        work=Step(work, goes_away or local.work.interruptible),
        recovery=Step(recover, goes_away or (local.recovery or local.work).interruptible),
        recovery_limit=None if route else local.recovery_limit,  # To reattach repeats nothing.
        read_output=local.read_output and partial(read_output, local.read_output),
        read_only=local.read_only and not route,  # Artifacts are written here.
    )
