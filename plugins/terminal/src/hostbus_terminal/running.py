"""Running a coroutine as a command, with the agreed signals and exit codes."""

import asyncio
import functools
import gc
import os
import signal
import sys
from collections.abc import Callable, Coroutine
from typing import Any

import click

from hostbus import ConfigError, HostbusError, StoreError
lazy from hostbus import Failure

from .printing import print_json, say

type Body = Callable[..., Coroutine[Any, Any, int | None]]


def exit_code(error: Failure | HostbusError | None) -> int:
    return {"CONFIGURATION": 2, "APPROVAL_REQUIRED": 3}.get(error.code, 1) if error else 0


def command(parent: click.Group | None = None, **options: Any) -> Callable[[Body], click.Command]:
    """Make a click command, under *parent* if given, of an `async def` that may return an exit code."""
    return lambda body: (parent.command if parent else click.command)(**options)(_blocking(body))


def group(body: Body) -> click.Group:
    """Like `command`, for one that has subcommands. *body* runs when none is named."""
    run = _blocking(body)

    @functools.wraps(run)
    def default(**arguments: Any) -> None:
        context = click.get_current_context()
        if context.invoked_subcommand is None:
            run(**arguments)
        else:  # An option means the same before the subcommand as after it.
            context.default_map = {context.invoked_subcommand: {name: each for name, each in arguments.items() if each}}

    return click.group(invoke_without_command=True)(default)


class Signals:
    """Ctrl-C cancels the command. SIGTERM and SIGHUP call `on_shutdown`, since leaving is not cancelling."""

    def __init__(self) -> None:
        self.received: int | None = None
        self.unheard = False  # A Ctrl-C has not reached the event loop, which something may be blocking.
        self.on_interrupt: Callable[[], object] | None = None
        self.on_shutdown: Callable[[], object] | None = None

    def receive(self, number: int, task: asyncio.Task[Any]) -> None:
        self.unheard = False
        if number == signal.SIGINT and self.on_interrupt:
            self.on_interrupt()
            return
        self.received = number
        (self.on_shutdown if number != signal.SIGINT and self.on_shutdown else task.cancel)()


def signals() -> Signals:
    """Those of the running command."""
    return click.get_current_context().ensure_object(Signals)


def _blocking(body: Body) -> Callable[..., None]:
    @functools.wraps(body)
    def run(**arguments: Any) -> None:
        gc.freeze()
        gc.enable()
        heard = signals()
        # Not asyncio.run, which at exit would wait for ever on a handler that ignores cancellation.
        loop = asyncio.new_event_loop()
        task = loop.create_task(_reporting(body(**arguments), arguments.get("as_json", False)))

        terminals = [stream for stream in (1, 2) if os.isatty(stream)]

        def on_signal(number: int, _: object) -> None:
            for stream in terminals:
                if not os.isatty(stream):  # It has been closed, and a write would fail the shutdown.
                    os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
            if number == signal.SIGINT:
                if heard.received == number or heard.unheard:  # A second Ctrl-C. To the store this is only a crash.
                    os._exit(128 + number)
                heard.unheard = True
            loop.call_soon_threadsafe(heard.receive, number, task)

        for name in ("SIGINT", "SIGTERM", "SIGHUP"):
            if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
                signal.signal(getattr(signal, name), on_signal)
        try:
            code = loop.run_until_complete(task)
        except asyncio.CancelledError:
            code = None
        loop.set_exception_handler(lambda *_: None)
        loop.run_until_complete(asyncio.wait([loop.create_task(loop.shutdown_asyncgens())], timeout=1))
        gc.freeze()
        sys.exit(128 + heard.received if heard.received and code != 0 else code or 0)

    return run


async def _reporting(body: Coroutine[Any, Any, int | None], as_json: bool) -> int:
    try:
        return await body or 0
    except asyncio.CancelledError:
        _report("CANCELLED", "Interrupted.", as_json)
        raise
    except HostbusError as error:
        _report(error.code, error.message, as_json, plain=isinstance(error, ConfigError | StoreError))
        return exit_code(error)


def _report(code: str, message: str, as_json: bool, *, plain: bool = True) -> None:
    if as_json:
        print_json({"ok": False, "error": {"code": code, "message": message}})
    if not as_json or code == "CONFIGURATION":
        say(message if plain else f"{code}: {message}", err=True)
