"""The peers' cases. DBOS has SQLite in WAL mode with synchronous=FULL, as hostbus does, and workflows with no steps."""

import json
import sqlite3
import sys
from typing import Any

from measuring import Figures, add, measure_waiting, time_additions, time_command, time_requests, time_turns, work
lazy import agents
lazy import sqlalchemy
lazy from dbos import DBOS, SetWorkflowID
lazy from fastmcp import FastMCP
lazy from openai.types import responses


def _launch_dbos(synchronous: str = "FULL") -> None:
    def tune(connection: sqlite3.Connection, _: object) -> None:
        connection.executescript(f"PRAGMA journal_mode=WAL; PRAGMA synchronous={synchronous}")

    sqlalchemy.event.listen(sqlalchemy.Engine, "connect", tune)
    DBOS(config={"name": "benchmark", "system_database_url": "sqlite:///dbos.sqlite3", "log_level": "ERROR"})
    DBOS.launch()


async def dbos_async() -> Figures:
    @DBOS.workflow()
    async def workflow(number: int) -> int:
        return work(number)

    async def send(key: str, number: int) -> int:
        with SetWorkflowID(key):
            return await workflow(number)

    _launch_dbos()
    return await time_requests(send)


async def dbos_blocking() -> Figures:
    workflow = DBOS.workflow()(work)

    async def send(key: str, number: int) -> int:
        with SetWorkflowID(key):
            return workflow(number)

    _launch_dbos()
    return await time_requests(send)


async def dbos_waiting() -> Figures:
    @DBOS.workflow()
    async def wait(number: int) -> None:
        work(number)
        await DBOS.recv_async(timeout_seconds=3600)

    _launch_dbos("NORMAL")  # Only memory and idle time are measured.
    return await measure_waiting(lambda number: DBOS.start_workflow_async(wait, number))


async def dbos_import() -> Figures:
    return {"cold": time_command(sys.executable, "-c", "import dbos")}


async def fastmcp() -> Figures:
    server = FastMCP("benchmark")
    server.tool(add)

    async def call(arguments: dict[str, int]) -> int:
        return (await server.call_tool("add", arguments)).structured_content["result"]

    return await time_additions(call)


async def openai_agents() -> Figures:
    replies: list[Any] = []

    class Scripted(agents.Model):
        async def get_response(self, *_: Any, **__: Any) -> agents.ModelResponse:
            return agents.ModelResponse([replies.pop()], agents.Usage(), response_id=None)

        def stream_response(self, *_: Any, **__: Any) -> Any:
            raise NotImplementedError

    agent = agents.Agent(name="benchmark", model=Scripted(), tools=[agents.function_tool(add)])
    content = [responses.ResponseOutputText(type="output_text", text="done", annotations=[])]
    last = responses.ResponseOutputMessage(
        type="message", id="m", role="assistant", status="completed", content=content
    )

    async def run(turns: int) -> list[int]:
        calls = [
            responses.ResponseFunctionToolCall(
                type="function_call", name="add", call_id=f"c{n}", arguments=json.dumps({"a": n, "b": 1})
            )
            for n in range(turns)
        ]
        replies[:] = [last, *reversed(calls)]
        done = await agents.Runner.run(
            agent, "go", max_turns=turns + 1, run_config=agents.RunConfig(tracing_disabled=True)
        )
        return [item.output for item in done.new_items if isinstance(item, agents.ToolCallOutputItem)]

    return await time_turns(run, {10: 30})
