"""Running plain functions off the event loop.

These are daemon threads, unlike those of `asyncio.to_thread`, so a function that never returns can neither use up a
pool nor keep the process from ending.
"""

import asyncio
import contextvars
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

_IDLE_SECONDS = 10
_QUICK_SECONDS = 0.0003

_work: SimpleQueue[tuple[Future[Any], contextvars.Context, Callable[[], Any]]] = SimpleQueue()
_idle: list[None] = []  # One token for each thread that will take work. Lists pop and append atomically.


def _forget_threads() -> None:
    global _work
    _work = SimpleQueue()
    _idle.clear()


if hasattr(os, "register_at_fork"):  # A forked child has none of its parent's threads.
    os.register_at_fork(after_in_child=_forget_threads)


async def in_thread[T](function: Callable[[], T]) -> T:
    """Return `function()`. If the caller is cancelled, the function still runs to its end."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    _work.put((future, contextvars.copy_context(), function))
    try:
        _idle.pop()
    except IndexError:
        threading.Thread(target=_serve, name="hostbus", daemon=True).start()
    with suppress(TimeoutError):  # Most functions are quick, and a short block is cheaper than a trip round the loop.
        future.exception(_QUICK_SECONDS)
    return future.result() if future.done() else await asyncio.wrap_future(future)


async def awaited_in_thread(function: Callable[[], Any]) -> Any:
    """Like `in_thread`, for a plugin's plain function, which may only be a wrapper that returns a coroutine."""
    value = await in_thread(function)
    return await value if isinstance(value, Awaitable) else value


def _serve() -> None:
    while True:
        try:
            _run(*_work.get(timeout=_IDLE_SECONDS))
        except Empty:
            with suppress(IndexError):  # No token: work for this thread is on its way.
                return _idle.pop()


def _run(future: Future[Any], context: contextvars.Context, function: Callable[[], Any]) -> None:
    try:
        value = context.run(function)
    except BaseException as error:
        _idle.append(None)
        future.set_exception(error)
    else:
        _idle.append(None)
        future.set_result(value)
