"""The shell as a plugin: the `bash` handler, and its hooks."""

from collections.abc import AsyncIterator, Mapping
from typing import Annotated, Any

import attrs

from hostbus import Ask, Bounds, Call, Host, Invalid, Parameters, hookimpl
from hostbus.strict_json import byte_size
from hostbus_bus import Context, Handler, Output, handler
from hostbus_sandbox import Access, sandbox_of
lazy from hostbus_terminal import say

from .job_folder import JobFolder
from .rights import Rights
from .runner import Request, Runner

TOOL_NAME = "bash"
MAX_COMMAND_BYTES = 131_000  # Linux takes no longer argument.

_DESCRIPTION = """\
Run a bash command in the workspace, and return its exit_code and its output (stdout and stderr together). The call \
returns when the command ends, however long that takes, so never poll or sleep. Each call is a new shell with no \
terminal and no input: cd and variables do not carry over. Processes that it leaves running are ended with it, so use \
`background` and not `&` for work that must go on. Long output is cut to its head and tail."""

type Timeout = Annotated[float, Bounds(0.001)] | None


@attrs.define(kw_only=True, eq=False)
class Shell:
    """Runs bash commands that outlive the host, so that after a crash the original call gets the real result."""

    hostbus_needs = ("bus",)

    log_bytes: Annotated[int, Bounds(0)] = 512 << 20
    _runner: Runner = attrs.field(init=False, default=None)

    @hookimpl
    async def hostbus_lifespan(self) -> AsyncIterator[None]:
        yield
        if self._runner:
            self._runner.close()

    @hookimpl
    async def hostbus_register_handlers(self, host: Host) -> list[Handler]:
        sandbox = sandbox_of(host)
        obstacle = await sandbox.obstacle(host)
        has_approver = bool(host.hooks["hostbus_approve"])
        rights = Rights(mode=sandbox.mode, network=sandbox.network, obstacle=obstacle, has_approver=has_approver)
        self._runner = Runner(sandbox, rights, self.log_bytes)
        if obstacle:
            say(f"{obstacle} Until then, each command needs approval.", err=True)
        return [_bash_handler(self._runner)]

    @hookimpl
    async def hostbus_pre_execute(self, call: Call) -> Ask | None:
        return self._runner.rights.question(call.arguments.get("access")) if call.tool == TOOL_NAME else None

    @hookimpl
    async def hostbus_preview(self, call: Call) -> str | None:
        return call.arguments["command"] if call.tool == TOOL_NAME else None

    @hookimpl
    async def hostbus_doctor(self, host: Host) -> list[str]:
        findings = [] if self._runner.bash else ["bash is not on the PATH. Install it."]
        obstacle = self._runner.rights.obstacle
        if obstacle and sandbox_of(host) not in host.hooks.plugins.values():  # Else that plugin says so.
            findings.append(obstacle)
        return findings


def _bash_handler(runner: Runner) -> Handler:
    def entry(*, recovering: bool) -> Any:
        async def run(
            ctx: Context,
            command: str,
            timeout: Annotated[Timeout, "Seconds after which it is ended. There is no limit by default."] = None,
            background: Annotated[bool, "Return a job_id at once. You are told when the job ends."] = False,
            access: Access | None = None,
        ) -> dict[str, Any]:
            return await runner.run(ctx, Request(command, timeout, background, access), recovering=recovering)

        return run

    bash = handler(name=TOOL_NAME, recovery_limit=None)(entry(recovering=False))
    bash.recover(entry(recovering=True))
    bash.description = f"{_DESCRIPTION} {runner.rights.description()}".rstrip()
    bash.parameters = _Arguments(bash.parameters, runner.rights)

    @bash.output
    async def read_page(call: Call, offset: int) -> Output:
        return JobFolder.of(call.session, call.id).log().page(offset)

    return bash


@attrs.frozen
class _Arguments:
    """`access` is offered only where it applies, but always taken: another host may have admitted the call."""

    _signature: Parameters
    _rights: Rights

    @property
    def schema(self) -> Mapping[str, Any]:
        properties = {name: part for name, part in self._signature.schema["properties"].items() if name != "access"}
        if offered := self._rights.offered:
            properties["access"] = {"type": "string", "enum": offered, "description": self._rights.access_description()}
        return {**self._signature.schema, "properties": properties}

    def bind(self, arguments: Mapping[str, Any]) -> Any:
        bound = self._signature.bind(arguments)
        if "\0" in bound["command"]:
            raise Invalid(r"holds a NUL character, which bash cannot take; write it as printf '\0'", ("command",))
        if byte_size(bound["command"]) > MAX_COMMAND_BYTES:
            raise Invalid(f"is longer than {MAX_COMMAND_BYTES} bytes; put long text in a file first", ("command",))
        return bound
