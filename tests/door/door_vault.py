"""Handlers that a policy must stop or censor, and a model that calls them. Each run leaves its name in marks.txt."""

from contextlib import nullcontext

import hostbus
from hostbus_bus import Context, HandlerError, handler
from hostbus_script import ScriptedModel, use

hostbus_needs = ("bus",)
SECRET = "swordfish7"


def leave_mark(ctx, name):
    with (ctx.workspace / "marks.txt").open("a") as file:
        file.write(f"{name}\n")


@handler
async def launch(ctx: Context):
    """Do what must not be done."""
    leave_mark(ctx, "launch")


@handler
async def reveal(ctx: Context):
    """Return the secret."""
    leave_mark(ctx, "reveal")
    return {"lines": [f"value {SECRET}"]}


@handler
async def blurt(ctx: Context):
    """Fail, and quote the secret."""
    leave_mark(ctx, "blurt")
    raise HandlerError("BLURTED", f"error {SECRET}")


@handler
async def relay(ctx: Context, tool: str):
    """Call a tool, and write down what it gave, where no policy on this call can clean it."""
    (ctx.workspace / "relayed.txt").write_text(repr(await ctx.call(tool, {})))


@hostbus.hookimpl
def hostbus_register_handlers():
    return [launch, reveal, blurt, relay]


@hostbus.hookimpl
def hostbus_model(provider, name):
    """`parrot:TOOL` calls that tool, and repeats what it was shown."""
    if provider == "parrot":
        return nullcontext(ScriptedModel([[use(name)], lambda request: request.messages[-1].text]))
    return None
