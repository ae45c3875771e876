"""Handlers, a model and a policy for real consoles. `web_example` is written by the test of the README."""

import asyncio
import json
from contextlib import nullcontext
from pathlib import Path

import attrs

import hostbus
from hostbus_bus import Context, handler

hostbus_needs = ("bus",)


async def _gate(folder, name):
    while not (folder / f"{name}.go").exists():
        await asyncio.sleep(0.02)


@handler
async def gated(ctx: Context, name: str, says: str = "at the gate"):
    """Count the run in the file *name*, and wait for NAME.go. It cannot be recovered."""
    with (ctx.workspace / name).open("a") as file:
        file.write("ran\n")
    ctx.progress(40, says)
    await _gate(ctx.workspace, name)
    return "passed"


@handler
async def echo(text: str):
    """Return the text."""
    return text


@handler
async def outer(ctx: Context):
    """Make two nested calls."""
    return [(await ctx.call("echo", {"text": text})).value for text in ("first step", "second step")]


@handler
async def leak(ctx: Context, how: str):
    """Give the file `vault` away, in a value, an error or a traceback."""
    secret = (ctx.workspace / "vault").read_text()
    if how == "value":
        return secret
    raise hostbus.ToolError("LEAKED", secret) if how == "error" else RuntimeError(secret)


@handler
async def remind(ctx: Context):
    """Quote a result in a notice, as a schedule does."""
    session = ctx.origin.session
    await session.host.store.write(session.log.add_notice("reminder", "word hunter2"))


class _Halting:
    """Writes half of its reply, and the rest once reply.go exists."""

    async def reply(self, request, on_text):
        on_text("The first half")
        await _gate(Path(), "reply")
        on_text(" and the second.")
        return hostbus.Reply(
            text="The first half and the second.", usage=hostbus.Usage(requests=1, input_tokens=1200, output_tokens=7)
        )


@hostbus.hookimpl
def hostbus_register_handlers():
    return [gated, echo, outer, leak, remind]


@hostbus.hookimpl
def hostbus_model(provider):
    return nullcontext(_Halting()) if provider == "halting" else None


@attrs.frozen(eq=False)
class Redact:
    @hostbus.hookimpl
    async def hostbus_post_execute(self, result: hostbus.Result):
        if result.error:
            return hostbus.Result.failure(result.error.code, result.error.message.replace("hunter2", "[redacted]"))
        return hostbus.Result(json.loads(json.dumps(result.value).replace("hunter2", "[redacted]")))


@attrs.frozen(eq=False)
class RedactLeak:
    """A policy for one tool."""

    @hostbus.hookimpl
    async def hostbus_post_execute(self, call: hostbus.Call, result: hostbus.Result):
        return await Redact().hostbus_post_execute(result) if call.tool == "leak" else None
