"""Jobs as MCP tasks, in both shapes: the core one of 2025-11-25, and the extension of 2026-07-28.

A task's id is its job's, so it holds in any connection and any server of the workspace.
"""

import math
from functools import partial
from typing import Any

import mcp_types as types
from mcp.server import CallNext, HandlerResult, Server
from mcp.shared.exceptions import MCPError

from hostbus import Failure, Result, iso_time
from hostbus_bus import Record

from .exchange import Context, Exchange, is_modern
from .gateway import Gateway, Outcome
from .results import is_shown_whole, present_with_images

EXTENSION = "io.modelcontextprotocol/tasks"
_CORE_REVISION = "2025-11-25"
_CORE_CAPABILITY: dict[str, Any] = {"cancel": {}, "requests": {"tools": {"call": {}}}}
_POLL_MILLISECONDS = 500
_CANCEL_SECONDS = 10


class _Named(types.RequestParams):
    task_id: str


class Tasks:
    def __init__(self, gateway: Gateway) -> None:
        assert gateway.bus
        self._gateway, self._bus = gateway, gateway.bus

    def add_to(self, server: Server[Any], wait: float | None) -> None:
        server.extensions[EXTENSION] = {}
        server.middleware.append(partial(self._serve_core_shape, wait))
        for method in (self._get, self._result, self._cancel, self._update):
            server.add_request_handler(f"tasks/{method.__name__.lstrip('_')}", _Named, method)

    @staticmethod
    def is_declared(ctx: Context) -> bool:
        abilities = ctx.session.client_capabilities
        return is_modern(ctx) and abilities is not None and EXTENSION in (abilities.extensions or {})

    def suits(self, params: types.CallToolRequestParams) -> bool:
        """A task would make the model wait for work that it has asked to leave in the background."""
        return self._gateway.is_handler(params.name) and (params.arguments or {}).get("background") is not True

    async def created(self, outcome: Outcome) -> dict[str, Any]:
        # Even if it has just ended: only tasks/get carries the result.
        return await self._describe_new(outcome, modern=True) | {"resultType": "task", "status": "working"}

    async def _describe_new(self, outcome: Outcome, *, modern: bool) -> dict[str, Any]:
        task = _describe(await self._find(outcome.key or ""), modern=modern)
        return task | {"statusMessage": "This call joined an identical, earlier one."} if outcome.joined else task

    async def _serve_core_shape(self, wait: float | None, ctx: Context, call_next: CallNext) -> HandlerResult:
        """As middleware, since the SDK lets no handler give these answers."""
        if ctx.method == "initialize":
            greeting: Any = await call_next(ctx)
            if greeting["protocolVersion"] == _CORE_REVISION:
                greeting["capabilities"]["tasks"] = _CORE_CAPABILITY
            return dict(greeting)
        wants_task = ctx.method == "tools/call" and (ctx.params or {}).get("task") is not None
        if not (wants_task and ctx.protocol_version == _CORE_REVISION and ctx.session.client_params):
            return await call_next(ctx)
        params = types.CallToolRequestParams.model_validate(ctx.params, by_name=False)
        if not self._gateway.is_handler(params.name):
            raise MCPError(types.METHOD_NOT_FOUND, f"{params.name[:128]!r} cannot run as a task. Call it without one.")
        with Exchange(ctx, wait) as exchange:
            outcome = await self._gateway.call(params.name, params.arguments or {}, exchange, wait=0)
        if outcome.key is None:
            _require_success(outcome.result)
        return {"task": await self._describe_new(outcome, modern=False)}

    async def _get(self, ctx: Context, params: _Named) -> dict[str, Any]:
        record = await self._find(params.task_id)
        if self._bus.is_orphan(record):
            await self._use(ctx, "job_wait", record.id, wait=0)
            record = await self._find(record.id)
        task = _describe(record, modern=is_modern(ctx))
        if is_modern(ctx) and record.ended:
            result = await self._outcome(ctx, record.id)  # Also when cancelled: the client now knows how it ended.
            return task | {"result": result} if task["status"] == "completed" else task
        return task

    async def _result(self, ctx: Context, params: _Named) -> dict[str, Any]:
        related = {"io.modelcontextprotocol/related-task": {"taskId": params.task_id}}
        return await self._outcome(ctx, params.task_id) | {"_meta": related}

    async def _cancel(self, ctx: Context, params: _Named) -> dict[str, Any]:
        if (await self._find(params.task_id)).ended and not is_modern(ctx):
            raise MCPError(types.INVALID_PARAMS, "The task has already ended.")
        await self._use(ctx, "job_kill", params.task_id, wait=0)
        if is_modern(ctx):
            return {}
        await self._use(ctx, "job_wait", params.task_id, wait=_CANCEL_SECONDS)
        return _describe(await self._find(params.task_id), modern=False)

    async def _update(self, ctx: Context, params: _Named) -> dict[str, Any]:
        """No task of ours asks for input: approval comes before there is a task."""
        await self._find(params.task_id)
        return {}

    async def _find(self, task_id: str) -> Record:
        if record := await self._bus.find(self._gateway.session, task_id):
            return record
        raise MCPError(types.INVALID_PARAMS, f"This workspace has no task {task_id[:128]!r}.")

    async def _use(self, ctx: Context, tool: str, job_id: str, wait: float) -> Result:
        with Exchange(ctx, math.inf) as exchange:
            outcome = await self._gateway.call(tool, {"job_id": job_id}, exchange, wait=wait)
        return _require_success(outcome.result)

    async def _outcome(self, ctx: Context, job_id: str) -> dict[str, Any]:
        """What the call would have returned, had it waited."""
        result = await self._use(ctx, "job_wait", job_id, wait=math.inf)
        tool = "job_wait"
        match result.value:
            case {"result": value} if is_shown_whole(value):  # Else its offsets must be those of job_wait's.
                tool, result = (await self._find(job_id)).handler, Result(value)
            case {"state": state} as report if "result" not in report:
                result = Result(None, Failure(report.get("error", state.upper()), report.get("message", state)))
        return await present_with_images(tool, Outcome(result), self._gateway)


def _require_success(result: Result) -> Result:
    if result.error:
        raise MCPError(types.INVALID_PARAMS, f"{result.error.code}: {result.error.message}")
    return result


def _describe(record: Record, *, modern: bool) -> dict[str, Any]:
    if not record.ended:
        status = "working"
    elif record.state == "cancelled":
        status = "cancelled"
    else:  # In the extension a tool's error is a result like any other.
        status = "completed" if modern or record.state == "succeeded" else "failed"
    unit = "Ms" if modern else ""
    return {
        "taskId": record.id,
        "status": status,
        "createdAt": iso_time(record.created),
        "lastUpdatedAt": iso_time(record.finished or record.started or record.created),
        f"ttl{unit}": None,
        f"pollInterval{unit}": _POLL_MILLISECONDS,
    }
