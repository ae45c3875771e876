"""A worker: hosts on its roots, and the Temporal activity that brings them questions."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import filelock
from temporalio import activity
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.envconfig import ClientConnectConfig
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import Worker

from hostbus import ConfigError, Host, HostbusError, describe, new_id, open_host
from hostbus.strict_json import dumps, loads
from hostbus_bus import Bus

from . import messages, records
from .connection import Unreachable, configuration, connect
from .desk import Desk
from .plugin import OnWorker

logger = logging.getLogger("hostbus.remote")
_QUESTIONS_AT_ONCE = 100_000  # Most only wait. The bus limits the work, and a cancel must always get through.
_KEEP_PARTS_SECONDS = 60
_STOP_SECONDS = 3


async def serve(node: str, roots: Sequence[Path], preset: str, tell: Callable[[str], object]) -> None:
    """Serve until cancelled. That is a shutdown: work that can be recovered goes on."""
    config = configuration()
    async with _opened(node, roots, preset) as (name, desk):
        client = await _reach(config, tell)
        await _check_namespace(client)
        answers = _Answers(desk)
        workers = [
            Worker(
                client,
                task_queue=queue,
                activities=[answers.answer],
                identity=name,
                max_concurrent_activities=_QUESTIONS_AT_ONCE,
                max_heartbeat_throttle_interval=timedelta(seconds=messages.HEARTBEAT_SECONDS),
            )
            for queue in (messages.queue_of(name), messages.ROSTER_QUEUE)
        ]
        running = [asyncio.create_task(worker.run()) for worker in workers]
        tell(f"The worker {name} serves {', '.join((await desk.status())['handlers'])}.")
        try:
            done, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            raise HostbusError("TEMPORAL_UNAVAILABLE", f"Temporal stopped this worker: {done.pop().exception()}")
        finally:
            with suppress(TimeoutError):  # Without a server to take leave of, it would wait for ever.
                async with asyncio.timeout(_STOP_SECONDS):
                    await asyncio.gather(*(worker.shutdown() for worker in workers))
                    await asyncio.gather(*running, return_exceptions=True)


@asynccontextmanager
async def _opened(node: str, roots: Sequence[Path], preset: str) -> AsyncIterator[tuple[str, Desk]]:
    async with AsyncExitStack() as stack:
        hosts: dict[Path, Host] = {}
        for root in dict.fromkeys(root.resolve() for root in roots):
            host = hosts[root] = await stack.enter_async_context(
                open_host(preset, workspace=root, plugins=[OnWorker()])
            )
            _check(host)
        name = await host.store.write(partial(records.identity, node=node))
        if host.store.path:
            try:
                stack.enter_context(filelock.FileLock(host.home / f"worker-{node}.lock", timeout=0))
            except filelock.Timeout:
                message = f"A worker of {node} already uses {host.home}. Give each one a HOSTBUS_HOME of its own."
                raise ConfigError(message) from None
        desk = Desk(name, hosts)
        stack.push_async_callback(desk.close)
        yield name, desk


def _check(host: Host) -> None:
    if not any(map(host.tools.get, Bus.of(host).handlers)):
        raise ConfigError(f"The preset {host.preset.name} has no handler to serve.")
    if not host.tools.get("job_wait"):
        raise ConfigError(f"A worker needs the tool job_wait. Allow it in the preset {host.preset.name}.")


async def _reach(config: ClientConnectConfig, tell: Callable[[str], object]) -> Client:
    told = ""
    while True:
        try:
            return await connect(config, logs=True)
        except Unreachable as error:
            if told != (told := str(error)):
                tell(f"Waiting for Temporal at {config['target_host']}: {error}")
        await asyncio.sleep(1)


async def _check_namespace(client: Client) -> None:
    request = DescribeNamespaceRequest(namespace=client.namespace)
    try:
        await client.workflow_service.describe_namespace(request, timeout=timedelta(seconds=10))
    except RPCError as error:
        if error.status == RPCStatusCode.NOT_FOUND:  # The SDK's worker deals with every other fault.
            raise ConfigError(f"{error.message} Check TEMPORAL_NAMESPACE.") from error


class _Answers:
    def __init__(self, desk: Desk) -> None:
        self._topics: dict[str, Callable[..., Awaitable[Any]]] = {
            each.__name__: each for each in (desk.status, desk.run, desk.output, desk.manifest, desk.chunk)
        }
        self._large: dict[str, tuple[bytes, asyncio.TimerHandle]] = {}

    @activity.defn(name=messages.ACTIVITY)
    async def answer(self, message: bytes) -> bytes:
        beating = asyncio.create_task(_beat())
        try:
            topic, question = loads(message.decode())
            if topic == "part":
                return self._part(**question)
            answer = await self._topics[topic](**question)
            return self._pack(answer if isinstance(answer, bytes) else dumps(answer).encode())
        except HostbusError as error:
            return messages.REFUSED + dumps([error.code, error.message]).encode()
        except Exception as error:
            logger.exception("A question could not be answered")
            return messages.REFUSED + dumps(["WORKER_FAILED", f"The worker failed: {describe(error)}."]).encode()
        finally:
            beating.cancel()

    def _pack(self, body: bytes) -> bytes:
        if len(body) <= messages.CHUNK_BYTES:
            return messages.WHOLE + body
        self._keep(name := new_id(), body)
        return messages.IN_PARTS + dumps({"name": name, "bytes": len(body)}).encode()

    def _keep(self, name: str, body: bytes) -> None:
        self._large[name] = body, asyncio.get_running_loop().call_later(_KEEP_PARTS_SECONDS, self._large.pop, name)

    def _part(self, name: str, offset: int) -> bytes:
        if name not in self._large:
            return messages.ASK_AGAIN
        body, expiry = self._large.pop(name)
        expiry.cancel()
        if (end := offset + messages.CHUNK_BYTES) < len(body):
            self._keep(name, body)
        return messages.WHOLE + body[offset:end]


async def _beat() -> None:
    while True:
        await asyncio.sleep(messages.HEARTBEAT_SECONDS)
        activity.heartbeat()
