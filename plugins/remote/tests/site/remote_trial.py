"""Handlers that know nothing of remote work."""

import asyncio

from hostbus import hookimpl
from hostbus_bus import Context, HandlerError, handler


@handler
async def gated(ctx: Context, name: str) -> str:
    """Leave a mark, and wait for the file NAME.go. It cannot recover."""
    with (ctx.workspace / name).open("a") as marks:
        marks.write("ran\n")
    ctx.progress(40, "at the gate")
    while not (ctx.workspace / f"{name}.go").exists():
        await asyncio.sleep(0.02)
    return str(ctx.workspace)


@handler(idempotent=True)
async def again(ctx: Context, name: str) -> str:
    """As `gated`, but it recovers by running again."""
    return await gated.work.start(ctx, {"name": name})


@handler
async def repeat(text: str, times: int) -> str:
    """Repeat a text."""
    if times < 0:
        raise HandlerError("BACKWARDS", "Count upwards.")
    return text * times


@hookimpl
def hostbus_register_handlers():
    return [again, gated, repeat]
