import pytest

import hostbus
from hostbus_bus import submit
from kit import ask, code, request, send


@pytest.mark.parametrize(
    "arguments",
    [
        {"delayMs": 0},
        {"fail": False},
        {"delayMs": -1, "fail": False},
        {"delayMs": 30_001, "fail": False},
        {"delayMs": 1.5, "fail": False},
        {"delayMs": True, "fail": False},
        {"delayMs": "0", "fail": False},
        {"delayMs": 0, "fail": "false"},
        {"delayMs": 0, "fail": False, "more": 1},
    ],
)
async def test_it_takes_exactly_its_two_fields(open_session, arguments):
    session = await open_session("xiaohe")

    assert code(await send(session, request("r", "test", **arguments))) == "INVALID_TEST_INPUT"
    assert code(await session.call("test", arguments)) == "INVALID_TEST_INPUT"


@pytest.mark.parametrize(("fail", "value", "error"), [(False, {"ok": True}, None), (True, None, "HANDLER_FAILED")])
async def test_it_reports_five_steps_and_does_not_sleep_for_zero(open_session, monkeypatch, fail, value, error):
    monkeypatch.setattr("hostbus_handler_test.asyncio", None)
    session, events = await open_session("xiaohe"), []
    async with session.host.observe(events.append):
        result = await session.call("test", {"delayMs": 0, "fail": fail})

    assert (result.value, code(result)) == (value, error)
    assert [event.percent for event in events if isinstance(event, hostbus.Progress)] == [20, 40, 60, 80, 100]


async def test_it_honours_a_cancel(open_session):
    session = await open_session("xiaohe")
    submission = await submit(session, request("r", "test", delayMs=30_000, fail=False))
    await ask(session, "cancel", "r")

    assert (await submission.result)["error"] == "CANCELLED"
