"""The handler `host.read`, which reads a file through the host's own `read` tool."""

from collections.abc import Mapping
from typing import Annotated, Any

from hostbus import Bounds, hookimpl
from hostbus_bus import Context, Handler, HandlerError, handler

hostbus_needs = ("bus",)
MAX_LINES = 100


def _input_error(arguments: Mapping[str, Any]) -> str:
    limit = arguments.get("limit")
    return "READ_LIMIT" if type(limit) in (int, float) and arguments["limit"] > MAX_LINES else "INVALID_READ_INPUT"


@handler(name="host.read", input_error=_input_error, read_only=True)
async def read(
    ctx: Context,
    file_path: str,
    offset: Annotated[int, Bounds(1)] = 1,
    limit: Annotated[int, Bounds(1, MAX_LINES)] = MAX_LINES,
) -> dict[str, Any]:
    """Read up to 100 lines of a text file, from line `offset`, through the bus. `truncated` means that not all fit."""
    result = await ctx.call("read", {"file_path": file_path, "offset": offset, "limit": limit})
    if result.error:
        raise HandlerError("HOST_READ_FAILED", f"{result.error.code}: {result.error.message}")
    if not isinstance(result.value, str):
        raise HandlerError("HOST_READ_FAILED", "The read tool did not return numbered lines.")
    lines: list[dict[str, Any]] = []
    truncated = False
    for line in result.value.split("\n"):
        number, tab, text = line.partition("\t")
        if tab and number.strip().isdecimal():
            lines.append({"number": int(number), "text": text})
        elif "skip_bytes=" in line or ("offset=" in line and len(lines) < limit):  # A note on how to read the rest.
            truncated = True
    return {"path": file_path, "offset": offset, "lines": lines} | ({"truncated": True} if truncated else {})


@hookimpl
def hostbus_register_handlers() -> list[Handler]:
    return [read]
