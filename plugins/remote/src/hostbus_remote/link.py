"""A caller's way to its workers: finding them, and asking them questions."""

import asyncio
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio.api.enums.v1 import DescribeTaskQueueMode, TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest, DescribeTaskQueueResponse
from temporalio.client import ActivityFailureError, Client
from temporalio.common import RetryPolicy
from temporalio.exceptions import TimeoutError as ActivityTimeout
from temporalio.exceptions import TimeoutType
from temporalio.service import RPCError

from hostbus import ToolError
from hostbus.strict_json import dumps, loads

from . import messages
from .connection import Unreachable, configuration, connect
from .messages import Status

_QUEUE_SECONDS = 10  # For a worker to take a question, from a server that may be busy.
_ROLL_CALL_SECONDS = 5
_QUIET_SECONDS = 4  # Between its heartbeats.
_TRANSFER_SECONDS = 64  # In place of that, for a large payload: no heartbeat is sent while it is on its way.
_PAUSE_SECONDS = 0.5


class Silent(Exception):
    """Temporal answers, but the worker does not. If *unheard*, it is certain that the question never reached it."""

    def __init__(self, *, unheard: bool = False) -> None:
        self.unheard = unheard


class Link:
    def __init__(self) -> None:
        self._config = configuration()
        self._client: Client | None = None

    def explain(self, error: Unreachable | TimeoutError) -> str:
        cause = f" ({error})" if str(error) else ""
        advice = "Check the server, any tunnel and TEMPORAL_ADDRESS."
        return f"Temporal at {self._config['target_host']} cannot be used{cause}. {advice}"

    async def _connected(self) -> Client:
        self._client = self._client or await connect(self._config)
        return self._client

    async def workers(self) -> list[str]:
        """Those that Temporal has seen in the last few minutes."""
        client = await self._connected()
        kind, queue = TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY, TaskQueue(name=messages.ROSTER_QUEUE)

        async def describe(**options: Any) -> DescribeTaskQueueResponse:
            request = DescribeTaskQueueRequest(namespace=client.namespace, task_queue=queue, **options)
            return await client.workflow_service.describe_task_queue(request, timeout=timedelta(seconds=10))

        try:
            pollers = list((await describe(task_queue_type=kind)).pollers)
        except RPCError as error:
            raise Unreachable(str(error)) from error
        with suppress(RPCError):  # That was one partition of the queue. This mode has all, but Temporal deprecates it.
            mode = DescribeTaskQueueMode.DESCRIBE_TASK_QUEUE_MODE_ENHANCED
            found = await describe(api_mode=mode, task_queue_types=[kind], report_pollers=True)
            pollers += [each for version in found.versions_info.values() for each in version.types_info[kind].pollers]
        return sorted({poller.identity for poller in pollers})

    async def statuses(self, workers: list[str], *, limit: float | None, stragglers: float) -> list[Status]:
        """Of the *workers* that answer within *limit*. Once one has, the others get *stragglers* more seconds."""
        found: list[Status] = []
        refusals: list[Unreachable] = []
        deadline = asyncio.timeout(limit)

        async def hear(worker: str) -> None:
            try:
                found.append(loads((await self.ask(worker, "status", {})).decode()))
            except Unreachable as error:
                refusals.append(error)
            except Silent, ToolError:
                pass
            else:
                if len(found) == 1 and not deadline.expired():
                    deadline.reschedule(asyncio.get_running_loop().time() + stragglers)

        with suppress(TimeoutError):
            async with deadline:
                await asyncio.gather(*map(hear, workers))
        if refusals and not found:  # As from a server that lists workers, but has no standalone activities.
            raise refusals[0]
        return sorted(found, key=lambda status: status["worker"])

    async def online(self) -> list[Status]:
        try:
            async with asyncio.timeout(4 * _ROLL_CALL_SECONDS):
                return await self.statuses(
                    await self.workers(), limit=_ROLL_CALL_SECONDS, stragglers=_ROLL_CALL_SECONDS / 2
                )
        except (Unreachable, TimeoutError) as error:
            raise ToolError("TEMPORAL_UNAVAILABLE", self.explain(error)) from error

    async def ask(self, worker: str, topic: str, question: Mapping[str, Any], quiet: float = _QUIET_SECONDS) -> bytes:
        """Ask once. It raises `Silent`, `Unreachable`, or the worker's refusal as a `ToolError`.

        A worker that has taken the question may be *quiet* for that many seconds.
        """
        kind, body = await self._exchange(worker, topic, question, quiet)
        if kind == messages.IN_PARTS:
            header, whole = loads(body.decode()), bytearray()
            while len(whole) < header["bytes"]:
                part = {"name": header["name"], "offset": len(whole)}
                whole += (await self._exchange(worker, "part", part, _TRANSFER_SECONDS))[1]
            return bytes(whole)
        return body

    async def insist(
        self, worker: str, topic: str, question: Mapping[str, Any], patience: float, tell: Callable[[str], object]
    ) -> bytes:
        """Ask until there is an answer, or the worker has been `Silent` for *patience* seconds.

        Time without Temporal does not count, since it says nothing about the worker.
        """
        quiet = _TRANSFER_SECONDS if topic == "chunk" else _QUIET_SECONDS
        while True:
            begun = time.monotonic()
            try:
                return await self.ask(worker, topic, question, quiet)
            except Unreachable:
                tell("waiting for Temporal")
            except Silent as silence:
                # The question may have been in good hands for most of that time.
                patience -= min(time.monotonic() - begun, max(quiet, _QUEUE_SECONDS)) + _PAUSE_SECONDS
                if patience <= 0:
                    raise
                if not silence.unheard:  # The link may only be slow.
                    quiet = min(2 * quiet, _TRANSFER_SECONDS)
                tell(f"waiting for the worker {worker}")
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _exchange(
        self, worker: str, topic: str, question: Mapping[str, Any], quiet: float
    ) -> tuple[bytes, bytes]:
        client = await self._connected()
        try:
            reply: bytes = await client.execute_activity(
                messages.ACTIVITY,
                dumps([topic, question]).encode(),
                id=f"hostbus-{topic}-{uuid.uuid4()}",
                task_queue=messages.queue_of(worker),
                schedule_to_start_timeout=timedelta(seconds=_QUEUE_SECONDS),
                heartbeat_timeout=timedelta(seconds=quiet),
                start_to_close_timeout=timedelta(hours=1),
                retry_policy=RetryPolicy(maximum_attempts=1),  # So a question that timed out in its queue is unheard.
            )
        except RPCError as error:
            raise Unreachable(str(error)) from error
        except ActivityFailureError as error:
            cause = error.cause
            unheard = isinstance(cause, ActivityTimeout) and cause.type == TimeoutType.SCHEDULE_TO_START
            raise Silent(unheard=unheard) from error
        except asyncio.CancelledError as error:
            if isinstance(error.__cause__, RPCError):  # The SDK's word for a poll that the server cut off.
                raise Unreachable(str(error.__cause__)) from error
            raise
        kind, body = reply[:1], reply[1:]
        if kind == messages.ASK_AGAIN:
            raise Silent
        if kind == messages.REFUSED:
            raise ToolError(*loads(body.decode()))
        return kind, body
