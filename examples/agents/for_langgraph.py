"""A hostbus handler as a LangGraph tool: `ToolNode([as_tool(session, "deploy")])`."""

from typing import Any

from langchain_core.tools import StructuredTool
from langgraph.prebuilt import ToolRuntime

import hostbus
from steps import call_once, find_tool, model_name


def as_tool(session: hostbus.Session, name: str) -> StructuredTool:
    async def run(hostbus_runtime: ToolRuntime, **arguments: Any) -> str:
        # Some gateways reuse call ids. A task's id comes from its checkpoint, so a retry or a resume has the same one.
        step = (hostbus_runtime.execution_info.task_id, hostbus_runtime.tool_call_id)
        return await call_once(session, name, arguments, *step)

    tool = find_tool(session, name)
    schema = dict(tool.parameters.schema)
    return StructuredTool(name=model_name(name), description=tool.description, args_schema=schema, coroutine=run)
