"""Tools in a cell."""

import asyncio
import sys
from pathlib import Path

import hostbus
from hostbus_script import ScriptedModel, use
from kit import plugin, request


async def test_one_cell_runs_200_calls_together_with_two_model_requests(opened):
    everyone = asyncio.Barrier(200)

    @hostbus.tool(name="odd-name")
    async def double(number: int) -> int:
        """Double it."""
        await everyone.wait()
        return 2 * number

    cell = (
        "import asyncio\nawait asyncio.gather(*(tool['odd-name'](number=n) for n in range(200))) == [*range(0,400,2)]"
    )
    model = ScriptedModel([[use("eval", {"code": cell})], lambda request: request.messages[-1].text])
    async with opened(plugin(double)) as session:
        answer = await session.run("Go", model=model)
        logged = session.host.store.read("SELECT count(*) FROM calls WHERE tool = 'odd-name' AND parent IS NOT NULL")

    assert answer.text == '{"output":"","value":"True"}'
    assert (len(model.requests), logged[0][0]) == (2, 200)


async def test_calls_pass_the_same_door(opened, run, tmp_path):
    def pre_execute(call):
        return {"write": hostbus.Deny("not today"), "glob": hostbus.Ask("sure?")}.get(call.tool)

    asked = []
    rules = plugin(pre_execute=pre_execute, approve=lambda call: asked.append(call.tool) or True)
    (tmp_path / "a.txt").write_text("hello")
    async with opened(rules, preset={"tools": {"deny": ["bash"]}}) as session:

        async def refusal(call):
            return await run.value(session, f"try: await {call}\nexcept ToolCallError as e: c = e.code, e.message\nc")

        assert "hello" in await run.value(session, "import pathlib\nawait tool.read(file_path=pathlib.Path('a.txt'))")
        assert "not today" in await refusal("tool.write(file_path='b', content='')")
        assert not (tmp_path / "b").exists()
        assert "INVALID_INPUT" in await refusal("tool.read(file_path=1)")
        assert "ARGUMENTS_TOO_LARGE" in await refusal("tool.read(file_path='x' * 2_000_000)")
        assert "a.txt" in await run.value(session, "await tool.glob(pattern='*')")
        assert asked == ["glob"]
        uncaught = await run(session, "await tool.read(file_path='nope')")
        assert uncaught["error"].startswith("ToolCallError: read: NOT_FOUND")

        assert await run.value(session, "[name in dir(tool) for name in ('read', 'bash', 'eval')]") == str(
            [True, False, False]
        )
        assert (await run(session, "tool.bash"))["error"].startswith("AttributeError")
        assert "DENIED" in await refusal(f"tool.execution_bus({request('r1', 'bash', command='true')})")
        assert "another cell" in await refusal(f"tool.execution_bus({request('r2', 'eval', code='1')})")
        assert (await session.call("execution_bus", request("r3", "eval", code="1"))).value["state"] == "succeeded"
        assert "await tool.read(file_path: str, offset: int = ..." in (await run(session, "help(tool.read)"))["output"]


async def test_tools_that_come_later_are_there_and_calls_end_with_their_cell(opened, run):
    stopped = []

    @hostbus.tool
    async def hang() -> None:
        """Wait for ever."""
        try:
            await asyncio.Event().wait()
        finally:
            stopped.append(True)

    async with opened() as session:
        await run(session, "import asyncio")
        session.host.tools.add(hang)
        gave_up = await run(session, "await asyncio.wait_for(tool.hang(), 0.3)")
        assert gave_up["error"] == "TimeoutError"
        assert stopped == [True]

        left = await run(session, "task = asyncio.create_task(tool.hang())\nawait asyncio.sleep(0.3)")
        assert "were cancelled: 1" in left["note"]
        assert stopped == [True, True]
        assert "cannot outlast its cell" in (await run(session, "await task"))["error"]


async def test_eval_alone_has_the_other_tools_in_the_prompt_and_asks_side_questions(opened):
    class Model:
        def __init__(self):
            self.requests = []

        async def reply(self, request, on_text):
            self.requests.append(request)
            if not request.tools:
                return hostbus.Reply(text=request.messages[0].text.upper())
            if len(request.messages) > 1:
                return hostbus.Reply(text=request.messages[-1].text)
            return hostbus.Reply(uses=(use("eval", {"code": "await tool.llm_completion(prompt='aside')"}),))

    async with opened(alone=True, preset={"tools": {"deny": ["bash"]}}) as session:
        answer = await session.run("Go", model=(model := Model()))

    assert "'ASIDE'" in answer.text
    assert [offer.name for offer in model.requests[0].tools] == ["eval"]
    assert "await tool.read(file_path: str" in model.requests[0].system
    assert "tool.bash" not in model.requests[0].system


async def test_a_cell_calls_an_mcp_server(open_session, run, tmp_path):
    server = Path(tmp_path, "server.py")
    server.write_text(
        "from mcp.server import MCPServer\n"
        "server = MCPServer('sums')\n"
        "@server.tool()\n"
        "def add(a: int, b: int) -> int: return a + b\n"
        "server.run()"
    )
    servers = {"sums": {"command": sys.executable, "args": [str(server)]}}
    session = await open_session({"extends": "code", "plugins": {"mcp-client": {"servers": servers}}})

    assert "42" in await run.value(session, "await tool[next(n for n in tool if n.endswith('add'))](a=40, b=2)")
