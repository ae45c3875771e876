"""`llm_completion`: a side question to the session's model."""

from typing import Annotated

from hostbus import Call, ConfigError, ModelError, ModelRequest, Prompt, ToolError, tool
lazy from hostbus_agent import ask


@tool(read_only=True)
async def llm_completion(call: Call, prompt: str, system: Annotated[str, "A system prompt."] = "") -> str:
    """Ask the model a side question, and return its text. It has no tools, and sees nothing of the conversation."""
    try:
        reply = await ask(call.session, ModelRequest(system, [Prompt(prompt)], []))
    except (ConfigError, ModelError) as error:
        raise ToolError(error.code, error.message) from error
    if reply.stop == "length":
        raise ToolError("REPLY_CUT_SHORT", "The answer reached the model's limit on output. Ask for less at a time.")
    return reply.text
