"""The handler `test`, which takes as long as it is told to."""

import asyncio
from typing import Annotated

from hostbus import Bounds, hookimpl
from hostbus_bus import Context, Handler, handler

hostbus_needs = ("bus",)
_STEPS = 5


@handler(name="test", input_error="INVALID_TEST_INPUT", read_only=True)
async def wait(ctx: Context, delayMs: Annotated[int, Bounds(0, 30_000)], fail: bool) -> dict[str, bool]:
    """Wait delayMs milliseconds, then return {"ok": true}, or fail if `fail` is true. It tries out the bus."""
    for step in range(1, _STEPS + 1):
        if delayMs:
            await asyncio.sleep(delayMs / 1000 / _STEPS)
        ctx.progress(100 * step // _STEPS)
    if fail:
        raise RuntimeError("asked to fail")
    return {"ok": True}


@hookimpl
def hostbus_register_handlers() -> list[Handler]:
    return [wait]
