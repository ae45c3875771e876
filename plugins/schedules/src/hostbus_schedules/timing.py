"""When a cron line is due. cronsim follows Debian's cron, also where the clocks change."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import cache
from itertools import takewhile
from zoneinfo import ZoneInfo, available_timezones
lazy from difflib import get_close_matches

import attrs
from cronsim import CronSim, CronSimError
lazy import tzlocal

from hostbus import Invalid

MAX_CRON_CHARACTERS = 500
_FORM = "write minute, hour, day, month and weekday, in quotes, such as '30 2 * * MON-FRI'"
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


@attrs.frozen
class Timing:
    """Times are seconds since the epoch."""

    cron: str
    time_zone: str

    @classmethod
    def checked(cls, cron: str, time_zone: str | None, now: float) -> Timing:
        """In the machine's time zone, unless one is named. Raises `Invalid`."""
        zone = _zone_name(_machine_zone_name() if time_zone is None else time_zone)
        timing = cls(_NICKNAMES.get(cron.strip().lower(), " ".join(cron.split())), zone)
        try:
            # cronsim takes a sixth field for seconds, where other crons take it for the year.
            if len(timing.cron.split()) != 5:
                raise CronSimError("not five fields")
            if len(cron) > MAX_CRON_CHARACTERS:
                raise CronSimError(f"over {MAX_CRON_CHARACTERS} characters")
            if timing.next_after(now) is None:
                raise CronSimError("no date fits it")
        except CronSimError as error:
            raise Invalid(f"{cron[:100]!r} is not a cron line ({str(error).lower()}); {_FORM}", ("cron",)) from None
        return timing

    def times_after(self, moment: float) -> Iterator[int]:
        for each in CronSim(self.cron, datetime.fromtimestamp(moment, ZoneInfo(self.time_zone))):
            # From inside a repeated hour cronsim goes back to its first pass, and a skipped one can give a time twice.
            if each.timestamp() > moment:
                yield (moment := int(each.timestamp()))

    def next_after(self, moment: float) -> int | None:
        return next(self.times_after(moment), None)

    def last_due(self, first: int, now: float) -> int:
        """The latest time from *first* to *now*, found by looking further and further back: there can be millions."""
        span = 60
        while True:
            start = max(first, now - span)
            times = list(takewhile(lambda each: each <= now, self.times_after(start)))
            if times or start == first:
                return max(times, default=first)
            span *= 2

    def local(self, moment: float) -> str:
        return datetime.fromtimestamp(moment, ZoneInfo(self.time_zone)).isoformat(timespec="minutes")

    def explanation(self) -> str:
        return f"{CronSim(self.cron, datetime.now()).explain()}, {self.time_zone} time"


@cache
def _zones() -> dict[str, str]:
    return {zone.lower(): zone for zone in available_timezones() - {"localtime"}}


def _machine_zone_name() -> str:
    with suppress(LookupError, ValueError, OSError):
        name, now = tzlocal.get_localzone_name(), datetime.now().astimezone()
        if name and now.astimezone(ZoneInfo(name)).utcoffset() == now.utcoffset():  # tzlocal ignores a TZ like CET-1.
            return name
    raise Invalid("this machine's time zone has no name; give one, such as Europe/Berlin", ("time_zone",))


def _zone_name(name: str) -> str:
    zones = _zones()
    if found := zones.get(wanted := name.strip().lower()):
        return found
    cities = {zone.rpartition("/")[2]: zone for zone in zones}
    close = get_close_matches(wanted[:100], [*zones, *cities], n=1, cutoff=0.8) if "+" not in name else []
    hint = f"did you mean {zones[cities.get(close[0], close[0])]!r}?" if close else "use a name such as Europe/Berlin"
    raise Invalid(f"{name[:100]!r} is not a time zone; {hint}", ("time_zone",))
