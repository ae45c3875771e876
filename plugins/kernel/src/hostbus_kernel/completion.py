"""`llm_completion`: a side question to the session's model."""

from typing import Annotated

from hostbus import Call, ConfigError, ModelError, ModelRequest, Prompt, ToolError, tool


@tool(read_only=True)
async def llm_completion(call: Call, prompt: str, system: Annotated[str, "A system prompt."] = "") -> str:
    """Ask the model a side question, and return its text. It has no tools, and sees nothing of the conversation."""
    try:
        models = await call.session.models()
    except ConfigError as error:
        raise ToolError(error.code, error.message) from error
    request = ModelRequest(system, [Prompt(prompt)], [])
    for _, model in models:
        try:
            reply = await model.reply(request, lambda text: None)
        except ModelError as error:
            failure = error
            continue
        if reply.stop == "length":
            raise ToolError("CUT_SHORT", "The answer reached the model's limit on output. Ask for less at a time.")
        return reply.text
    raise ToolError(failure.code, failure.message)
