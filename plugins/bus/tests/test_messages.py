"""Each refusal of the protocol, in its order."""

import asyncio
import json

import pytest

from hostbus_bus import submit
from kit import Gates, ask, bus_preset, code, message, request, send

GOOD = request("r", "test", "m", delayMs=0, fail=False)


def with_input(value):
    return GOOD | {"payload": {"handler": "test", "input": value}}


def nested(depth):
    value = 0
    for _ in range(depth):
        value = [value]
    return value


def cycle():
    value = list(range(2000))
    value.append(value)
    return value


def sized(size):
    empty = len(json.dumps(with_input(""), separators=(",", ":")))
    return with_input("é" * 100 + "x" * (size - empty - 200))


class Text(str):
    pass


REFUSALS = {
    "too deep": (with_input(nested(63)), "JSON_LIMIT"),
    "deepest allowed": (with_input(nested(62)), "INVALID_TEST_INPUT"),
    "too many nodes": (with_input([0] * (65_536 - 7)), "JSON_LIMIT"),
    "most nodes allowed": (with_input([0] * (65_536 - 8)), "MESSAGE_TOO_LARGE"),
    "limit before NaN": (with_input([float("nan"), nested(70)]), "JSON_LIMIT"),
    "NaN": (with_input(float("nan")), "INVALID_JSON"),
    "infinity": (with_input(float("inf")), "INVALID_JSON"),
    "negative zero": (with_input(-0.0), "INVALID_JSON"),
    "cycle": (with_input(cycle()), "INVALID_JSON"),
    "surrogate": (with_input("\ud800"), "INVALID_JSON"),
    "surrogate key": (with_input({"\ud800": 1}), "INVALID_JSON"),
    "number key": (with_input({1: 1}), "INVALID_JSON"),
    "subclass": (with_input(Text("a")), "INVALID_JSON"),
    "other type": (with_input({1}), "INVALID_JSON"),
    "JSON before object": ([b""], "INVALID_JSON"),
    "list": ([], "INVALID_OBJECT"),
    "null": (None, "INVALID_OBJECT"),
    "field before version": (GOOD | {"session": "x", "protocolVersion": 2}, "UNKNOWN_FIELD"),
    "version before id": (GOOD | {"protocolVersion": 2, "messageId": ""}, "UNSUPPORTED_VERSION"),
    "version true": (GOOD | {"protocolVersion": True}, "UNSUPPORTED_VERSION"),
    "version text": (GOOD | {"protocolVersion": "1"}, "UNSUPPORTED_VERSION"),
    "empty": ({}, "UNSUPPORTED_VERSION"),
    "id before type": (GOOD | {"messageId": "", "type": "x"}, "INVALID_ID"),
    "long id": (GOOD | {"requestId": "a" * 129}, "INVALID_ID"),
    "id with newline": (GOOD | {"requestId": "a\n"}, "INVALID_ID"),
    "id of a step": (GOOD | {"requestId": "a/b"}, "INVALID_ID"),
    "number id": (GOOD | {"requestId": 7}, "INVALID_ID"),
    "type before payload": (GOOD | {"type": "accepted", "payload": 1}, "UNSUPPORTED_TYPE"),
    "object type": (GOOD | {"type": {}}, "UNSUPPORTED_TYPE"),
    "no payload": ({key: value for key, value in GOOD.items() if key != "payload"}, "INVALID_OBJECT"),
    "payload before size": (GOOD | {"payload": "x" * 20_000}, "INVALID_OBJECT"),
    "too large": (sized(16_385), "MESSAGE_TOO_LARGE"),
    "largest allowed": (sized(16_384), "INVALID_TEST_INPUT"),
    "over the host's limit too": (with_input("x" * 2**21), "MESSAGE_TOO_LARGE"),
    "size before shape": (GOOD | {"payload": {"x": "x" * 20_000}}, "MESSAGE_TOO_LARGE"),
    "no input": (GOOD | {"payload": {"handler": "test"}}, "INVALID_REQUEST"),
    "more than input": (GOOD | {"payload": GOOD["payload"] | {"cwd": "/"}}, "INVALID_REQUEST"),
    "number handler": (GOOD | {"payload": {"handler": 1, "input": {}}}, "INVALID_REQUEST"),
    "control with payload": (GOOD | {"type": "status"}, "INVALID_CONTROL"),
    "status of nothing": (message("status", "r"), "NOT_FOUND"),
    "result of nothing": (message("result", "r"), "NOT_FOUND"),
    "cancel of nothing": (message("cancel", "r"), "NOT_FOUND"),
    "unknown handler": (request("r", "nope"), "UNKNOWN_HANDLER"),
    "plain tool as handler": (request("r", "job_kill", job_id="x"), "UNKNOWN_HANDLER"),
    "wrong input": (
        request("r", name="gated") | {"payload": {"handler": "gated", "input": {"name": 1}}},
        "INVALID_INPUT",
    ),
}


@pytest.mark.parametrize("case", REFUSALS)
async def test_a_refused_message_has_its_code_and_leaves_no_record(open_session, case):
    session = await open_session(bus_preset(), plugins=[Gates().plugin])
    body, expected = REFUSALS[case]

    assert code(await send(session, body)) == expected
    assert code(await send(session, message("status", "r"))) == "NOT_FOUND"
    assert (await send(session, GOOD)).value["state"] == "succeeded"


async def test_the_snapshot_is_that_of_the_protocol(open_session):
    session = await open_session("xiaohe")
    longest_id = "aZ09_.:-" * 16

    first = await send(session, GOOD | {"requestId": longest_id})

    assert first.value == {
        "requestId": longest_id,
        "state": "succeeded",
        "sequence": 7,
        "cancelRequested": False,
        "delivery": "pending",
        "progress": 100,
        "result": {"ok": True},
    }
    for kind in ("status", "result", "cancel"):
        assert await ask(session, kind, longest_id) == first.value | {"delivery": "returned"}


async def test_refusals_say_what_to_change(open_session):
    session = await open_session(bus_preset(), plugins=[Gates().plugin])

    assert "test, gated" in (await send(session, request("r", "nope"))).error.message
    assert "name: expected a string, got 1" in (await session.call("gated", {"name": 1})).error.message


async def test_a_known_id_conflicts_on_content_and_not_on_key_order(open_session):
    session = await open_session("xiaohe")
    await send(session, GOOD)

    replay = await send(session, with_input({"fail": False, "delayMs": 0}))

    assert replay.replayed
    assert (replay.value["replayed"], replay.value["finishedAt"]) == (True, replay.finished_at)
    assert code(await send(session, with_input({"delayMs": 1, "fail": False}))) == "REQUEST_CONFLICT"
    assert code(await send(session, with_input({"delayMs": False, "fail": 0}))) == "REQUEST_CONFLICT"
    assert code(await send(session, request("r", "nope", "m"))) == "REQUEST_CONFLICT"


@pytest.mark.parametrize("ended", [False, True])
async def test_a_message_id_has_one_content_within_its_request(open_session, ended):
    gates = Gates()
    session = await open_session(bus_preset(), plugins=[gates.plugin])
    submission = await submit(session, request("r", message_id="first"))
    if ended:
        gates.open("r")
        await submission.result

    assert code(await send(session, message("cancel", "r", message_id="first"))) == "MESSAGE_CONFLICT"
    assert (await send(session, message("status", "r", message_id="second"))).ok
    assert (await send(session, message("status", "r", message_id="second"))).ok
    assert code(await send(session, request("r", message_id="second"))) == "MESSAGE_CONFLICT"
    assert (await send(session, request("other", "test", "second", delayMs=0, fail=False))).ok
    assert not (await ask(session, "status", "r"))["cancelRequested"]


async def test_a_live_request_takes_128_messages_and_always_a_cancel(open_session):
    session = await open_session(bus_preset(), plugins=[Gates().plugin])
    submission = await submit(session, request("r"))

    results = await asyncio.gather(*(send(session, message("status", "r", message_id=f"s{n}")) for n in range(130)))

    assert [code(result) for result in results] == [None] * 127 + ["MESSAGE_LIMIT"] * 3
    assert (await send(session, message("status", "r", message_id="s0"))).ok
    assert (await ask(session, "cancel", "r"))["cancelRequested"]
    assert (await submission.result)["state"] == "cancelled"
    assert (await ask(session, "result", "r"))["state"] == "cancelled"


async def test_the_33rd_waiter_is_refused_and_keeps_its_message_id(open_session):
    gates = Gates()
    session = await open_session(bus_preset(), plugins=[gates.plugin])
    waiters = [await submit(session, request("r")) for _ in range(32)]

    assert code(await send(session, request("r", message_id="late"))) == "WAITER_LIMIT"
    assert (await send(session, message("status", "r", message_id="late"))).ok
    gates.open("r")
    assert [(await waiter.result)["result"] for waiter in waiters] == ["r done"] * 32
    assert gates.started == ["r"]


async def test_a_closed_bus_refuses_after_checking_the_envelope(open_session):
    session = await open_session("xiaohe")
    await session.host.close()

    assert code(await send(session, GOOD | {"type": "x"})) == "UNSUPPORTED_TYPE"
    assert code(await send(session, GOOD)) == "CLOSED"


async def test_a_handler_under_its_own_name_has_the_hosts_size_limit(open_session):
    gates = Gates()
    session = await open_session(bus_preset(), plugins=[gates.plugin])
    gates.open(large := "x" * 1_000_000)

    assert (await session.call("gated", {"name": large})).value == f"{large} done"
    assert code(await session.call("gated", {"name": "x" * 2**20})) == "ARGUMENTS_TOO_LARGE"
