"""The span of time that `since` and `until` name."""

import math
from contextlib import suppress
from datetime import UTC, date, datetime, time

from hostbus import ToolError

type Period = tuple[float, float]

ALWAYS: Period = (-math.inf, math.inf)


def period(since: str | None, until: str | None) -> Period:
    """Both ends count, so a day is the whole of it. A time without an offset is local."""
    start = _seconds("since", since, time.min) if since else -math.inf
    end = _seconds("until", until, time.max) if until else math.inf
    if start > end:
        raise ToolError("INVALID_INPUT", f"since ({since}) is later than until ({until}). Swap them.")
    return start, end


def _seconds(name: str, text: str, time_of_day: time) -> float:
    with suppress(ValueError):
        return _timestamp(datetime.combine(date.fromisoformat(text.strip()), time_of_day))
    with suppress(ValueError):
        return _timestamp(datetime.fromisoformat(text.strip()))
    raise ToolError("INVALID_INPUT", f"{name} is a date such as 2026-03-31 or 2026-03-31T14:00, unlike {text[:40]!r}.")


def _timestamp(moment: datetime) -> float:
    """Local time cannot be worked out at the ends of the calendar, which callers use to mean "always"."""
    is_extreme = moment.tzinfo is None and moment.year in (date.min.year, date.max.year)
    return (moment.replace(tzinfo=UTC) if is_extreme else moment).timestamp()
