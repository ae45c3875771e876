"""ipykernel, on sockets that the host has opened, with three more requests: tools, save and load."""

# mypy: allow-untyped-calls, disable-error-code="assignment,misc,override"

from __future__ import annotations

import asyncio
import io
import json
import logging
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any

import zmq
from ipykernel.ipkernel import IPythonKernel
from ipykernel.kernelapp import IPKernelApp
from traitlets import Type
from traitlets.config import Config

from . import snapshots, tools
from .limits import MAX_VALUE_CHARACTERS
from .link import Link
from .shell import Shell

_MAX_ERROR_CHARACTERS = 200


class CellKernel(IPythonKernel):
    shell_class = Type(Shell)
    shell: Any

    def serve(self, request: str, answer: Callable[..., Any]) -> None:
        async def handle(stream: Any, ident: Any, parent: dict[str, Any]) -> None:
            try:
                content = answer(**parent["content"]) or {}
            except BaseException as error:
                content = {"error": snapshots.describe(error)}
            assert self.session
            self.session.send(stream, f"{request}_reply", content, parent, ident=ident)

        self.shell_handlers[f"{request}_request"] = handle

    async def do_execute(self, code: str, silent: bool, *arguments: Any, **options: Any) -> dict[str, Any]:
        """The reply has the value, and is small whatever the cell did."""
        self.shell.value = None
        options = {name: value for name, value in options.items() if not name.startswith("cell_")}
        try:
            reply = await super().do_execute(code, silent, *arguments, **options)
        except (Exception, asyncio.CancelledError, KeyboardInterrupt) as failure:  # Or no reply would be sent.
            reply = {"status": "error", "ename": type(failure).__name__}
        _reopen_closed_streams()
        value, error = self.shell.value, None
        if reply["status"] != "ok":
            detail = reply.get("evalue", "")
            # The traceback has all of it, and a cut could show half of a secret to a policy.
            error = reply["ename"] + (f": {detail}" if 0 < len(detail) <= _MAX_ERROR_CHARACTERS else "")
        is_long = value is not None and len(value) > MAX_VALUE_CHARACTERS
        if is_long:
            print(value)
        texts = {"value": None if is_long else value, "error": error}
        encodable = {name: text and text.encode(errors="backslashreplace").decode() for name, text in texts.items()}
        return {"status": reply["status"], "ename": "", "value_printed": is_long, **encodable}

    @contextmanager
    def _cancel_on_sigint(self, future: asyncio.Future[Any]) -> Iterator[None]:
        """ipykernel's own neither wakes an idle loop, nor stops a cell that has an `await` while it blocks."""

        def interrupt(_: int, frame: FrameType | None) -> None:
            future.get_loop().call_soon_threadsafe(future.cancel)
            if frame and any(each.f_globals is self.shell.user_ns for each, _ in traceback.walk_stack(frame)):
                raise asyncio.CancelledError

        before = signal.signal(signal.SIGINT, interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, before)


class App(IPKernelApp):
    """Each port is the descriptor of a listening socket, so the host never connects to a path that a cell controls."""

    def _try_bind_socket(self, s: zmq.Socket[bytes], port: int) -> int:
        s.set(zmq.USE_FD, port)
        s.bind(f"ipc://{port}")
        return port

    def _skip(self) -> None:
        pass

    init_connection_file = write_connection_file = init_heartbeat = _skip

    def log_connection_info(self) -> None:
        self._ports = {}


def _reopen_closed_streams() -> None:
    """ipykernel flushes them before it replies, and would never reply if that failed."""
    for name, fd in (("stdout", 1), ("stderr", 2)):
        if getattr(getattr(sys, name), "closed", False):
            raw = io.FileIO(fd, "w", closefd=False)
            setattr(sys, name, io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True))


def main() -> None:
    fds: dict[str, int] = json.loads(sys.argv.pop())
    for fd in fds.values():
        os.set_inheritable(fd, False)
    link, scratch = Link(fds.pop("link")), fds.pop("scratch")
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    config = Config(
        IPKernelApp={"kernel_class": CellKernel, "transport": "ipc", "outstream_class": None, **fds},
        InteractiveShell={"colors": "nocolor", "xmode": "Plain"},
        HistoryManager={"enabled": False},
        Kernel={"_execute_sleep": 0.0},
        Session={"key": b""},
    )
    app = App.instance(config=config, log_level=logging.ERROR)
    sys.modules["debugpy"] = None  # Nobody debugs this kernel, and that import is slow and prints warnings.
    app.initialize([])
    del sys.modules["debugpy"]
    shell = app.kernel.shell
    shell.link = link
    shell.push({"tool": tools.tool, "ToolCallError": tools.ToolCallError}, interactive=False)
    variables = snapshots.Variables(shell.user_ns, shell.user_ns_hidden, scratch)
    app.kernel.serve("tools", partial(tools.offer, link))
    app.kernel.serve("save", variables.save)
    app.kernel.serve("load", variables.load)
    try:
        app.start()
    finally:  # A thread that a cell started must not keep a kernel that no longer answers.
        os._exit(1)
