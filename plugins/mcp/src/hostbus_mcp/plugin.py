"""What an MCP client needs beyond the job tools: a way to find jobs that an earlier connection started."""

from typing import Any

import attrs

from hostbus import Call, Tool, hookimpl, tool
from hostbus_bus import Bus

_LISTED, _SHOWN_CHARACTERS = 100, 200


@attrs.frozen(kw_only=True, eq=False)
class Mcp:
    """Offers job_list, with which a new MCP connection finds the workspace's jobs."""

    hostbus_needs = ("bus",)

    @hookimpl
    async def hostbus_register_tools(self) -> list[Tool]:
        return [job_list]


@tool(read_only=True)
async def job_list(call: Call) -> dict[str, Any]:
    """List the jobs that have not ended, or whose result nobody has had, newest first and at most 100.

    Look here after a restart or an interrupted call, before you repeat work. job_wait gets a job's result.
    """
    jobs = Bus.of(call.session.host).pending(call.session, _LISTED + 1)
    for job in jobs:
        arguments = call.session.logged_call(job.pop("call_id")).entry.arguments
        job["arguments"] = arguments[:_SHOWN_CHARACTERS] + "..." * (len(arguments) > _SHOWN_CHARACTERS)
    return {"jobs": jobs[:_LISTED], "more": len(jobs) > _LISTED}
