"""Cron lines and time zones."""

from datetime import datetime
from itertools import islice, takewhile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hostbus import Invalid
from hostbus_schedules.timing import Timing


def at(text):
    return int(datetime.fromisoformat(text).timestamp())


@pytest.mark.parametrize(
    ("cron", "after", "expected"),
    [
        ("30 2 * * *", "2027-03-28T00:00+01:00", ["03-28T03:00+02:00", "03-29T02:30+02:00"]),
        ("0,30 2,3 * * *", "2027-03-28T00:00+01:00", ["03-28T03:00+02:00", "03-28T03:30+02:00"]),
        ("30 2 * * *", "2027-10-31T00:00+02:00", ["10-31T02:30+02:00", "11-01T02:30+01:00"]),
        ("30 2 * * *", "2027-10-31T02:10+01:00", ["11-01T02:30+01:00"]),
        ("@Hourly", "2027-10-31T01:30+02:00", ["10-31T02:00+02:00", "10-31T02:00+01:00", "10-31T03:00+01:00"]),
    ],
)
def test_when_the_clocks_change(cron, after, expected):
    timing = Timing.checked(cron, " europe/berlin", at(after))

    assert [timing.local(each)[5:] for each in islice(timing.times_after(at(after)), len(expected))] == expected


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.sampled_from(["30 2 * * *", "*/20 * * * *", "0,45 1-3 * * *", "0 * * * *", "15 2 * * SUN"]),
    st.sampled_from(
        [
            ("Europe/Berlin", "2027-03-28T01:00Z"),
            ("Europe/Berlin", "2027-10-31T01:00Z"),
            ("Australia/Lord_Howe", "2027-04-03T15:00Z"),
            ("Australia/Lord_Howe", "2027-10-02T15:30Z"),
        ]
    ),
    st.integers(-7200, 7200),
    st.integers(0, 3 * 86400),
)
def test_the_last_due_time_is_the_one_that_stepping_through_finds(cron, change, offset, downtime):
    timing, now = Timing(cron, change[0]), at(change[1]) + offset
    times = list(takewhile(lambda each: each <= now, timing.times_after(now - downtime)))

    assert not times or timing.last_due(times[0], now) == times[-1]
    assert timing.next_after(now) == timing.next_after(times[-1] if times else now - downtime) > now


@pytest.mark.parametrize(
    ("cron", "zone", "words"),
    [
        ("61 * * * *", "UTC", "bad minute"),
        ("* * * *", "UTC", "not five"),
        ("0 0 12 * * *", "UTC", "not five"),
        ("@reboot", "UTC", "not five"),
        ("0 0 30 2 *", "UTC", "bad day-of-month"),
        ("0 0 */30 2 MON#5", "UTC", "no date fits"),
        ("0 0 * * ²L", "UTC", "bad day-of-week"),
        ("@daily", "Europe/Berlim", "did you mean 'Europe/Berlin'"),
        ("@daily", "berlin", "did you mean 'Europe/Berlin'"),
        ("@daily", "UTC+2", "use a name such as"),
        ("@daily", "../../etc/passwd", "not a time zone"),
    ],
)
def test_a_bad_line_or_zone_is_named(cron, zone, words):
    with pytest.raises(Invalid, match=words):
        Timing.checked(cron, zone, 0)


_field = st.lists(st.sampled_from([*"*/-,#LW0125²?", "31", "MON", "feb"]), min_size=1, max_size=3).map("".join)


@settings(max_examples=500)
@given(st.integers(0, 4), _field, st.sampled_from(["* * * * *", "0 0 29 2 1"]))
def test_any_line_is_refused_or_has_a_next_time_and_an_explanation(index, field, line):
    fields = line.split()
    fields[index] = field
    try:
        timing = Timing.checked(" ".join(fields), "UTC", 1e9)
    except Invalid as problem:
        outcome = problem.location == ("cron",)
    else:
        outcome = timing.next_after(1e9) > 1e9 and timing.explanation().endswith("UTC time")
    assert outcome
