"""A limit on the wait that a server can ask for. The openai SDK has this one, and the anthropic SDK has none."""

import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import Any

lazy from anthropic import APIRequest, AsyncAPIResponse, AsyncCallNext

MAX_RETRY_AFTER_SECONDS = 120


async def refuse_long_waits(request: APIRequest, call_next: AsyncCallNext) -> AsyncAPIResponse[Any]:
    """Middleware. The request then fails, so that the next model is asked or the user is told."""
    response = await call_next(request)
    if _seconds_asked(response.headers) > MAX_RETRY_AFTER_SECONDS:
        response.headers["x-should-retry"] = "false"
    return response


def _seconds_asked(headers: Mapping[str, str]) -> float:
    """As the SDK reads them."""
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            return float(headers[name]) / per_second
    date = parsedate_tz(headers.get("retry-after", ""))
    return mktime_tz(date) - time.time() if date else 0
