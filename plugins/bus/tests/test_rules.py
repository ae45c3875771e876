"""Keys, callers, registration, limits and shutdown."""

import asyncio
import contextlib
import threading
import time

import pytest

import hostbus
from hostbus.testing import eventually
from hostbus_bus import Bus, Context, handler, submit
from kit import Gates, ask, bus_preset, code, message, plugin, request, send


async def test_a_key_is_one_run_by_either_way_in_and_no_key_is_a_new_run(open_session):
    gates = Gates()
    session = await open_session(bus_preset(), plugins=[gates.plugin])
    gates.open("a")

    together = await asyncio.gather(
        session.call("gated", {"name": "a"}, key="a"), session.call("gated", {"name": "a"}, key="a")
    )
    later = await send(session, request("a"))
    assert [result.value for result in together] == ["a done"] * 2
    assert (later.value["result"], later.replayed, gates.started) == ("a done", True, ["a"])

    assert not (await session.call("gated", {"name": "a"})).replayed
    assert not (await session.call("gated", {"name": "a"})).replayed
    assert gates.started == ["a"] * 3


async def test_sessions_cannot_see_or_cancel_each_others_requests(open_session):
    gates = Gates()
    mine = await open_session(bus_preset(), plugins=[gates.plugin])
    theirs = await mine.host.session()
    submission = await submit(mine, request("r"))

    assert code(await send(theirs, message("cancel", "r"))) == "NOT_FOUND"
    assert code(await theirs.call("job_kill", {"job_id": "r"})) == "NOT_FOUND"
    gates.open("r")
    assert not (await send(theirs, request("r"))).replayed
    assert (await submission.result)["state"] == "succeeded"
    assert gates.started == ["r", "r"]


@pytest.mark.parametrize("limits", [{"queue_limit": 1}, {"record_limit": 2}])
async def test_a_full_bus_refuses_new_work_but_not_duplicates(open_session, limits):
    gates = Gates()
    session = await open_session(bus_preset(concurrency=1, **limits), plugins=[gates.plugin])
    live = [await submit(session, request(name)) for name in "ab"]

    assert code(await send(session, request("c"))) == "BACKPRESSURE"
    live.append(await submit(session, request("b")))
    gates.open(*"abcdef")
    await asyncio.gather(*(each.result for each in live))

    for name in "cdef":  # Finished records take no room.
        assert (await send(session, request(name))).value["state"] == "succeeded"
    assert gates.started == list("abcdef")


async def test_only_the_last_caller_to_leave_cancels(open_session):
    session = await open_session(bus_preset(), plugins=[Gates().plugin])
    first, second = await submit(session, request("r")), await submit(session, request("r"))

    first.result.cancel()
    await asyncio.wait([first.result])
    assert not (await ask(session, "status", "r"))["cancelRequested"]

    second.result.cancel()
    await asyncio.wait([second.result])
    snapshot = await ask(session, "status", "r")
    assert (snapshot["state"], snapshot["delivery"]) == ("cancelled", "pending")


@pytest.mark.parametrize("passes", range(1, 8))
async def test_a_caller_cancelled_at_any_moment_leaves_nothing_running_or_unanswered(open_session, passes):
    session = await open_session(bus_preset(), plugins=[Gates().plugin])
    caller = asyncio.create_task(send(session, request("r")))
    for _ in range(passes):
        await asyncio.sleep(0)
    caller.cancel()
    await asyncio.wait([caller])

    await eventually(lambda: not Bus.of(session.host).runs)
    assert (await ask(session, "status", "r"))["state"] == "cancelled"
    assert not session.log.open_calls()


async def test_a_request_whose_job_id_is_out_outlives_its_callers(open_session):
    gates = Gates()
    session = await open_session(bus_preset(), plugins=[gates.plugin])
    submission = await submit(session, request("r"))
    assert (await session.call("job_wait", {"job_id": "r", "timeout": 0})).value["state"] == "running"

    submission.result.cancel()
    await asyncio.wait([submission.result])
    gates.open("r")

    assert (await session.call("job_wait", {"job_id": "r"})).value["result"] == "r done"


async def test_sessions_take_turns_at_free_slots(open_session):
    gates = Gates()
    greedy = await open_session(bus_preset(concurrency=1), plugins=[gates.plugin])
    modest = await greedy.host.session()
    names = ["g1", "g2", "g3", "g4", "m1", "m2"]
    live = [await submit(greedy if name[0] == "g" else modest, request(name)) for name in names]

    gates.open(*names)
    await asyncio.gather(*(each.result for each in live))

    assert gates.started == ["g1", "m1", "g2", "m2", "g3", "g4"]


async def test_nested_requests_neither_deadlock_nor_exceed_the_slots(open_session):
    working, most = 0, 0

    @handler
    async def tree(ctx: Context, depth: int) -> int:
        nonlocal working, most
        if depth:
            results = await asyncio.gather(*(ctx.call("tree", {"depth": depth - 1}) for _ in range(3)))
            return sum(result.value for result in results)
        working += 1
        most = max(most, working)
        await asyncio.sleep(0.002)
        working -= 1
        return 1

    session = await open_session(bus_preset(concurrency=2), plugins=[plugin(tree)])
    results = await asyncio.gather(*(session.call("tree", {"depth": 2}) for _ in range(4)))

    assert ([result.value for result in results], most) == ([9] * 4, 2)


async def test_a_handler_can_wait_for_a_queued_request_but_not_for_itself(open_session):
    queued = asyncio.Event()

    @handler
    async def waiter(ctx: Context):
        await queued.wait()
        return [(await ctx.call("job_wait", {"job_id": name})).to_json() for name in ("behind", "front")]

    session = await open_session(bus_preset(concurrency=1), plugins=[plugin(waiter)])
    front = await submit(session, request("front", "waiter"))
    await submit(session, request("behind", "test", delayMs=0, fail=False))
    queued.set()

    behind, itself = (await front.result)["result"]
    assert (behind["value"]["state"], itself["error"]["code"]) == ("succeeded", "INVALID_REQUEST")


async def test_endless_nesting_is_refused(open_session):
    @handler
    async def again(ctx: Context):
        result = await ctx.call("again")
        return result.value or result.error.code

    session = await open_session(bus_preset(concurrency=1) | {"store": "memory"}, plugins=[plugin(again)])

    assert (await session.call("again")).value == "NESTING_LIMIT"


async def test_unregistering_touches_neither_admitted_work_nor_a_successor(open_session):
    gates = Gates()
    session = await open_session(bus_preset(concurrency=1))
    bus = Bus.of(session.host)
    unregister = bus.register(gates.handler)
    with pytest.raises(hostbus.ConfigError, match="already a tool named 'gated'"):
        bus.register(Gates().handler)
    running, queued = await submit(session, request("a")), await submit(session, request("b"))

    unregister()
    assert code(await send(session, request("c"))) == "UNKNOWN_HANDLER"
    joined = await submit(session, request("b"))
    bus.register(handler(name="gated")(lambda name: "successor"))
    unregister()
    gates.open("a", "b")

    assert [(await each.result)["result"] for each in (running, queued, joined)] == ["a done", "b done", "b done"]
    assert (await send(session, request("c"))).value["result"] == "successor"


async def test_a_delivered_result_expires_and_its_key_does_not(open_session, monkeypatch):
    gates = Gates()
    session = await open_session(bus_preset(retention_seconds=60), plugins=[gates.plugin])
    undelivered = await submit(session, request("kept"))
    await session.call("job_wait", {"job_id": "kept", "timeout": 0})
    undelivered.result.cancel()
    await asyncio.wait([undelivered.result])
    gates.open("kept", "old", "new")
    await send(session, request("old"))

    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 61)
    late = (await send(session, request("old"))).value
    Bus.of(session.host)._next_sweep = 0
    await send(session, request("new"))

    assert (late["state"], late["error"], "result" in late) == ("succeeded", "RESULT_EXPIRED", False)
    assert code(await session.call("gated", {"name": "old"}, key="old")) == "RESULT_EXPIRED"
    assert session.host.store.read("SELECT result FROM bus_requests WHERE id = 'old'")[0][0] is None
    assert (await ask(session, "result", "kept"))["result"] == "kept done"
    assert gates.started == ["kept", "old", "new"]


async def test_shutdown_cancels_running_work_and_keeps_the_queue(open_session):
    gates = Gates()
    session = await open_session(bus_preset(concurrency=1), plugins=[gates.plugin], session="s")
    running, queued = await submit(session, request("running")), await submit(session, request("queued"))

    await session.host.close()

    assert (await running.result)["state"] == "cancelled"
    with pytest.raises(hostbus.ToolError, match="kept request queued"):
        await queued.result
    later = await open_session(bus_preset(concurrency=1), plugins=[gates.plugin], session="s")
    assert (await ask(later, "status", "queued"))["state"] == "queued"
    assert gates.started == ["running"]  # Looking starts nothing.
    gates.open("queued")
    assert (await send(later, request("queued"))).value["result"] == "queued done"


@pytest.mark.parametrize("kind", ["thread", "coroutine"])
async def test_shutdown_ends_whatever_a_handler_does(open_session, kind):
    go = threading.Event()

    async def stubborn():
        while not go.is_set():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.sleep(0.005)

    work = handler(name="work")(stubborn if kind == "coroutine" else lambda: go.wait())
    session = await open_session(bus_preset(grace_seconds=0.05), plugins=[plugin(work)])
    submission = await submit(session, request("r", "work"))

    await session.host.close()

    assert (await submission.result)["error"] == "CANCELLATION_UNCONFIRMED"
    go.set()


async def test_two_presets_share_no_tools_hooks_or_capacity(open_session):
    gates = Gates()
    deny_all = plugin(pre_execute=lambda call: hostbus.Deny("no") if call.tool == "test" else None)
    full = await open_session(bus_preset(concurrency=1, record_limit=1), plugins=[gates.plugin, deny_all])
    other = await open_session("xiaohe")
    await submit(full, request("r"))
    quick = {"delayMs": 0, "fail": False}

    assert (await other.call("test", quick)).ok
    assert code(await full.call("test", quick)) == "DENIED"
    assert code(await other.call("gated", {"name": "x"})) == "UNKNOWN_TOOL"


async def test_a_lone_request_takes_two_commits_a_replay_one_and_many_share_theirs(open_session, monkeypatch):
    monkeypatch.setattr("hostbus.store._SOON_SECONDS", 60)
    monkeypatch.setattr("hostbus.store._SLOW_SECONDS", 60)
    session = await open_session(bus_preset())
    statements, quick = [], {"delayMs": 0, "fail": False}
    session.host.store._db.set_trace_callback(statements.append)

    async def commits(*calls):
        statements.clear()
        assert all(result.ok for result in await asyncio.gather(*calls))
        return statements.count("COMMIT")

    assert await commits(session.call("test", quick, key="k")) == 2
    assert await commits(send(session, request("r", "test", **quick))) == 2
    assert await commits(session.call("test", quick, key="k")) == 1
    assert await commits(*(session.call("test", quick) for _ in range(64))) == 2
