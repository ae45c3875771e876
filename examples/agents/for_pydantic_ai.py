"""A hostbus handler as a pydantic-ai tool: `Agent(model, tools=[as_tool(session, "deploy")])`."""

from typing import Any

from pydantic_ai import ModelResponse, RunContext, Tool

import hostbus
from steps import call_once, find_tool, model_name


def as_tool(session: hostbus.Session, name: str) -> Tool[Any]:
    async def run(ctx: RunContext[Any], /, **arguments: Any) -> str:
        # Some gateways reuse call ids. A reply's time is its own, and is saved with the history.
        reply = next(each for each in reversed(ctx.messages) if isinstance(each, ModelResponse))
        return await call_once(session, name, arguments, reply.timestamp.timestamp(), ctx.tool_call_id)

    tool = find_tool(session, name)
    schema = dict(tool.parameters.schema)
    return Tool.from_schema(run, model_name(name), tool.description, schema, takes_ctx=True, sequential=tool.exclusive)
