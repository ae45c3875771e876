"""A hostbus handler as a tool of the OpenAI Agents SDK: `Agent(name, tools=[as_tool(session, "deploy", run_id)])`."""

from typing import Any

from agents import FunctionTool
from agents.tool_context import ToolContext

import hostbus
from steps import call_once, find_tool, model_name


def as_tool(session: hostbus.Session, name: str, run_id: str) -> FunctionTool:
    """The SDK has no name for a run. Give each `Runner.run` a new *run_id*, and the same one when you replay it."""

    async def run(ctx: ToolContext[Any], arguments: str) -> str:
        # Some gateways reuse call ids. Within one run the SDK itself takes a reused id for the same call.
        return await call_once(session, name, hostbus.JsonText(arguments or "{}"), run_id, ctx.tool_call_id)

    tool = find_tool(session, name)
    return FunctionTool(model_name(name), tool.description, dict(tool.parameters.schema), run, strict_json_schema=False)
