"""The bus and the job service, and the job tools."""

import asyncio

import pytest

import hostbus
from hostbus.testing import eventually
from hostbus_bus import Bus, Context, Ledger, Output, handler, submit
from hostbus_script import ScriptedModel, use
from kit import Gates, ask, bus_preset, code, message, plugin, request, send

QUICK = request("r", "test", delayMs=0, fail=False)


async def test_another_service_replaces_the_default_and_the_program_renews_the_wait(open_session):
    heard, gates = [], Gates()

    def wait(job, timeout):
        heard.append(("wait", timeout))
        if len(heard) == 4:
            gates.open("r")
            return job.ended(timeout)
        return False

    service = plugin(
        job_start=lambda job: heard.append(("start", job.id)) or True,
        job_wait=wait,
        job_remove=lambda job: heard.append(("remove", job.id)) or True,
    )
    session = await open_session({"plugins": {"bus": True, "jobs": False}}, plugins=[service, gates.plugin])

    await asyncio.gather(send(session, request("r")), send(session, request("r")))
    await send(session, request("r"))

    assert heard == [("start", "r"), ("wait", 60), ("wait", 60), ("wait", 60), ("remove", "r")]


async def test_a_refused_job_leaves_no_record_so_the_id_can_be_sent_again(open_session):
    refusals = [RuntimeError("no room")]

    async def start():
        await asyncio.sleep(0)
        if refusals:
            raise refusals.pop()

    session = await open_session(bus_preset(concurrency=1), plugins=[plugin(job_start=start)])
    refused = await send(session, QUICK)

    assert (code(refused), "no room" in refused.error.message) == ("HOST_JOB_UNAVAILABLE", True)
    assert code(await send(session, message("status", "r"))) == "NOT_FOUND"
    assert (await send(session, QUICK)).value["state"] == "succeeded"


async def test_without_a_job_service_nothing_starts(open_session):
    gates = Gates()
    session = await open_session({"plugins": {"bus": True, "jobs": False}}, plugins=[gates.plugin])

    assert (code(await send(session, request("r"))), gates.started) == ("HOST_JOB_UNAVAILABLE", [])


@pytest.mark.parametrize(("hook", "tries"), [("job_wait", 1), ("job_remove", 20)])
async def test_a_failing_service_loses_no_result(open_session, hook, tries):
    attempts = []

    def fail():
        attempts.append(1)
        raise hostbus.ToolError("SERVICE_DOWN", "try later")

    session = await open_session(bus_preset(), plugins=[plugin(**{hook: fail})])
    result = await send(session, request("r", "test", delayMs=20, fail=False))

    assert (code(result), len(attempts)) == ("SERVICE_DOWN", tries)
    assert "ask for its `result`" in result.error.message
    snapshot = await ask(session, "result", "r")
    assert (snapshot["result"], snapshot["delivery"]) == ({"ok": True}, "pending")


async def test_shutdown_does_not_wait_for_a_service_that_hangs(open_session):
    hanging = asyncio.Event()

    async def hang():
        hanging.set()
        await asyncio.Event().wait()

    session = await open_session(bus_preset(grace_seconds=0), plugins=[plugin(job_start=hang)])
    caller = asyncio.create_task(send(session, QUICK))
    await hanging.wait()
    await session.host.close()

    assert code(await caller) == "CLOSED"


async def test_fifty_instant_jobs_with_empty_results_are_neither_lost_nor_doubled(open_session):
    runs = []

    @handler
    async def nothing(n: int):
        runs.append(n)
        return [None, "", {}, [], 0][n % 5]

    session = await open_session(bus_preset(concurrency=3), plugins=[plugin(nothing)])
    model = ScriptedModel([[use("nothing", {"n": n}) for n in range(50)], "done"])
    await session.run("go", model=model)

    assert [output.text for output in model.requests[1].messages[2:]] == ["null", "", "{}", "[]", "0"] * 10
    assert sorted(runs) == list(range(50))
    assert not session.host.hooks.plugins["jobs"]._jobs


def background(go):
    @handler
    async def serve(ctx: Context):
        await ctx.to_background()
        await go.wait()
        return "served"

    @serve.output
    async def _(call, offset):
        return Output("token=s3cret"[offset:], 12)

    return plugin(serve)


@pytest.mark.parametrize("waited", [False, True])
async def test_the_model_is_told_once_of_a_background_job_unless_it_waited(open_session, waited):
    go = asyncio.Event()
    session = await open_session(bus_preset(), plugins=[background(go)])
    assert (await session.call("serve", key="j")).value == {"job_id": "j", "state": "running"}
    go.set()
    if waited:
        assert (await session.call("job_wait", {"job_id": "j"})).value["result"] == "served"
    await eventually(lambda: not Bus.of(session.host).runs)

    model = ScriptedModel(["one", "two"])
    await session.run("first", model=model)
    await session.run("second", model=model)

    notices = [each for each in model.requests[1].messages if "Background job j" in each.text]
    assert len(notices) == (0 if waited else 1)


async def test_a_background_step_is_listed_and_can_be_waited_for(open_session):
    @handler
    async def starter(ctx: Context):
        return (await ctx.call("serve")).job_id

    go = asyncio.Event()
    session = await open_session(bus_preset(), plugins=[background(go), plugin(starter, name="s")])
    job_id = (await session.call("starter")).value

    assert [job["job_id"] for job in Bus.of(session.host).pending(session)] == [job_id]
    go.set()
    assert (await session.call("job_wait", {"job_id": job_id})).value["result"] == "served"


async def test_job_kill_cancels_and_job_wait_tells_how_it_ended(open_session):
    session = await open_session(bus_preset(), plugins=[Gates().plugin])
    await submit(session, request("r"))

    assert (await session.call("job_kill", {"job_id": "r"})).value["cancel_requested"]
    assert (await session.call("job_wait", {"job_id": "r"})).value["state"] == "cancelled"


async def test_output_read_before_the_end_passes_the_handlers_policy(open_session):
    def redact(call, result):
        if call.tool == "serve" and "output" in result.value:
            return hostbus.Result({"output": result.value["output"].replace("s3cret", "***")})
        return None

    session = await open_session(
        bus_preset(), plugins=[background(asyncio.Event()), plugin(name="r", post_execute=redact)]
    )
    await session.call("serve", key="j")

    assert (await session.call("job_output", {"job_id": "j"})).value["output"] == "token=***"


async def test_a_caller_with_little_time_gets_the_job_id_and_identical_calls_share_a_run_until_delivery(open_session):
    gates = Gates()
    session = await open_session(bus_preset(), plugins=[gates.plugin])
    bus, arguments = Bus.of(session.host), {"name": "a"}
    key, exists = bus.key_for(session, "gated", arguments)

    early = await session.call("gated", arguments, key=key, wait=0)
    assert (exists, early.job_id, early.value) == (False, key, {"job_id": key, "state": "running"})
    gates.open("a")
    await eventually(lambda: not bus.runs)
    assert bus.key_for(session, "gated", arguments) == (key, True)
    assert [(job["job_id"], job["state"]) for job in bus.pending(session)] == [(key, "succeeded")]
    assert (await session.call("gated", arguments, key=key, wait=0)).value == "a done"

    for runs in range(2, 12):
        key, exists = bus.key_for(session, "gated", arguments)
        result = await session.call("gated", arguments, key=key, wait=30)
        assert (exists, result.replayed, result.job_id, len(gates.started)) == (False, False, None, runs)
    assert bus.pending(session) == []


@pytest.mark.parametrize("large_from", [1, 100])
async def test_a_sessions_newest_jobs_are_listed_whatever_its_size(open_session, monkeypatch, large_from):
    monkeypatch.setattr("hostbus_bus.ledger._LARGE_SESSION", large_from)
    ours, other = await open_session("xiaohe", session="ours"), await open_session("xiaohe", session="other")
    for session, key in ((ours, "c"), (ours, "b"), (other, "x"), (ours, "a"), (other, "y")):
        await session.call("test", {"delayMs": 0, "fail": False}, key=key)

    assert [record.id for record in Ledger(ours.host.store).newest(2, session_id="ours")] == ["a", "b"]
