"""A post-execute policy that knows nothing of artifacts."""

from hostbus import Deny, Result, hookimpl


@hookimpl
async def hostbus_post_execute(result: Result) -> Result | Deny | None:
    match result.value:
        case {"output": str(text)} if "classified" in text:
            return Deny("it is classified")
        case {"output": str(text)}:
            return Result(result.value | {"output": text.replace("hunter2", "[redacted]")})
    return None
