"""The kernel as a plugin: the `eval` handler, and its hooks."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from typing import Annotated, Any

import attrs

from hostbus import Ask, Bounds, Call, Deny, Host, Image, Session, Tool, TurnFinished, hookimpl, require_extra
from hostbus_bus import Context, Handler, Output, handler
from hostbus_sandbox import sandbox_of

from .cells import images_at, log_of
from .completion import llm_completion
from .interpreter import find_python
from .manuals import manual, tools_of_cells
from .notebook import Notebook
from .settings import TOOL_NAME, Settings

_DESCRIPTION = """\
Run a cell in this session's IPython kernel, and return its output (stdout and stderr together) and its value (the \
last expression, as text). Variables last from cell to cell. Top-level await, magics and !commands work; input() does \
not. An exception sets `error`, with the traceback in the output. Plots come back as images. Long output is cut to its \
head and tail.
In a cell, `await tool.NAME(argument=...)` or `await tool["any-name"](...)` calls any tool but eval and returns its \
value, or raises ToolCallError, which has `code` and `message`. Use loops and asyncio.gather (import asyncio first) to \
do many calls in one cell, and print only what you need. Calls still running when the cell ends are cancelled. \
dir(tool) lists the tools, and help(tool.NAME) explains one. `await tool.llm_completion(prompt=...)` asks the model a \
side question."""


@attrs.define(kw_only=True, eq=False)
class Kernel(Settings):
    """Runs Python cells in a lasting IPython kernel, in the sandbox. They call tools through the same policy."""

    hostbus_needs = ("bus",)

    _obstacle: str | None = attrs.field(init=False, default=None)
    _notebooks: dict[int, Notebook] = attrs.field(init=False, factory=dict)

    @hookimpl
    async def hostbus_lifespan(self) -> AsyncIterator[None]:
        require_extra("kernel", "jupyter_client", *(() if self.python else ("ipykernel", "cloudpickle")))
        yield
        # The bus has stopped the cells by now.
        await asyncio.gather(*(notebook.close() for notebook in self._notebooks.values()))

    @hookimpl
    async def hostbus_register_tools(self) -> list[Tool]:
        return [llm_completion]

    @hookimpl
    async def hostbus_register_handlers(self, host: Host) -> list[Handler]:
        sandbox = sandbox_of(host)
        self._obstacle = await sandbox.obstacle(host)

        @handler(name=TOOL_NAME, exclusive=True)
        async def run_cell(
            ctx: Context,
            code: str,
            timeout: Annotated[
                Annotated[float, Bounds(0.001)] | None, "Seconds after which it is interrupted. No limit by default."
            ] = None,
        ) -> dict[str, Any]:
            session = ctx.origin.session
            if session.number not in self._notebooks:
                self._notebooks[session.number] = Notebook(session, self, sandbox, "full" if self._obstacle else None)
            return await self._notebooks[session.number].run(ctx, code, timeout)

        @run_cell.output
        async def read_page(call: Call, offset: int) -> Output:
            return log_of(call.session, call.id).page(offset)

        run_cell.description = _DESCRIPTION
        if self._obstacle:
            run_cell.description += " No sandbox can start here, so the user must approve each cell."
        elif sandbox.mode != "full-access":
            run_cell.description += f" The kernel runs in the sandbox{'' if sandbox.network else ', with no network'}."
        return [run_cell]

    @hookimpl
    async def hostbus_pre_execute(self, call: Call) -> Deny | Ask | None:
        if call.tool != TOOL_NAME:
            return None
        if _is_within_a_cell(call):
            return Deny("a cell cannot run another cell. Put the code in this one.")
        if self._obstacle:
            why = "because no sandbox can start here (`hostbus doctor` says why)"
            return Ask(f"the cell would run outside the sandbox, with all the user's rights, {why}")
        return None

    @hookimpl
    async def hostbus_preview(self, call: Call) -> str | None:
        return call.arguments["code"] if call.tool == TOOL_NAME else None

    def _is_alone(self, session: Session) -> bool:
        return self.alone and session.host.tools.get(TOOL_NAME) is not None

    @hookimpl
    async def hostbus_offer(self, session: Session, tool: Tool) -> bool | None:
        return False if tool is llm_completion or (self._is_alone(session) and tool.name != TOOL_NAME) else None

    @hookimpl
    async def hostbus_prompt(self, session: Session) -> str | None:
        if not self._is_alone(session):
            return None
        manuals = map(manual, tools_of_cells(session.host))
        return "\n\n".join(["Your other tools are called from inside an eval cell:", *manuals])

    @hookimpl
    async def hostbus_images(self, session: Session, tool: str, value: object) -> list[Image] | None:
        if tool == TOOL_NAME and isinstance(value, Mapping) and isinstance(paths := value.get("images"), list):
            return list(images_at(session, paths))
        return None

    @hookimpl
    async def hostbus_observe(self, event: object) -> None:
        if isinstance(event, TurnFinished) and (notebook := self._notebooks.get(event.session.number)):
            notebook.save_soon()

    @hookimpl
    async def hostbus_doctor(self, host: Host) -> list[str]:
        if find_python(self.python, host.workspace):
            return []
        return [f"The kernel's `python`, {self.python!r}, is not a program. Correct it or remove it."]


def _is_within_a_cell(call: Call) -> bool:
    """It would wait for ever for the kernel that its caller holds."""
    outer = call.parent
    while outer and not (outer.tool == TOOL_NAME and outer.session.number == call.session.number):
        outer = outer.parent
    return outer is not None
