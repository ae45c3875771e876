"""Tools and handlers for tests with real processes. Each leaves a line in marks.txt, so lines count executions.

With KILL_AT=before:N or after:N, the process is killed around its Nth commit.
"""

import asyncio
import os
import signal
import time
from pathlib import Path

import hostbus
from hostbus.store import Store
from hostbus_bus import Context, handler

hostbus_needs = ("bus",)


def leave_mark(line):
    with Path("marks.txt").open("a") as file:
        file.write(f"{line}\n")


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def mark(x: int, hold: bool = False, crash: bool = False):
    """Leave a mark. With hold, block until the file `go` exists. With crash, kill the host unless it exists."""
    leave_mark(x)
    while hold and not Path("go").exists():
        time.sleep(0.01)
    if crash and not Path("go").exists():
        die()
    return {"x": x}


@handler
async def slow(ctx: Context, x: int):
    """Leave a mark, and wait until the file `go` exists."""
    leave_mark(x)
    ctx.progress(50, "half way")
    while not Path("go").exists():
        await asyncio.sleep(0.01)
    return {"x": x}


@handler(idempotent=True)
async def steps(ctx: Context):
    """Run two steps, with a checkpoint between them."""
    first = await ctx.call("mark", {"x": 1})
    await ctx.checkpoint("half way")
    return [first.to_json(), (await ctx.call("plain", {"x": 2})).to_json()]


@handler
async def block():
    """Block the event loop."""
    leave_mark(0)
    time.sleep(600)


@handler
async def noisy(ctx: Context):
    """Print, and go on in the background."""
    print("not the result")
    await ctx.to_background()
    await asyncio.sleep(0.05)


@hostbus.hookimpl
def hostbus_register_handlers():
    return [handler(mark), handler(name="again", idempotent=True)(mark), slow, steps, block, noisy]


@hostbus.hookimpl
def hostbus_register_tools():
    return [hostbus.tool(name="plain")(mark), hostbus.tool(name="alone", exclusive=True)(mark)]


if kill_at := os.environ.get("KILL_AT"):
    commit, commits = Store._commit, []

    def counted_commit(store, batch):
        commits.append(None)
        if kill_at == f"before:{len(commits)}":
            die()
        commit(store, batch)
        if kill_at == f"after:{len(commits)}":
            die()

    Store._commit = counted_commit
