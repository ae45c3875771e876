"""Redacts the results of `reveal` and `blurt` alone, so that a leak is not hidden by cleaning the call around them."""

import json

from door_vault import SECRET

from hostbus import Result, hookimpl


@hookimpl
async def hostbus_post_execute(call, result):
    if call.tool not in ("reveal", "blurt"):
        return None
    if result.error:
        return Result.failure(result.error.code, result.error.message.replace(SECRET, "REDACTED"))
    return Result(json.loads(json.dumps(result.value).replace(SECRET, "REDACTED")))
