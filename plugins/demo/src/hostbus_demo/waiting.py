"""The first part: the program waits, and a request that is sent twice runs once."""

from pathlib import Path
from typing import Any

from hostbus import ToolOutput, ToolUse, open_host
from hostbus.strict_json import loads
from hostbus_bus import Event
from hostbus_script import ScriptedModel, use
from hostbus_terminal import Display, say

type Findings = list[tuple[str, object, object]]  # What was counted, its value, and the right one.

_NOTE = "The program waits, not the model."


def _request(message_id: str, request_id: str, handler: str, **arguments: Any) -> ToolUse:
    envelope = {"protocolVersion": 1, "messageId": message_id, "requestId": request_id, "type": "request"}
    return use("execution_bus", envelope | {"payload": {"handler": handler, "input": arguments}})


async def wait_without_polling(home: Path, workspace: Path) -> Findings:
    say("\n1. The model sends one slow request twice, and reads a file through the bus.")
    (workspace / "note.txt").write_text(_NOTE)
    slow = [_request(message_id, "build", "test", delayMs=1500, fail=False) for message_id in ("m1", "m2")]
    model = ScriptedModel([[*slow, _request("m3", "note", "host.read", file_path="note.txt")], "Done."])
    display, events = Display(), list[object]()
    try:
        async with (
            open_host("xiaohe", home=home, workspace=workspace) as host,
            host.observe(display.hear),
            host.observe(events.append),
        ):
            answer = await (await host.session()).run("Build it, and read the note.", model=model)
    finally:
        display.close()
    *builds, note = [loads(each.text) for each in model.requests[-1].messages if isinstance(each, ToolOutput)]
    starts = [
        each for each in events if isinstance(each, Event) and (each.requestId, each.type) == ("build", "started")
    ]
    return [
        ("calls that got the slow result", sum(build["state"] == "succeeded" for build in builds), 2),
        ("executions of the slow request", len(starts), 1),
        ("the file says", note["result"]["lines"][0]["text"], _NOTE),
        ("model requests", answer.usage.requests, 2),
    ]
