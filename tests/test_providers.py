"""Both providers through the real host, against a server that checks histories as theirs do."""

import asyncio
import json
import os
import re
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import attrs
import pytest

import hostbus
from hostbus_bus import Context, handler
from loopback import Cut, Loopback, Raw, Say, Use, chat_events, failure, message_events, outputs


@attrs.define(eq=False)
class Work:
    """Handlers that record their runs."""

    marks: list[str] = attrs.Factory(list)
    second_ended: asyncio.Event = attrs.Factory(asyncio.Event)

    @hostbus.hookimpl
    def hostbus_register_handlers(self):
        @handler(name="work.mark")
        async def mark(line: str = "default") -> str:
            """Record a line."""
            self.marks.append(line)
            return f"marked {line}"

        @handler
        async def first(ctx: Context) -> str:
            """End only after `second` has."""
            for percent in range(30):
                ctx.progress(percent, "progress report")
                await asyncio.sleep(0)
            await asyncio.wait_for(self.second_ended.wait(), 30)
            return "first ended"

        @handler
        async def second() -> str:
            """Let `first` end."""
            self.second_ended.set()
            return "second ended"

        return [mark, first, second]


@pytest.fixture(params=["openai", "anthropic"])
def provider(request):
    return request.param


@pytest.fixture
def server(monkeypatch):
    with Loopback() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server
    assert not server.rejections


@pytest.fixture
def work():
    return Work()


@pytest.fixture
def start(provider, server, work, tmp_path):
    """Start a new host on the same store, and yield the same session."""

    @asynccontextmanager
    async def session(**preset):
        path = tmp_path / "preset.yaml"
        plugins = {"bus": True, provider: True}
        path.write_text(json.dumps({"plugins": plugins, "model": f"{provider}:any", "prompt": "Be brief."} | preset))
        async with hostbus.open_host(path, home=tmp_path / "home", workspace=tmp_path, plugins=[work]) as host:
            yield await host.session("test")

    return session


def mark(line, label=None):
    return Use("work_mark", {"line": line}, label)


async def test_two_slow_calls_overlap_and_take_two_model_requests(start, server):
    server.steps = [[Use("first"), Use("second")], "done"]

    async with start() as session:
        answer = await session.run("go")

    assert (answer.text, answer.usage) == ("done", hostbus.Usage(2, 200, 14, 120))
    assert len(server.requests) == 2
    assert outputs(server.requests[1]) == ["first ended", "second ended"]
    assert b"progress report" not in server.bodies[1]


async def test_bad_arguments_get_errors_and_the_good_calls_beside_them_run(start, server, work):
    server.steps = [[Use("work_mark", '{"path":"a'), mark("a")], [mark("b"), Use("work_mark", "[]")], "done"]

    async with start() as session:
        assert (await session.run("go")).text == "done"

    broken, a, b, not_an_object = outputs(server.requests[2])
    assert (work.marks, a, b) == (["a", "b"], "marked a", "marked b")
    assert "not valid JSON" in broken
    assert "object" in not_an_object


async def test_reused_ids_bad_names_and_an_empty_reply_leave_a_history_that_is_accepted(start, server, work):
    server.steps = [[mark("a", "x"), mark("b", "x")], [mark("c", "x"), Use("no such.tool", label="f.n:0")], "", "done"]

    async with start() as session:
        assert (await session.run("go")).text == ""
        assert (await session.run("well?")).text == "done"

    assert sorted(work.marks) == ["a", "b", "c"]


async def test_calls_of_a_reply_that_broke_off_run_once(start, server, work):
    server.steps = [[mark("a"), mark("b")], "done"]
    server.faults.extend([failure(429), Cut(6)])

    async with start() as session:
        assert (await session.run("go")).text == "done"

    assert (sorted(work.marks), len(server.requests)) == (["a", "b"], 4)


async def test_call_cut_by_the_token_limit_does_not_run_on_its_defaults(start, server, work, provider):
    parts = [mark("a"), Use("work_mark", "")]
    chat = [*chat_events(parts)[:-3], {"choices": [{"finish_reason": "length"}]}]
    server.steps = [Raw(chat if provider == "openai" else message_events(parts, stop="max_tokens")), "done"]

    async with start() as session:
        await session.run("go")

    assert work.marks == ["a"]


async def test_reasoning_goes_back_unchanged_and_in_order_after_a_restart(start, server, provider):
    reasoning = {"reasoning_content": "hm, é\n", "reasoning_details": [{"type": "reasoning.encrypted", "data": "eA"}]}
    signed = {"type": "thinking", "thinking": "hm, é\n", "signature": "c2ln"}
    redacted = {"type": "redacted_thinking", "data": "eA"}
    call = mark("a", "c1")
    if provider == "openai":
        step = Say(reasoning, "Marking.", call)
        sent = {"id": "c1", "type": "function", "function": {"name": "work_mark", "arguments": call.text}}
        expected = {"content": "Marking.", **reasoning, "tool_calls": [sent]}
    else:
        step = Say(signed, "Marking.", redacted, call)
        sent = {"type": "tool_use", "id": "c1", "name": "work_mark", "input": call.arguments}
        expected = {"content": [signed, {"type": "text", "text": "Marking."}, redacted, sent]}
    server.steps = [step, "done", "again"]

    for prompt in ["go", "more"]:
        async with start() as session:
            await session.run(prompt)

    for body in server.requests[1:]:
        reply = next(message for message in body["messages"] if message["role"] == "assistant")
        assert reply == {"role": "assistant"} | expected
    assert len(server.requests) == 3


async def test_each_request_begins_with_the_bytes_of_the_last_across_restarts(start, server):
    server.steps = [[mark("é"), Use("work_mark", '{"z":  1.0, "a"')], [mark("b")], "done", "again"]

    async with start(turn_limit=2) as session:
        with pytest.raises(hostbus.ModelError, match="no answer"):
            await session.run("go")
    async with start() as session:
        await session.resume()
    async with start() as session:
        await session.run("more")

    assert len(server.bodies) == 4
    for earlier, later in zip(server.bodies, server.bodies[1:], strict=False):
        assert later.startswith(earlier.removesuffix(b"]}"))


async def test_session_can_change_provider(start, server, provider):
    other, thought = {
        "openai": ("anthropic", {"type": "thinking", "thinking": "private", "signature": "c2ln"}),
        "anthropic": ("openai", {"reasoning_content": "private"}),
    }[provider]
    server.steps = [Say(thought, mark("a")), "done", "again"]

    async with start() as session:
        await session.run("go", model=f"{other}:any")
        assert (await session.run("more", model=f"{provider}:any")).text == "again"

    assert outputs(server.requests[2]) == ["marked a"]
    assert [b"private" in body for body in server.bodies] == [False, True, False]


def test_missing_key_is_one_line_and_exit_code_2(provider, server, tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("OPENAI", "ANTHROPIC"))}
    environment |= dict.fromkeys(["HOME", "XDG_CONFIG_HOME", "HOSTBUS_HOME"], str(tmp_path))
    # Only OpenAI's own address needs a key. The proxy keeps a wrongly made request on this machine.
    environment |= {"ANTHROPIC_BASE_URL": server.url, "https_proxy": server.url, "HTTPS_PROXY": server.url}
    command = [Path(sys.executable).with_name("hostbus"), "run", "go", "--model", f"{provider}:any"]

    done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=60)

    assert (done.returncode, done.stdout, server.requests) == (2, "", [])
    assert f"set {provider.upper()}_API_KEY" in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr


async def test_reasoning_signed_for_another_history_is_dropped_once_and_for_all(start, server, provider):
    def thoughts_in(body):
        return re.findall(r"thought \d", json.dumps(body["messages"]))

    def step(number):
        def answer(body):
            if "thought 0" in thoughts_in(body) and "Be slow." in json.dumps(body):
                return failure(400, "messages.1.content.0: Invalid `signature` in `thinking` block.")
            words = f"thought {number}"
            signed = {"type": "thinking", "thinking": words, "signature": "c2ln"}
            return Say(signed if provider == "anthropic" else {"reasoning": words}, f"answer {number}")

        return answer

    server.steps = list(map(step, range(3)))

    for number, system in enumerate(["Be brief.", "Be slow.", "Be slow."]):
        async with start(prompt=system) as session:
            assert (await session.run("go")).text == f"answer {number}"

    assert list(map(thoughts_in, server.requests)) == [[], ["thought 0"], [], ["thought 1"]]
    assert server.bodies[3].startswith(server.bodies[2].removesuffix(b"]}"))
