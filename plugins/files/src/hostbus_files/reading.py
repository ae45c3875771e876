"""The `read` tool."""

from itertools import islice
from typing import Annotated

from hostbus import Bounds, Call, ToolError, tool


@tool(read_only=True)
def read(
    call: Call,
    file_path: str,
    offset: Annotated[int, Bounds(1, 2**53)] = 1,
    limit: Annotated[int, Bounds(1, 2**53)] = 2000,
) -> str:
    """Read `limit` lines of a text file in the workspace, from line `offset`. Each starts with its number and a tab."""
    workspace = call.session.workspace
    path = (workspace / file_path).resolve()
    if not path.is_relative_to(workspace):
        raise ToolError("OUTSIDE_WORKSPACE", f"{path} is outside the workspace {workspace}.")
    if not path.is_file():
        raise ToolError("NOT_FOUND", f"There is no file {path}.")
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = islice(enumerate(file, 1), offset - 1, offset - 1 + limit)
        return "\n".join(f"{number}\t{line.removesuffix('\n')}" for number, line in lines)
