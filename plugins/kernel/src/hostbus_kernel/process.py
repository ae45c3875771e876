"""One kernel's process, in the sandbox, and its Jupyter client."""

import asyncio
import json
import os
import signal
import socket
import tempfile
from collections.abc import Iterable
from contextlib import AsyncExitStack, ExitStack, suppress
from pathlib import Path
from typing import Any, BinaryIO

import zmq
import zmq.asyncio
from jupyter_client.asynchronous.client import AsyncKernelClient

from hostbus import Session
from hostbus_sandbox import Access, Guards, Sandbox, script_outside

from .bridge import Bridge
from .inside.limits import MAX_MESSAGE_BYTES
from .interpreter import installations

_INSIDE = Path(__file__).parent / "inside"
_WARDEN = Path(__file__).parent / "warden.py"
_CHANNELS = ("shell_port", "control_port", "iopub_port", "stdin_port")
_READ_BYTES = 1 << 16
_BACKLOG_BYTES = 1 << 20  # Printed while no cell runs. Beyond it the printer waits for the next cell.
_TEARDOWN_SECONDS = 1
_ANSWER_SECONDS = 60
_INTERRUPTS, _SECONDS_TO_STOP = 2, 1  # Together within the bus's default grace period.


class KernelLost(Exception):
    """The process has gone, does not answer, or was ended because it sent nonsense."""


class KernelProcess:
    """`start` it, and `close` it even if that fails."""

    scratch: BinaryIO  # Snapshots pass through this file, which has no name.
    bridge: Bridge

    def __init__(self) -> None:
        self._backlog = bytearray()
        self.guards: Guards = {}
        self._loop = asyncio.get_running_loop()
        self._resources = AsyncExitStack()
        self._output_ended = asyncio.Event()
        self._replies: dict[str, asyncio.Future[dict[str, Any]]] = {}

    async def start(self, sandbox: Sandbox, session: Session, python: Path, access: Access | None) -> None:
        keep = self._resources.enter_context
        self._sockets = tempfile.TemporaryDirectory(prefix="hostbus-")
        sockets = keep(self._sockets)
        self.scratch = keep(tempfile.TemporaryFile(dir=session.folder / "kernel", buffering=0))  # noqa: SIM115
        with ExitStack() as theirs:
            ports = {name: theirs.enter_context(_listener(sockets)).fileno() for name in _CHANNELS}
            link, their_link = socket.socketpair()
            fds = ports | {"link": theirs.enter_context(their_link).fileno(), "scratch": self.scratch.fileno()}
            self.bridge = Bridge(*await asyncio.open_connection(sock=keep(link), limit=MAX_MESSAGE_BYTES))
            self._resources.callback(self.bridge.close)
            self._output, their_output = os.pipe()
            theirs.callback(os.close, their_output)
            self._resources.callback(os.close, self._output)
            argv = [str(python), "-u", str(_INSIDE / "start.py"), json.dumps(fds)]
            readable = [_INSIDE, *installations(python)]
            launch = theirs.enter_context(await sandbox.launch(session, argv, access=access, readable=readable))
            temporary = Path("/tmp") if launch.wrapped else session.folder / "tmp"
            self.guards = launch.guards
            if self.guards:
                await self._post_warden()
            self._process = await asyncio.create_subprocess_exec(
                *launch.argv,
                cwd=launch.cwd,
                env=_environment(temporary) | launch.env,
                pass_fds=[*launch.fds, *fds.values()],
                stdin=asyncio.subprocess.DEVNULL,
                stdout=their_output,
                stderr=their_output,
                start_new_session=True,
            )
        os.set_blocking(self._output, False)
        self._resources.callback(self._loop.remove_reader, self._output)
        self._connect(sockets, ports)
        self._ended = asyncio.create_task(self._process.wait())
        self._ended.add_done_callback(self._fail_requests)
        tasks = [asyncio.create_task(self.bridge.serve(self._kill)), asyncio.create_task(self._receive())]
        self._resources.push_async_callback(self._end, tasks)
        self.take_output()

    async def _post_warden(self) -> None:
        theirs, ours = os.pipe()
        self._resources.callback(os.close, ours)
        # With our own copy of their end still open, this write cannot fail.
        self._resources.callback(os.close, theirs)
        self._resources.callback(os.write, ours, b".")
        command, environment = script_outside(_WARDEN)
        warden = await asyncio.create_subprocess_exec(
            *(*command, json.dumps(self.guards), str(self._output)),
            cwd="/",
            env=environment,
            pass_fds=[self._output],
            stdin=theirs,
            stdout=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.DEVNULL,
            start_new_session=True,
        )
        await warden.wait()

    def _connect(self, folder: str, ports: dict[str, int]) -> None:
        context = zmq.asyncio.Context()
        self._resources.callback(context.destroy, linger=0)
        context.setsockopt(zmq.MAXMSGSIZE, MAX_MESSAGE_BYTES)
        context.setsockopt(zmq.RCVHWM, 4)
        self._client = AsyncKernelClient(context=context, transport="ipc", ip=f"{folder}/k", **ports)
        self._client.session.key = b""  # Only this user can reach the folder.
        self._client.start_channels(iopub=False, stdin=False, hb=False)

    async def _end(self, tasks: Iterable[asyncio.Task[None]]) -> None:
        self._kill()
        for task in tasks:
            task.cancel()
        await asyncio.wait([self._ended, *tasks])
        self.take_output()
        with suppress(TimeoutError):  # The pipe closes with the last process in the sandbox.
            await asyncio.wait_for(self._output_ended.wait(), _TEARDOWN_SECONDS)

    async def close(self) -> None:
        await self._resources.aclose()

    @property
    def exit_code(self) -> int | None:
        code = self._process.returncode
        return 128 - code if code and code < 0 else code

    def _kill(self) -> None:
        if not self._output_ended.is_set() or self.exit_code is None:  # Else its number may be another's by now.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def take_output(self) -> None:
        """Pass on all that has been printed so far, and go on reading."""
        if (cell := self.bridge.cell) and self._backlog:
            cell.add_output(bytes(self._backlog))
            self._backlog.clear()
        self._loop.add_reader(self._output, self._read)
        for _ in range(_BACKLOG_BYTES // _READ_BYTES):  # More than a pipe holds.
            if not self._read():
                break

    def forget_output(self) -> None:
        self.take_output()
        self._backlog.clear()

    def last_words(self) -> str:
        """The last line that it printed outside a cell."""
        return " ".join(self._backlog.decode(errors="replace").strip().splitlines()[-1:])[-300:]

    def _read(self) -> bool:
        try:
            data = os.read(self._output, _READ_BYTES)
        except BlockingIOError:
            return False
        if not data:
            self._output_ended.set()
        elif cell := self.bridge.cell:
            cell.add_output(data)
        else:
            self._backlog += data
        if not data or len(self._backlog) >= _BACKLOG_BYTES:
            self._loop.remove_reader(self._output)
            return False
        return True

    def unlink_sockets(self) -> None:
        """Once it has answered. Then nobody else can connect, and a crash leaves no folder behind."""
        self._sockets.cleanup()

    def execute(self, code: str) -> asyncio.Future[dict[str, Any]]:
        return self._reply_to(self._client.execute(code, allow_stdin=False, stop_on_error=False))

    async def stop_cell(self, reply: asyncio.Future[dict[str, Any]]) -> bool:
        """Interrupt the cell if it is still running, and return whether it has stopped."""
        for _ in range(_INTERRUPTS):  # The first may arrive before the cell has begun.
            if not reply.done():
                self._send(self._client.control_channel, "interrupt", {})
                await asyncio.wait([reply], timeout=_SECONDS_TO_STOP)
        return reply.done()

    async def request(self, kind: str, **content: object) -> dict[str, Any]:
        reply = self._reply_to(self._send(self._client.shell_channel, kind, content))
        try:
            return await asyncio.wait_for(reply, _ANSWER_SECONDS)
        except TimeoutError:
            raise KernelLost from None

    def _send(self, channel: Any, kind: str, content: dict[str, object]) -> str:
        message = self._client.session.msg(f"{kind}_request", content)
        channel.send(message)
        return str(message["header"]["msg_id"])

    def _reply_to(self, message_id: str) -> asyncio.Future[dict[str, Any]]:
        reply = self._replies[message_id] = self._loop.create_future()
        if self._ended.done():
            self._fail_requests()
        return reply

    def _fail_requests(self, _: object = None) -> None:
        while self._replies:
            if not (reply := self._replies.popitem()[1]).done():
                reply.set_exception(KernelLost())
                reply.exception()  # Whoever asked may have left.

    async def _receive(self) -> None:
        try:
            while True:
                message = await self._client.get_shell_msg()
                content, reply = dict(message["content"]), self._replies.pop(message["parent_header"]["msg_id"])
                if not reply.done():
                    reply.set_result(content)
        except Exception:  # A cell can send anything. Whoever waits hears of it as the process ends.
            self._kill()


def _listener(folder: str) -> socket.socket:
    """Named as Jupyter names the socket of a port, with its own descriptor for the port."""
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(f"{folder}/k-{listener.fileno()}")
        listener.listen()
    except OSError:
        listener.close()
        raise
    return listener


def _environment(temporary: Path) -> dict[str, str]:
    """The user's own IPython profile could run anything, and the home folder is not writable."""
    return {"IPYTHONDIR": f"{temporary}/.ipython", "MPLCONFIGDIR": f"{temporary}/.cache/matplotlib"}
