import asyncio
import re

import pytest

import hostbus
from hostbus import Call, ModelError, Reply, ToolUse, Usage
from hostbus.testing import eventually
from hostbus_agent import ask
from hostbus_bus import Context, handler
from hostbus_script import ScriptedModel, use
from kit import Gates, bus_preset, code, plugin, request


@hostbus.tool
async def echo(text: str) -> str:
    return text


def outputs(model, index=-1):
    return [each for each in model.requests[index].messages if isinstance(each, hostbus.ToolOutput)]


async def test_two_slow_calls_overlap_and_the_turn_takes_two_model_requests(open_session):
    gates = Gates()
    session = await open_session(bus_preset(), plugins=[gates.plugin])
    model = ScriptedModel([[use("gated", {"name": "long"}), use("gated", {"name": "short"})], "done"])
    turn = asyncio.create_task(session.run("go", model=model))

    await gates.entered("long")
    await gates.entered("short")
    gates.open("short")
    await eventually(lambda: len(session.log.open_calls()) == 1)
    assert len(model.requests) == 1
    gates.open("long")

    assert (await turn).usage.requests == len(model.requests) == 2
    assert [output.text for output in outputs(model)] == ["long done", "short done"]


async def test_progress_goes_to_the_job_and_costs_no_model_request(open_session):
    @handler
    async def busy(ctx: Context):
        for step in range(1, 31):
            ctx.progress(step * 3, f"step {step}")
            await asyncio.sleep(0.01)

    session, events = await open_session(bus_preset(), plugins=[plugin(busy)]), []
    model = ScriptedModel([[use("busy")], "done"])
    async with session.host.observe(events.append):
        await session.run("go", model=model)

    assert (len(model.requests), sum(isinstance(event, hostbus.Progress) for event in events)) == (2, 30)
    assert "step" not in repr(model.requests[1].messages)


async def test_an_exclusive_tool_runs_alone_and_in_order(open_session):
    log = []

    async def note(n: int):
        log.append(f"+{n}")
        await asyncio.sleep(0.02)
        log.append("-")

    tools = plugin(hostbus.tool(name="shared")(note), hostbus.tool(name="alone", exclusive=True)(note))
    session = await open_session({"store": "memory"}, plugins=[tools])
    calls = [use(name, {"n": n}) for n, name in enumerate(["shared", "shared", "alone", "shared"])]
    await session.run("go", model=ScriptedModel([calls, "done"]))

    assert "".join(log) == "+0+1--+2-+3-"


async def test_bad_calls_get_errors_and_the_history_is_mended(open_session):
    session = await open_session({}, plugins=[plugin(echo)])
    sent = [
        ("echo", '{"path":"a', "INVALID_JSON"),
        ("echo", "[]", "INVALID_OBJECT"),
        ("echo", '{"text": NaN}', "INVALID_JSON"),
        ("echo", '{"text": "\\ud800"}', "INVALID_JSON"),
        ("echo", '{"text": "a", "text": "b"}', "INVALID_JSON"),
        ("echo", "[" * 100_000, "JSON_LIMIT"),
        ("echo", "", "text: is required"),
        ("echo", '{"txet": "a"}', "did you mean 'text'"),
        ("no such\ud800", "{}", "UNKNOWN_TOOL"),
        ("echo", '{"text": "good"}', "good"),
    ]
    model = ScriptedModel([[ToolUse("same", name, arguments) for name, arguments, _ in sent], "done"])
    await session.run("go", model=model)

    for output, (*_, expected) in zip(outputs(model), sent, strict=True):
        assert expected in output.text
    uses = model.requests[1].messages[1].uses
    assert [output.label for output in outputs(model)] == [each.label for each in uses]
    assert len({each.label for each in uses}) == len(sent)
    assert [each.arguments for each in uses[:7]] == ["{}"] * 7
    assert len(session.host.store.read("SELECT 1 FROM calls WHERE result NOT NULL")) == len(sent)


async def test_a_reused_provider_id_is_a_second_run(open_session):
    gates = Gates()
    gates.open("a")
    session = await open_session(bus_preset(), plugins=[gates.plugin])
    await session.run("go", model=ScriptedModel([[ToolUse("call_0", "gated", '{"name": "a"}')]] * 2 + ["done"]))

    assert gates.started == ["a", "a"]


async def test_names_that_providers_refuse_are_offered_under_ones_that_they_accept(open_session):
    names = ["a.b", "a_b", "a:b"]
    session = await open_session({}, plugins=[plugin(*[hostbus.tool(name=n)(lambda n=n: n) for n in names])])
    model = ScriptedModel([lambda sent: [use(offer.name) for offer in sent.tools[-3:]], "done"])
    await session.run("go", model=model)

    assert [offer.name for offer in model.requests[0].tools[-3:]] == ["a_b_2", "a_b", "a_b_3"]
    assert [output.text for output in outputs(model)] == names


async def test_a_large_result_is_cut_for_the_model_which_can_read_all_the_rest(open_session):
    text = "".join(f"{n} 行\n" for n in range(20_000))
    session = await open_session({}, plugins=[plugin(echo)])
    model = ScriptedModel([[use("echo", {"text": text})], "done"])
    await session.run("go", model=model)

    shown = outputs(model)[0].text
    assert len(shown.encode()) <= 50_000
    cut = re.search(r'\n\[(\d+) bytes left out. Read on with job_output\(job_id="(.+)", offset=(\d+)\).\]\n', shown)
    read, offset = shown[: cut.start()], int(cut[3])
    assert len((read + shown[cut.end() :]).encode()) + int(cut[1]) == len(text.encode())
    while offset:
        page = (await session.call("job_output", {"job_id": cut[2], "offset": offset})).value
        more = re.search(r"\n\[\d+ more bytes. Read on with offset=(\d+).\]$", page)
        read, offset = read + page[: more and more.start()], more and int(more[1])
    assert read == text
    assert code(await (await session.host.session()).call("job_output", {"job_id": cut[2]})) == "NOT_FOUND"


async def test_the_model_is_told_that_a_replay_is_one(open_session):
    session = await open_session("xiaohe")
    calls = [use("execution_bus", request("r", "test", delayMs=0, fail=False))]
    model = ScriptedModel([calls, calls, "done"])
    await session.run("go", model=model)

    assert [output.text.startswith("[Replay") for output in outputs(model)] == [False, True]


async def test_the_turn_limit_stops_a_turn_that_resume_then_finishes(open_session):
    session = await open_session({"turn_limit": 2}, plugins=[plugin(echo)])
    usage = Usage(1, 10, 2, 5)
    model = ScriptedModel(
        [Reply(uses=(use("echo", {"text": "a"}),), usage=usage)] * 3 + [Reply(text="done", usage=usage)]
    )

    with pytest.raises(ModelError, match="after 2 model requests"):
        await session.run("go", model=model)

    assert await session.resume(model=model) == hostbus.Answer("done", Usage(2, 20, 4, 10))


async def test_a_list_of_models_fails_over_and_stays_there(open_session):
    def down(_):
        raise ModelError("overloaded")

    first, second = ScriptedModel([down] * 2), ScriptedModel([[use("echo", {"text": "a"})], "done"])
    session = await open_session({}, plugins=[plugin(echo)])

    assert (await session.run("go", model=[first, second])).text == "done"
    assert (len(first.requests), len(second.requests)) == (1, 2)


async def test_another_host_rebuilds_exactly_what_the_model_saw(open_session):
    tools = plugin(echo, prompt=lambda session: f"You are in {session.id}.")
    steps = [Reply(text="hm", uses=(use("echo", {"text": "é"}),), native={"x": [1]}), "one", "two"]
    before, after = ScriptedModel(steps), ScriptedModel(steps)
    await (await open_session({"prompt": "Be brief."}, plugins=[tools], session="s")).run("first", model=before)
    await (await open_session({"prompt": "Be brief."}, plugins=[tools], session="s")).run("second", model=after)

    assert after.requests[0].messages[:3] == before.requests[1].messages
    assert after.requests[0].system == before.requests[0].system == "Be brief.\n\nYou are in s."


async def test_one_driver_at_a_time_and_a_cancelled_turn_frees_the_session(open_session):
    gates = Gates()
    session = await open_session(bus_preset(), plugins=[gates.plugin])
    model = ScriptedModel([[use("gated", {"name": "a"})], "done"])
    turn = asyncio.create_task(session.run("go", model=model))
    await gates.entered("a")

    for _ in range(2):  # A refused driver must not free the session.
        with pytest.raises(hostbus.HostbusError, match="being run by process"):
            await session.run("me too", model=model)
    turn.cancel()
    await asyncio.wait([turn])

    assert (await session.run("again", model=model)).text == "done"
    assert "CANCELLED" in outputs(model)[0].text


async def test_a_turn_stops_at_its_token_budget_with_every_call_answered(open_session):
    session = await open_session({"token_budget": 100}, plugins=[plugin(echo)])
    model = ScriptedModel([Reply(uses=(use("echo", {"text": "a"}),), usage=Usage(1, 45, 5))] * 5)

    with pytest.raises(ModelError, match="after 100 tokens") as stop:
        await session.run("go", model=model)

    assert (stop.value.code, len(model.requests), session.log.open_calls()) == ("TOKEN_BUDGET", 2, [])


async def test_side_questions_count_towards_usage_and_the_budget_but_not_the_turn_limit(open_session):
    @hostbus.tool
    async def ponder(call: Call, times: int) -> None:
        for _ in range(times):
            await ask(call.session, hostbus.ModelRequest("", [hostbus.Prompt("aside")], []))

    class Model:
        async def reply(self, request, on_text):
            last = request.messages[-1]
            uses = (use("ponder", {"times": int(last.text)}),) if last.text.isdigit() else ()
            return Reply(text="done", uses=uses, usage=Usage(1, 9, 1))

    session = await open_session({"token_budget": 100, "turn_limit": 2}, plugins=[plugin(ponder)])

    assert (await session.run("3", model=Model())).usage == Usage(5, 45, 5)
    with pytest.raises(ModelError, match="after 100 tokens"):
        await session.run("1000")
    assert Usage(**hostbus.session_usage(session.host.store, session.number)) == Usage(15, 135, 15)


async def test_a_summary_never_parts_a_call_from_its_result(open_session):
    def compact(request):
        return hostbus.Summary("in short", keep=1) if len(request.messages) == 4 else None

    session = await open_session({}, plugins=[plugin(echo, compact=compact)])
    model = ScriptedModel([[use("echo", {"text": "a"}), use("echo", {"text": "b"})], "done"])
    await session.run("go", model=model)

    assert [each.text for each in model.requests[1].messages] == ["in short", "", "a", "b"]
