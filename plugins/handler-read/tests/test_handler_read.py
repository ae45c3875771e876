import asyncio

import pytest

import hostbus
from hostbus_bus import submit
from kit import ask, code, plugin, request, send


async def test_it_returns_numbered_lines(open_session, tmp_path):
    (tmp_path / "a.txt").write_text("".join(f"{n}\tvalue\n" for n in range(1, 151)))
    session = await open_session("xiaohe")

    default = await session.call("host.read", {"file_path": "a.txt"})
    window = await session.call("host.read", {"file_path": "a.txt", "offset": 149, "limit": 5})

    assert [line["number"] for line in default.value["lines"]] == list(range(1, 101))
    assert "truncated" not in default.value
    lines = [{"number": 149, "text": "149\tvalue"}, {"number": 150, "text": "150\tvalue"}]
    assert window.value == {"path": "a.txt", "offset": 149, "lines": lines}


@pytest.mark.parametrize("widths", [[1000] * 100, [20_000, 1], [1, 20_000]], ids=["page", "first line", "last line"])
async def test_it_says_when_the_lines_asked_for_did_not_fit(open_session, tmp_path, widths):
    (tmp_path / "a.txt").write_text("".join("x" * width + "\n" for width in widths))
    session = await open_session("xiaohe")

    result = await session.call("host.read", {"file_path": "a.txt", "limit": len(widths)})

    assert [len(line["text"]) for line in result.value["lines"]] != widths
    assert result.value["truncated"] is True


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"limit": 1}, "INVALID_READ_INPUT"),
        ({"file_path": 1}, "INVALID_READ_INPUT"),
        ({"file_path": "a", "offset": 0}, "INVALID_READ_INPUT"),
        ({"file_path": "a", "limit": 0}, "INVALID_READ_INPUT"),
        ({"file_path": "a", "cwd": "/"}, "INVALID_READ_INPUT"),
        ({"file_path": "a", "limit": 101}, "READ_LIMIT"),
    ],
)
async def test_wrong_input_has_its_own_codes(open_session, arguments, expected):
    assert code(await send(await open_session("xiaohe"), request("r", "host.read", **arguments))) == expected


async def test_a_failure_gives_the_reason(open_session):
    result = await (await open_session("xiaohe")).call("host.read", {"file_path": "missing.txt"})

    assert (code(result), "missing.txt" in result.error.message) == ("HOST_READ_FAILED", True)


@pytest.mark.parametrize("change", ["policy", "folder"])
async def test_it_reads_under_the_policy_and_folder_of_the_moment_it_leaves_the_queue(open_session, tmp_path, change):
    for folder in (tmp_path, tmp_path / "later"):
        folder.mkdir(exist_ok=True)
        (folder / "a.txt").write_text(folder.name)
    denied = set()
    guard = plugin(pre_execute=lambda call: hostbus.Deny("not now") if call.tool in denied and call.parent else None)
    session = await open_session("xiaohe", plugins=[guard])
    for name in "ab":
        await submit(session, request(name, "test", delayMs=30_000, fail=False))
    reading = await submit(session, request("r", "host.read", file_path="a.txt"))

    if change == "policy":
        denied.add("read")
    session.workspace = tmp_path / "later"
    await ask(session, "cancel", "a")

    snapshot = await reading.result
    if change == "policy":
        assert (snapshot["error"], "not now" in snapshot["message"]) == ("HOST_READ_FAILED", True)
    else:
        assert snapshot["result"]["lines"] == [{"number": 1, "text": "later"}]


async def test_a_cancel_is_confirmed(open_session):
    async def hold(call):
        if call.tool == "read":
            await asyncio.Event().wait()

    session = await open_session("xiaohe", plugins=[plugin(pre_execute=hold)])
    reading = await submit(session, request("r", "host.read", file_path="a.txt"))
    await ask(session, "cancel", "r")

    assert (await reading.result)["state"] == "cancelled"
