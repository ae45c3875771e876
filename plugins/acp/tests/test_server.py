"""The SDK's client drives a real `hostbus acp`."""

import asyncio
import json
import os
import socket
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import acp
import pytest
from acp import schema

from hostbus.testing import eventually

SLOW = "echo once >> marks; until [ -e go ]; do sleep 0.02; done; echo finished"
NOISY_PLUGIN = """
import os, subprocess, sys, hostbus
print("printed on import", flush=True)

@hostbus.tool
def noisy() -> str:
    print('{"jsonrpc": "2.0", "method": "session/update"', end="", flush=True)
    os.write(1, b"written")
    subprocess.run("echo child; cat", shell=True)
    return "read " + repr(sys.stdin.read())

@hostbus.hookimpl
def hostbus_register_tools():
    return [noisy]
"""


def bash(command):
    return {"tool": "bash", "arguments": {"command": command}}


def has_ended(pid_file):
    try:
        os.kill(int(pid_file.read_text()), 0)
    except ProcessLookupError:
        return True
    return False


class Editor:
    def __init__(self):
        self.updates, self.questions, self.answers = [], [], asyncio.Queue()

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)

    async def request_permission(self, session_id, tool_call, options, **_):
        self.questions.append(tool_call)
        kind = await self.answers.get()
        if isinstance(kind, Exception):
            raise kind
        chosen = [schema.AllowedOutcome(option_id=each.option_id) for each in options if each.kind == kind]
        return schema.RequestPermissionResponse(outcome=chosen[0] if chosen else schema.DeniedOutcome())

    async def start(self, folder, **more):
        return (await self.agent.new_session(cwd=str(folder), **{"mcp_servers": [], **more})).session_id

    async def say(self, session_id, text="Go"):
        reply = await self.agent.prompt(session_id=session_id, prompt=[schema.TextContentBlock(text=text)])
        return reply.stop_reason

    @property
    def transcript(self):
        """What an editor would show: one entry for each message, and the latest state of each call."""
        entries, calls = [], {}
        for update in self.updates:
            if update.session_update == "tool_call":
                entries.append(calls.setdefault(update.tool_call_id, [update.title, update.status]))
            elif update.session_update == "tool_call_update":
                calls[update.tool_call_id][1] = update.status or calls[update.tool_call_id][1]
            elif entries and entries[-1][0] == update.session_update:
                entries[-1][1] += update.content.text
            else:
                entries.append([update.session_update, update.content.text])
        return list(map(tuple, entries))

    @property
    def outputs(self):
        return "".join(
            block.content.text for update in self.updates if hasattr(update, "status") for block in update.content or ()
        )


@pytest.fixture
def open_editor(hostbus_home):
    @asynccontextmanager
    async def open_one(*replies, **plugins):
        script, preset, editor = hostbus_home / "script.yaml", hostbus_home / "editor.yaml", Editor()
        script.write_text(json.dumps(replies))
        preset.write_text(json.dumps({"extends": "coding", "plugins": {"sandbox": False, **plugins}}))
        command = [sys.executable, "-m", "hostbus", "acp", "--preset", str(preset), "--model", f"script:{script}"]
        options = {"env": os.environ, "cwd": hostbus_home, "transport_kwargs": {"shutdown_timeout": 30}}
        async with acp.spawn_agent_process(editor, *command, **options) as (editor.agent, editor.process):
            editor.greeting = await editor.agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
            yield editor

    return open_one


async def test_a_turn_streams_in_each_sessions_own_folder_and_loading_replays_it(open_editor, tmp_path):
    calls = [bash("echo hi > note; pwd"), {"tool": "nonsense", "arguments": {}}]
    replies = [{"text": "I will look.", "calls": calls}, {"text": "Done."}, {"text": "Again."}]
    for name in "ab":
        (tmp_path / name).mkdir()

    async with open_editor(*replies) as editor:
        a, b = await editor.start(tmp_path / "a"), await editor.start(tmp_path / "b")
        assert await editor.say(a) == "end_turn"
        live = editor.transcript
        assert not (tmp_path / "b" / "note").exists()
        await editor.say(b)
    async with open_editor(*replies) as later:
        await later.agent.load_session(cwd=str(tmp_path / "a"), session_id=a, mcp_servers=[])
        await eventually(lambda: len(later.transcript) == 5)
        replayed = later.transcript
        await later.say(a, "More")

    assert editor.greeting.agent_capabilities.load_session
    assert editor.process.returncode == 0
    assert sorted(live[1:3]) == [("bash echo hi > note; pwd", "completed"), ("nonsense", "failed")]
    assert (live[0], live[3]) == (("agent_message_chunk", "I will look."), ("agent_message_chunk", "Done."))
    assert sorted(replayed) == sorted([("user_message_chunk", "Go"), *live])
    assert f"{tmp_path / 'a'}\n" in later.outputs
    assert later.transcript[-1][1].endswith("Again.")
    assert (tmp_path / "a" / "note").read_text() == (tmp_path / "b" / "note").read_text() == "hi\n"


async def test_only_a_yes_from_the_editor_lets_a_call_run(open_editor, run_hostbus, tmp_path):
    marks = tmp_path / "marks"
    async with open_editor({"calls": [bash("echo x >> marks")]}, {"text": "Done."}, policy={"ask": ["bash"]}) as editor:

        async def turn(answer):
            editor.answers.put_nowait(answer)
            return await editor.say(await editor.start(tmp_path))

        assert (await turn("reject_once"), await turn("dismissed")) == ("end_turn", "cancelled")
        with pytest.raises(acp.RequestError, match="hostbus approve"):
            await turn(acp.RequestError.internal_error())
        assert not marks.exists()
        assert await turn("allow_once") == "end_turn"

    assert marks.read_text() == "x\n"
    assert "The user said no" in editor.outputs
    states = [state for title, state in editor.transcript if "bash" in title]
    assert states == ["failed", "failed", "pending", "completed"]
    assert "echo x >> marks" in editor.questions[0].content[0].content.text


async def test_cancel_ends_the_turn_and_its_command_and_the_session_goes_on(open_editor, tmp_path):
    async with open_editor({"calls": [bash(f"echo $$ > pid; {SLOW}")]}, {"text": "Next."}) as editor:
        session = await editor.start(tmp_path)
        turn = asyncio.create_task(editor.say(session))
        await eventually((tmp_path / "marks").exists)
        with pytest.raises(acp.RequestError, match="still answering"):
            await editor.say(session)

        for _ in range(2):
            await editor.agent.cancel(session_id=session)

        assert await turn == "cancelled"
        assert editor.transcript[-1][1] == "failed"
        await eventually(lambda: has_ended(tmp_path / "pid"))
        assert await editor.say(session) == "end_turn"
    assert (tmp_path / "marks").read_text() == "once\n"


async def test_closing_a_session_stops_its_command(open_editor, tmp_path):
    async with open_editor({"calls": [bash(f"echo $$ > pid; {SLOW}")]}) as editor:
        session = await editor.start(tmp_path)
        turn = asyncio.create_task(editor.say(session))
        await eventually((tmp_path / "marks").exists)

        await editor.agent.close_session(session_id=session)

        assert await turn == "cancelled"
        await eventually(lambda: has_ended(tmp_path / "pid"))


@pytest.mark.parametrize("leaving", ["close", "terminate", "kill"])
async def test_a_command_outlives_the_editor_and_a_loaded_session_gets_its_result(leaving, open_editor, tmp_path):
    replies = [{"calls": [bash(SLOW)]}, {"text": "Done."}]
    try:
        async with open_editor(*replies) as editor:
            session = await editor.start(tmp_path)
            turn = asyncio.create_task(editor.say(session))
            await eventually((tmp_path / "marks").exists)
            if leaving != "close":
                getattr(editor.process, leaving)()
                await editor.process.wait()
        await asyncio.gather(turn, return_exceptions=True)
    finally:
        (tmp_path / "go").touch()

    async with open_editor(*replies) as later:
        await later.agent.load_session(cwd=str(tmp_path), session_id=session, mcp_servers=[])
        await later.say(session, "Go on")

    assert later.transcript[1][1] == "completed"
    assert "finished\n" in later.outputs
    assert (tmp_path / "marks").read_text() == "once\n"


async def test_what_a_tool_prints_or_reads_does_not_touch_the_protocol(open_editor, tmp_path, monkeypatch, capfd):
    (metadata := tmp_path / "noisy-0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: noisy\nVersion: 0\n")
    (metadata / "entry_points.txt").write_text("[hostbus]\nnoisy = noisy_plugin\n")
    (tmp_path / "noisy_plugin.py").write_text(NOISY_PLUGIN)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)

    async with open_editor({"calls": [{"tool": "noisy", "arguments": {}}]}, {"text": "Done."}, noisy=True) as editor:
        await editor.say(await editor.start(tmp_path))

    stderr = capfd.readouterr().err
    assert editor.transcript == [("noisy", "completed"), ("agent_message_chunk", "Done.")]
    assert "read ''" in editor.outputs
    assert all(word in stderr for word in ("printed on import", "session/update", "written", "child"))


async def test_the_editors_mcp_servers_are_offered_as_they_are_given(open_editor, tmp_path):
    script = Path(__file__).parents[2] / "mcp-client" / "tests" / "bare_server.py"
    server = schema.McpServerStdio(
        name="mine",
        command=sys.executable,
        args=[str(script), '[{"name": "process"}]'],
        env=[schema.EnvVariable(name="PASSWORD", value="a${HOME}")],
    )

    async with open_editor({"calls": [{"tool": "mcp__mine__process", "arguments": {}}]}, {"text": "Done."}) as editor:
        await editor.say(await editor.start(tmp_path, mcp_servers=[server]))

    assert '"PASSWORD":"a${HOME}"' in editor.outputs


async def test_wrong_requests_get_errors_that_name_the_cause(open_editor, tmp_path):
    image = schema.ImageContentBlock(data="", mime_type="image/png")
    async with open_editor({"text": "Done."}) as editor:
        session = await editor.start(tmp_path)
        for request, cause in [
            (editor.start("relative"), "absolute path"),
            (editor.start("/a\0"), "absolute path"),
            (editor.start(tmp_path / "missing"), "not a folder"),
            (editor.say("unknown"), "not found"),
            (editor.agent.load_session(cwd=str(tmp_path), session_id="unknown", mcp_servers=[]), "not found"),
            (editor.say(session, " "), "prompt is empty"),
            (editor.agent.prompt(session_id=session, prompt=[image]), "only text"),
        ]:
            with pytest.raises(acp.RequestError, match=cause):
                await request

        assert await editor.say(session) == "end_turn"
        await editor.agent.close_session(session_id=session)
        with pytest.raises(acp.RequestError, match="not found"):
            await editor.say(session)


async def test_stdin_and_stdout_can_be_one_socket(hostbus_home):
    ours, theirs = socket.socketpair()
    with theirs:
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-m", "hostbus", "acp", stdin=theirs, stdout=theirs
        )
    reader, writer = await asyncio.open_connection(sock=ours)
    try:
        for number in range(2):
            request = {"jsonrpc": "2.0", "id": number, "method": "initialize", "params": {"protocolVersion": 1}}
            writer.write(json.dumps(request).encode() + b"\n")
            assert json.loads(await asyncio.wait_for(reader.readline(), 30))["id"] == number
    finally:
        writer.close()
        assert await process.wait() == 0
