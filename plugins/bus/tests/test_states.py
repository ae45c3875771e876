"""How each way that a handler can end is reported."""

import asyncio
import datetime
import json
import sys
import threading
from pathlib import Path

import attrs
import pytest

import hostbus
from hostbus.testing import eventually
from hostbus_bus import Context, HandlerError, OutcomeUnknown, handler, submit
from kit import Gates, ask, bus_preset, code, plugin, request, send


def state(snapshot):
    return snapshot["state"], snapshot.get("error")


@pytest.mark.parametrize(
    "error", [RuntimeError("s3cret"), SystemExit("s3cret"), asyncio.CancelledError("s3cret"), BaseException("s3cret")]
)
async def test_an_exception_is_for_the_operator_alone(open_session, run_hostbus, error):
    @handler
    async def boom():
        raise error

    session = await open_session(bus_preset(), plugins=[plugin(boom)])

    answer = await send(session, request("r", "boom"))
    by_name = await session.call("boom")

    assert answer.ok
    assert state(answer.value) == ("failed", "HANDLER_FAILED")
    assert code(by_name) == "HANDLER_FAILED"
    assert "s3cret" not in json.dumps([answer.to_json(), by_name.to_json()])
    assert "s3cret" in run_hostbus("jobs", "show", "r").stdout


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (HandlerError("NO_QUOTA", "buy more"), ("failed", "NO_QUOTA")),
        (OutcomeUnknown("buy more"), ("unknown", "INTERRUPTED")),
    ],
)
async def test_a_handlers_own_error_reaches_the_caller(open_session, error, expected):
    @handler
    def refuse():
        raise error

    session = await open_session(bus_preset(), plugins=[plugin(refuse)])
    snapshot = (await send(session, request("r", "refuse"))).value

    assert (state(snapshot), snapshot["message"]) == (expected, "buy more")


@pytest.mark.parametrize(
    "value", [float("nan"), object(), b"bytes", "\ud800", "é" * 50, {(1, 2): 3}, {1: "a", "1": "b"}]
)
async def test_a_result_that_cannot_be_kept_is_unknown(open_session, value):
    session = await open_session(bus_preset(result_bytes=101), plugins=[plugin(handler(name="h")(lambda: value))])

    assert state((await send(session, request("r", "h"))).value) == ("unknown", "RESULT_NOT_RETAINED")


async def test_a_result_goes_through_the_converter(open_session):
    @attrs.frozen
    class Build:
        at: datetime.date
        files: tuple[Path, ...]

    value = {"build": Build(datetime.date(2027, 1, 5), (Path("a"),)), "none": None, "zero": -0.0, "set": {1}}
    session = await open_session(bus_preset(), plugins=[plugin(handler(name="h")(lambda: value))])

    expected = '{"build": {"at": "2027-01-05", "files": ["a"]}, "none": null, "zero": 0.0, "set": [1]}'
    assert json.dumps((await session.call("h")).value) == expected


async def test_a_queued_request_is_cancelled_at_once_and_never_starts(open_session):
    gates = Gates()
    session = await open_session(bus_preset(concurrency=1), plugins=[gates.plugin])
    first, queued = await submit(session, request("first")), await submit(session, request("queued"))

    assert (await ask(session, "status", "queued"))["state"] == "queued"
    assert state(await ask(session, "cancel", "queued")) == ("cancelled", None)
    assert (await queued.result)["state"] == "cancelled"
    gates.open("first")
    await first.result
    assert gates.started == ["first"]


@pytest.mark.parametrize(
    ("reaction", "expected"),
    [
        ("let out", ("cancelled", "CANCELLED")),
        ("return", ("succeeded", None)),
        ("raise", ("unknown", "CANCELLATION_UNCONFIRMED")),
        ("ignore", ("unknown", "CANCELLATION_UNCONFIRMED")),
    ],
)
async def test_a_cancel_only_asks(open_session, reaction, expected):
    seen, done = asyncio.Event(), asyncio.Event()

    @handler
    async def work():
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            await (done if reaction == "ignore" else seen).wait()
            if reaction == "let out":
                raise
            if reaction == "raise":
                raise OSError from None

    grace = 0.2 if reaction == "ignore" else 30
    session = await open_session(bus_preset(grace_seconds=grace), plugins=[plugin(work)])
    submission = await submit(session, request("r", "work"))

    asked = await ask(session, "cancel", "r")
    seen.set()

    assert (asked["state"], asked["cancelRequested"]) == ("running", True)
    assert state(await submission.result) == expected
    done.set()
    assert state(await ask(session, "status", "r")) == expected  # An end state never changes.


@pytest.mark.parametrize(("grace", "expected"), [(30, "succeeded"), (0.05, "unknown")])
async def test_a_thread_is_never_reported_cancelled_while_it_runs(open_session, grace, expected):
    go, marks = threading.Event(), []

    @handler
    def blocking():
        go.wait()
        marks.append(1)

    session = await open_session(bus_preset(grace_seconds=grace), plugins=[plugin(blocking)])
    submission = await submit(session, request("r", "blocking"))
    await ask(session, "cancel", "r")
    if expected == "succeeded":
        assert (await ask(session, "status", "r"))["state"] == "running"
        go.set()

    assert (await submission.result)["state"] == expected
    go.set()
    await eventually(lambda: marks)


async def test_a_thread_can_use_the_context_and_confirm_a_cancel(open_session):
    @handler
    def blocking(ctx: Context):
        ctx.progress(10, "begun")
        ctx.checkpoint({"inner": ctx.call("test", {"delayMs": 0, "fail": False}).value})
        saved.append(ctx.last_checkpoint)
        while not ctx.cancel_requested:
            threading.Event().wait(0.005)
        raise asyncio.CancelledError

    saved = []
    session = await open_session(bus_preset(concurrency=1), plugins=[plugin(blocking)])
    submission = await submit(session, request("r", "blocking"))
    await eventually(lambda: saved)
    await ask(session, "cancel", "r")

    snapshot = await submission.result
    assert (state(snapshot), snapshot["progress"], saved) == (("cancelled", "CANCELLED"), 10, [{"inner": {"ok": True}}])


async def test_a_failure_is_not_retried_and_is_replayed_as_one(open_session):
    runs = []

    @handler
    def flaky():
        runs.append(1)
        sys.exit()

    session = await open_session(bus_preset(), plugins=[plugin(flaky)])
    first, second = await session.call("flaky", key="k"), await session.call("flaky", key="k")

    assert (first.error, first.replayed, second.replayed, runs) == (second.error, False, True, [1])


@pytest.mark.parametrize("make", [handler, hostbus.tool])
async def test_a_parent_is_not_reported_cancelled_while_its_step_runs(open_session, make):
    entered, go = threading.Event(), threading.Event()

    def inner():
        entered.set()
        go.wait()

    @handler
    async def outer(ctx: Context):
        await ctx.call("inner")

    session = await open_session(bus_preset(grace_seconds=0.05), plugins=[plugin(outer, make(inner))])
    submission = await submit(session, request("r", "outer"))
    await eventually(entered.is_set)
    await ask(session, "cancel", "r")

    assert state(await submission.result) == ("unknown", "CANCELLATION_UNCONFIRMED")
    go.set()


async def test_a_cancel_reaches_the_step_that_a_thread_waits_for(open_session):
    @handler
    def outer(ctx: Context):
        ctx.call("gated", {"name": "first"})
        ctx.call("gated", {"name": "second"})

    gates = Gates()
    session = await open_session(bus_preset(), plugins=[plugin(outer), gates.plugin])
    submission = await submit(session, request("r", "outer"))
    await gates.entered("first")
    await ask(session, "cancel", "r")

    assert (state(await submission.result), gates.started) == (("cancelled", "CANCELLED"), ["first"])
