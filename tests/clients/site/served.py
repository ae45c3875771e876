"""A plugin for servers that tests start as processes."""

import asyncio
import os
import subprocess
import sys

import hostbus
from hostbus_bus import Context, handler

print("noise on import")


@handler
async def deploy(ctx: Context, target: str, seconds: float | None = None) -> dict[str, str]:
    """Leave a mark, then wait that long, or else for the file `go`. It cannot be recovered."""
    with (ctx.workspace / "marks").open("a") as marks:
        print(target, file=marks)
    await asyncio.sleep(seconds or 0)
    while seconds is None and not (ctx.workspace / "go").exists():
        await asyncio.sleep(0.01)
    return {"deployed": target}


@hostbus.tool
def noisy() -> str:
    """Print and read in every way."""
    print("noise from print", flush=True)
    os.write(1, b"noise from a descriptor\n")
    subprocess.run(["sh", "-c", "echo noise from a child; cat"], check=True)
    return f"read {sys.stdin.read()!r}"


@hostbus.hookimpl
def hostbus_register_handlers():
    return [deploy]


@hostbus.hookimpl
def hostbus_register_tools():
    return [noisy]
