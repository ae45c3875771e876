"""The MCP server: its tools, and the answer to a call."""

from typing import Any

import mcp_types as types
from importlib_metadata import version
from mcp.server import Server

from hostbus import Tool
from hostbus.strict_json import dumps, loads

from .exchange import Context, Exchange
from .gateway import Gateway
from .results import present_with_images
from .tasks import Tasks

_INSTRUCTIONS = """\
These tools are for work that is slow or must not run twice. A call waits for its result, so never poll. Work goes on \
if a call is interrupted or the client restarts, and an identical call joins it until its result has been delivered."""
_ABOUT_JOBS = """\
Over MCP, a call that would outlast the client's time limit returns a job_id while the work goes on, and no notice \
comes when a job ends: {} to get its result."""


def build_server(gateway: Gateway, wait: float | None) -> Server[Any]:
    """With no *wait*, each client gets the one that suits it."""
    tools = gateway.tools
    tasks = Tasks(gateway) if gateway.bus and tools.get("job_wait") and tools.get("job_kill") else None
    about_jobs = _ABOUT_JOBS.format("call job_wait" if tools.get("job_wait") else "repeat the call")

    def describe(tool: Tool) -> types.Tool:
        is_handler = gateway.is_handler(tool.name)
        return types.Tool(
            name=tool.name,
            description=f"{tool.description}\n\n{about_jobs}".lstrip() if is_handler else tool.description,
            input_schema=loads(dumps(tool.parameters.schema)),
            annotations=types.ToolAnnotations(read_only_hint=tool.read_only, destructive_hint=not tool.read_only),
            execution=types.ToolExecution(task_support="optional") if tasks and is_handler else None,
        )

    async def list_tools(ctx: Context, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[describe(tool) for tool in tools])

    async def call_tool(ctx: Context, params: types.CallToolRequestParams) -> Any:
        as_task = tasks is not None and tasks.is_declared(ctx) and tasks.suits(params)
        with Exchange(ctx, wait, params.input_responses) as exchange:
            outcome = await gateway.call(params.name, params.arguments or {}, exchange, wait=0 if as_task else None)
        if exchange.questions and outcome.result.error:
            return types.InputRequiredResult(input_requests=exchange.questions)
        if tasks and as_task and outcome.unfinished:
            return await tasks.created(outcome)
        return await present_with_images(params.name, outcome, gateway)

    server: Server[Any] = Server(
        "hostbus",
        version=version("hostbus"),
        instructions=_INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
    server.middleware.clear()  # The SDK's tracing. The host's own events cover every call.
    if tasks:
        tasks.add_to(server, wait)
    return server
