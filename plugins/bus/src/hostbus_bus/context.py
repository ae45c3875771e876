"""A handler's view of the host."""

import asyncio
import concurrent.futures
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from hostbus import ID_RULE, Call, Result, ToolError, is_id
from hostbus.strict_json import encode_result, loads

from .records import Record

MAX_CHECKPOINT_BYTES = 65_536


class Running(Protocol):
    """What a context needs of its request's run."""

    record: Record
    work: Call

    def require_live(self) -> None: ...
    def require_open_host(self) -> None: ...
    def report_progress(self, percent: float, text: str) -> None: ...
    async def save_checkpoint(self, text: str) -> None: ...
    async def to_background(self) -> None: ...


class _View:
    def __init__(self, run: Running) -> None:
        self._run = run

    @property
    def request_id(self) -> str:
        """Unique within the session, and the same after a crash."""
        return self._run.record.id

    @property
    def unique_id(self) -> str:
        """Like `request_id`, but unique everywhere: the idempotency key to give another service."""
        return self._run.record.call_id

    @property
    def origin(self) -> Call:
        """The call that this work answers, with its session. After a crash it may be a later call of the key."""
        return self._run.work

    @property
    def workspace(self) -> Path:
        return self._run.work.session.workspace

    @property
    def cancel_requested(self) -> bool:
        """Whether the work should end. If a handler is interrupted without it, the host is only shutting down."""
        return self._run.record.cancel_requested

    @property
    def last_checkpoint(self) -> Any:
        """What was last saved with `checkpoint`, by this process or a dead one. `None` if nothing was."""
        return loads(self._run.record.checkpoint or "null")


class Context(_View):
    def __init__(self, run: Running) -> None:
        super().__init__(run)
        self._nested_calls = 0

    def progress(self, percent: float, text: str = "") -> None:
        """Report progress from 0 to 100, to the job and never to the model. A lower value than before is dropped."""
        self._run.report_progress(percent, text)

    async def checkpoint(self, value: object) -> None:
        """Save up to 64 KiB of JSON for `recover`. It is on disk when this returns."""
        try:
            text = encode_result(value, MAX_CHECKPOINT_BYTES)
        except ToolError:
            raise ValueError(f"a checkpoint is JSON of at most {MAX_CHECKPOINT_BYTES} bytes") from None
        await self._run.save_checkpoint(text)

    def call(
        self, tool: str, arguments: object = frozendict(), *, key: str | None = None
    ) -> Coroutine[Any, Any, Result]:
        """Call a tool or a handler as a step of this request. After a crash a finished step gives its stored result.

        A step is known by *key* or else by its ordinal, so give keys to steps whose order can vary.
        """
        if key is None:  # Counted here and not in the coroutine, so that the order is that of the source.
            self._nested_calls += 1
            key = f"#{self._nested_calls}"
        elif not is_id(key):
            raise ValueError(f"a key is {ID_RULE}")
        return self._step(tool, arguments, f"{self.request_id}/{key}")

    async def _step(self, tool: str, arguments: object, key: str) -> Result:
        self._run.require_live()
        was_cancelled = self.cancel_requested
        result = await self._run.work.call(tool, arguments, key=key)
        if not result.ok:  # A step that a cancel or a shutdown stopped must not look like one that failed.
            if self.cancel_requested and not was_cancelled:
                raise asyncio.CancelledError
            self._run.require_open_host()
        return result

    async def to_background(self) -> None:
        """Answer the caller now with a `job_id`, and go on working. The model is told when the job ends."""
        await self._run.to_background()


class BlockingContext(_View):
    """What a plain `def` handler gets: the same methods, without `await`."""

    def __init__(self, context: Context) -> None:
        super().__init__(context._run)
        self._context = context
        self._loop = asyncio.get_running_loop()

    def progress(self, percent: float, text: str = "") -> None:
        with suppress(RuntimeError):  # The thread has outlived the loop.
            self._loop.call_soon_threadsafe(self._context.progress, percent, text)

    def checkpoint(self, value: object) -> None:
        self._block(lambda: self._context.checkpoint(value))

    def call(self, tool: str, arguments: object = frozendict(), *, key: str | None = None) -> Result:
        return self._block(lambda: self._context.call(tool, arguments, key=key))

    def to_background(self) -> None:
        self._block(self._context.to_background)

    def _block[T](self, start: Callable[[], Awaitable[T]]) -> T:
        async def on_loop() -> T:
            return await start()

        self._run.require_live()
        try:
            return asyncio.run_coroutine_threadsafe(on_loop(), self._loop).result()
        except concurrent.futures.CancelledError:
            raise asyncio.CancelledError from None
