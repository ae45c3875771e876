"""Recovery, from a store that a host left as it closed. Real kills are in the top-level tests."""

import asyncio

import attrs
import pytest

import hostbus
from hostbus.testing import eventually
from hostbus_bus import Bus, Context, HandlerError, OutcomeUnknown, handler, submit
from kit import Gates, ask, bus_preset, code, plugin, request, send


async def interrupted(open_session, work, *others, **arguments):
    """Start `work` under the key k, and close its host once it has saved a checkpoint."""
    session = await open_session(bus_preset(), plugins=[plugin(work, *others)], session="s")
    caller = asyncio.create_task(session.call(work.name, arguments, key="k"))
    await eventually(lambda: session.host.store.read("SELECT 1 FROM bus_requests WHERE checkpoint NOT NULL"))
    await session.host.close()
    assert code(await caller) == "CLOSED"


def recoverable(recover):
    @handler
    async def deploy(ctx: Context, target: str):
        await ctx.checkpoint({"ticket": 7})
        await asyncio.Event().wait()

    deploy.recover(recover)
    return deploy


@pytest.mark.parametrize("route", ["key", "message", "job_wait", "resume"])
async def test_recover_gets_input_and_checkpoint_by_each_route_and_by_no_other(open_session, route):
    recoveries = []

    def recover(ctx: Context, target: str):
        recoveries.append(ctx.request_id)
        return [target, ctx.last_checkpoint]

    deploy = recoverable(recover)
    await interrupted(open_session, deploy, target="prod")
    session = await open_session(bus_preset(), plugins=[plugin(deploy)], session="s")
    assert "No host is working on it" in (await ask(session, "status", "k"))["message"]
    assert (await session.call("job_output", {"job_id": "k"})).value["state"] == "running"
    assert not recoveries

    await {
        "key": lambda: session.call("deploy", {"target": "prod"}, key="k"),
        "message": lambda: send(session, request("k", "deploy", target="prod")),
        "job_wait": lambda: session.call("job_wait", {"job_id": "k"}),
        "resume": session.resume,
    }[route]()

    assert ((await ask(session, "result", "k"))["result"], recoveries) == (["prod", {"ticket": 7}], ["k"])


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (OutcomeUnknown("cannot tell"), ("unknown", "INTERRUPTED")),
        (OSError(), ("unknown", "INTERRUPTED")),
        (HandlerError("ROLLED_BACK", "it was"), ("failed", "ROLLED_BACK")),
    ],
)
async def test_recover_can_give_up(open_session, error, expected):
    async def recover(target: str):
        raise error

    deploy = recoverable(recover)
    await interrupted(open_session, deploy, target="prod")
    session = await open_session(bus_preset(), plugins=[plugin(deploy)], session="s")

    snapshot = (await send(session, request("k", "deploy", target="prod"))).value
    assert (snapshot["state"], snapshot["error"]) == expected


async def test_recovery_passes_the_policy_of_that_moment(open_session):
    recoveries = []
    deploy = recoverable(lambda target: recoveries.append(target))
    await interrupted(open_session, deploy, target="prod")
    freeze = plugin(name="freeze", pre_execute=lambda call: hostbus.Deny("frozen") if call.tool == "deploy" else None)
    session = await open_session(bus_preset(), plugins=[plugin(deploy), freeze], session="s")

    await session.resume()

    snapshot = await ask(session, "status", "k")
    assert (snapshot["state"], "frozen" in snapshot["message"], recoveries) == ("unknown", True, [])


async def test_a_recovered_handler_gets_its_finished_steps_back(open_session):
    marks, lives = [], []

    def mark(step: str):
        marks.append(step)
        return len(marks)

    @handler(idempotent=True)
    async def flow(ctx: Context):
        lives.append(1)
        steps = [await ctx.call("by_bus", {"step": "a"}), await ctx.call("plain", {"step": "b"})]
        steps.append(await ctx.call("by_bus", {"step": "c"}, key="named"))
        if len(lives) == 1:
            await ctx.checkpoint(1)
            await asyncio.Event().wait()
        steps.append(await ctx.call("by_bus", {"step": "d"}))
        return [[step.value, step.replayed] for step in steps]

    others = handler(name="by_bus")(mark), hostbus.tool(name="plain")(mark)
    await interrupted(open_session, flow, *others)
    session = await open_session(bus_preset(), plugins=[plugin(flow, *others)], session="s")

    assert (await session.call("flow", key="k")).value == [[1, True], [2, True], [3, True], [4, False]]
    assert marks == ["a", "b", "c", "d"]


async def test_cancelling_an_orphan_lets_its_handler_stop_the_outside_work(open_session):
    stopped = []

    async def recover(ctx: Context, target: str):
        try:
            await asyncio.Event().wait()
        finally:
            stopped.append(ctx.cancel_requested)

    deploy = recoverable(recover)
    await interrupted(open_session, deploy, target="prod")
    session = await open_session(bus_preset(), plugins=[plugin(deploy)], session="s")

    await session.call("job_kill", {"job_id": "k"})

    assert (await session.call("job_wait", {"job_id": "k"})).value["state"] == "cancelled"
    assert stopped == [True]


async def test_a_clean_shutdown_does_not_count_as_a_failed_recovery(open_session):
    gates = Gates(idempotent=True, recovery_limit=1)
    for life in range(1, 5):
        session = await open_session(bus_preset(), plugins=[gates.plugin], session="s")
        caller = asyncio.create_task(session.call("gated", {"name": "a"}, key="k"))
        await eventually(lambda life=life: len(gates.started) == life)
        await session.host.close()
        assert code(await caller) == "CLOSED"


async def test_hosts_on_one_store_join_see_and_cancel_each_others_requests(open_session):
    gates = Gates()
    owner, guest = [await open_session(bus_preset(concurrency=2), plugins=[gates.plugin], session="s") for _ in "ab"]
    owned = {name: await submit(owner, request(name)) for name in ("joined", "running", "queued")}
    gates.contexts["joined"].progress(30)
    await eventually(lambda: guest.host.store.read("SELECT 1 FROM bus_requests WHERE progress = 30"))

    assert (await ask(guest, "cancel", "queued"))["state"] == "cancelled"
    assert (await ask(guest, "cancel", "running"))["cancelRequested"]
    assert [(await owned[name].result)["state"] for name in ("queued", "running")] == ["cancelled"] * 2

    joined = await submit(guest, request("joined"))
    await eventually(lambda: guest.host.store.read("SELECT 1 FROM bus_guests"))
    owned["joined"].result.cancel()  # Not the last caller.
    await asyncio.wait([owned["joined"].result])
    gates.open("joined")
    assert (await joined.result)["result"] == "joined done"
    assert gates.started == ["joined", "running"]


@pytest.mark.parametrize("canceller", ["owner", "neighbour"])
async def test_a_cancel_spares_a_background_step_and_the_steps_of_that(open_session, canceller):
    @handler
    async def serve(ctx: Context):
        await ctx.to_background()
        return (await ctx.call("gated", {"name": "spared"})).value

    @handler
    async def starter(ctx: Context):
        await ctx.call("serve", key="s")
        await ctx.call("gated", {"name": "stopped"}, key="s2")

    gates = Gates()
    plugins = [plugin(serve, starter), gates.plugin]
    owner, neighbour = [await open_session(bus_preset(), plugins=plugins, session="s") for _ in "ab"]
    started = await submit(owner, request("k", "starter"))
    await gates.entered("spared")
    await gates.entered("stopped")

    await ask(owner if canceller == "owner" else neighbour, "cancel", "k")

    assert (await started.result)["state"] == "cancelled"
    assert (gates.contexts["stopped"].cancel_requested, gates.contexts["spared"].cancel_requested) == (True, False)
    gates.open("spared")
    assert (await owner.call("job_wait", {"job_id": "k/s"})).value["result"] == "spared done"


async def test_hosts_that_race_for_keys_start_each_once(open_session):
    gates = Gates()
    names = [f"k{n}" for n in range(20)]
    gates.open(*names, "other")
    hosts = [await open_session(bus_preset(), plugins=[gates.plugin], session="s") for _ in range(3)]

    results = await asyncio.gather(*(host.call("gated", {"name": name}, key=name) for name in names for host in hosts))
    rivals = await asyncio.gather(
        *(host.call("gated", {"name": name}, key="one") for host, name in zip(hosts, ["k0", "other"], strict=False))
    )

    assert [result.value for result in results] == [f"{name} done" for name in names for _ in hosts]
    assert sorted(gates.started[:-1]) == sorted(names)
    assert {code(result) for result in rivals} == {None, "REQUEST_CONFLICT"}


async def test_a_host_without_the_handler_leaves_recoverable_work_alone(open_session):
    deploy = recoverable(lambda target: "recovered")
    await interrupted(open_session, deploy, target="prod")

    with pytest.raises(hostbus.Postponed, match="no handler deploy"):
        await (await open_session(bus_preset(), session="s")).resume()

    other = await open_session(bus_preset(), plugins=[plugin(attrs.evolve(deploy, variant="remote"))], session="s")
    with pytest.raises(hostbus.Postponed, match="no handler deploy"):
        await other.resume()

    session = await open_session(bus_preset(), plugins=[plugin(deploy)], session="s")
    await session.resume()
    assert [row[0] for row in session.host.store.read("SELECT result FROM calls")] == [
        '{"ok":true,"value":"recovered"}'
    ]


async def test_a_shutdown_before_the_claim_does_not_put_a_started_request_back_in_the_queue(open_session):
    deploy = recoverable(lambda target: "recovered")
    await interrupted(open_session, deploy, target="prod")
    hanging = asyncio.Event()

    async def hang():
        hanging.set()
        await asyncio.Event().wait()

    session = await open_session(bus_preset(), plugins=[plugin(deploy, job_start=hang)], session="s")
    await session.host.store.write(lambda db: db.execute("UPDATE bus_requests SET owner = 'dead'").rowcount)
    Bus.of(session.host).settings.grace_seconds = 0
    caller = asyncio.create_task(session.call("deploy", {"target": "prod"}, key="k"))
    await hanging.wait()
    await session.host.close()

    assert code(await caller) == "CLOSED"
    assert (await ask(await open_session(bus_preset(), session="s"), "status", "k"))["state"] == "running"


async def test_recovery_happens_in_the_folder_where_the_work_was_asked_for(open_session, tmp_path):
    def recover(ctx: Context, target: str):
        return ctx.workspace

    deploy = recoverable(recover)
    await interrupted(open_session, deploy, target="prod")
    session = await open_session(bus_preset(), plugins=[plugin(deploy)], session="s")
    session.workspace = tmp_path / "elsewhere"

    assert (await session.call("deploy", {"target": "prod"}, key="k")).value == str(tmp_path)
    assert not session.log.open_calls()


@pytest.mark.parametrize("how", ["caller cancelled", "shutdown", "orphan cancelled"])
async def test_steps_of_a_cancelled_request_never_run_later(open_session, how):
    @handler(idempotent=how == "orphan cancelled")
    async def fan(ctx: Context, depth: int):
        if depth:
            await ctx.call("fan", {"depth": depth - 1})
        await asyncio.gather(*(ctx.call("gated", {"name": name}) for name in "abc"))

    gates = Gates()
    plugins = [plugin(fan), gates.plugin]
    session = await open_session(bus_preset(concurrency=1), plugins=plugins, session="s")
    caller = asyncio.create_task(session.call("fan", {"depth": 2}, key="k"))
    await gates.entered("a")
    if how == "caller cancelled":
        caller.cancel()
        await asyncio.wait([caller])
    await session.host.close()

    session = await open_session(bus_preset(concurrency=1), plugins=plugins, session="s")
    if how == "orphan cancelled":
        await ask(session, "cancel", "k")
    gates.open(*"abc")
    await session.resume()

    assert (gates.started, session.log.open_calls()) == (["a"], [])
    assert not session.host.store.read("SELECT id FROM bus_requests WHERE finished IS NULL")


@pytest.mark.parametrize("idempotent", [True, False])
async def test_a_postponed_request_is_kept_only_if_it_can_recover_and_never_runs_out_of_recoveries(
    open_session, idempotent
):
    answers = []

    @handler(idempotent=idempotent)
    async def patient() -> str:
        if not answers:
            raise hostbus.Postponed("APPROVAL_REQUIRED", "Ask the user.")
        return answers[0]

    session = await open_session(bus_preset(), plugins=[plugin(patient)])
    assert [code(await session.call("patient", key="k")) for _ in range(5)] == ["APPROVAL_REQUIRED"] * 5

    answers.append("yes")

    assert (await session.call("patient", key="k")).value == ("yes" if idempotent else None)


async def test_a_request_lends_its_slot_to_a_session_that_works_for_it(open_session):
    @handler
    async def delegate(ctx: Context, depth: int) -> int:
        helper = await ctx.origin.session.host.session()
        helper.caller = ctx.origin
        return depth and 1 + (await helper.call("delegate", {"depth": depth - 1})).value

    session = await open_session(bus_preset(concurrency=1), plugins=[plugin(delegate)])

    assert (await asyncio.wait_for(session.call("delegate", {"depth": 3}), 30)).value == 3
