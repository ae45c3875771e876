"""Workflows as a plugin: one handler, whose steps are nested calls."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated, Any

import attrs

from hostbus import Ask, Call, Deny, Host, ToolError, hookimpl
from hostbus_bus import Context, Handler, handler
lazy from hostbus_web import Page

from . import records
from .records import TOOL_NAME
lazy from .pages import page
lazy from .runner import run, stop_left_run


# No limit on recoveries: each step has its own, and a long run may outlive many hosts.
@handler(name=TOOL_NAME, recovery_limit=None, exclusive=True)
async def workflow(
    ctx: Context,
    file_path: str | None = None,
    source: Annotated[str | None, "The YAML itself, in place of a file."] = None,
    inputs: dict[str, Any] | None = None,
) -> Any:
    """Run a YAML workflow to its end, and return its steps' results. A crash repeats no finished step.

    inputs: {name: default}
    steps:
      a: {run: "make ${{ inputs.name }}"}  # bash; values are quoted for you
      b: {call: TOOL, with: {ARG: "${{ steps.a.output }}"}}
      c: {agent: MESSAGE, needs: [b]}

    A step starts once those that it needs or refers to have succeeded.
    """
    return await run(ctx, file_path, source, inputs or {})


@workflow.recover
async def _recover(
    ctx: Context, file_path: str | None = None, source: str | None = None, inputs: dict[str, Any] | None = None
) -> Any:
    if ctx.cancel_requested:
        await stop_left_run(ctx)
        raise asyncio.CancelledError
    return await run(ctx, file_path, source, inputs or {})


@attrs.frozen(kw_only=True, eq=False)
class Workflows:
    """Runs YAML graphs of handlers, commands and agents."""

    hostbus_needs = ("bus",)

    @hookimpl
    async def hostbus_lifespan(self, host: Host) -> AsyncIterator[None]:
        await records.migrate(host.store)
        yield

    @hookimpl
    async def hostbus_register_handlers(self) -> list[Handler]:
        return [workflow]

    @hookimpl
    async def hostbus_pre_execute(self, call: Call) -> Deny | Ask | None:
        """An error can quote the file, so what holds for reading it holds here."""
        if call.tool != TOOL_NAME or (file_path := call.arguments.get("file_path")) is None:
            return None
        if "\0" in file_path:
            return Deny("a path cannot hold a NUL character.")
        reading = Call(call.id, "read", frozendict(file_path=file_path), call.session, parent=call)
        try:
            reasons = await call.session.host.policy.reasons_to_ask(reading)
        except ToolError as error:
            return Deny(f"it reads the file, which is refused. {error.message}")
        return Ask("; ".join(reasons)) if reasons else None

    @hookimpl(optionalhook=True)
    async def hostbus_web_pages(self) -> list[Page]:
        return [page]
