import asyncio
import threading

import attrs
import pytest

import hostbus
from hostbus_bus import Event, submit
from kit import Gates, ask, bus_preset, request


def collector(events):
    async def collect(event):
        if isinstance(event, Event):
            events.append(event)

    return collect


async def test_events_count_up_by_one_and_drop_bad_progress(open_session):
    gates, events = Gates(), []
    session = await open_session(bus_preset(), plugins=[gates.plugin])
    async with session.host.observe(collector(events)):
        submission = await submit(session, request("r", message_id="first"))
        await gates.entered("r")
        for percent in (-1, 0, 40, 40, 30, 101, float("nan"), True, "50", 60.5):
            gates.contexts["r"].progress(percent)
        await ask(session, "cancel", "r")
        snapshot = await submission.result
        gates.contexts["r"].progress(100)

    assert [(event.sequence, event.type, event.payload.get("progress")) for event in events] == [
        (0, "accepted", None),
        (1, "started", None),
        (2, "progress", 0),
        (3, "progress", 40),
        (4, "progress", 60.5),
        (5, "cancel_requested", None),
        (6, "cancelled", None),
    ]
    assert (events[0], snapshot["sequence"]) == (submission.accepted, 6)
    assert {(event.protocolVersion, event.requestId, event.correlationId) for event in events} == {(1, "r", "first")}
    assert len({event.messageId for event in events}) == len(events)
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        events[0].type = "x"
    with pytest.raises(TypeError):
        events[2].payload["progress"] = 1


async def test_observers_come_and_go_and_bad_ones_harm_nobody(open_session):
    gates, early, late, stuck = Gates(), [], [], threading.Event()
    session = await open_session(bus_preset(), plugins=[gates.plugin])
    host = session.host
    host.observe(lambda event: 1 / 0)
    host.observe(lambda event: stuck.wait())
    observer = host.observe(collector(early))
    submission = await submit(session, request("r"))
    await observer.detach()

    async with host.observe(collector(late)):
        gates.open("r")
        assert (await submission.result)["state"] == "succeeded"
    stuck.set()

    assert [event.type for event in early] == ["accepted", "started"]
    assert [(event.type, event.payload) for event in late] == [("succeeded", {"result": "r done"})]


async def test_submit_raises_a_refusal(open_session):
    session = await open_session("xiaohe")

    with pytest.raises(hostbus.ToolError) as refusal:
        await asyncio.wait_for(submit(session, request("r", "nope")), 30)
    assert refusal.value.code == "UNKNOWN_HANDLER"
