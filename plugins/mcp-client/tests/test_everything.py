import base64

import hostbus
from clients.installed import client_program
from hostbus.testing import eventually
from kit import code

NOTE = f"data:text/plain;base64,{base64.b64encode(b'hello').decode()}"  # Its default would be fetched from the web.
ARGUMENTS = {
    "echo": {"message": "héllo"},
    "get-annotated-message": {"messageType": "success", "includeImage": True},
    "get-resource-links": {"count": 2},
    "get-resource-reference": {"resourceType": "Text", "resourceId": 1},
    "get-structured-content": {"location": "Chicago"},
    "get-sum": {"a": 2, "b": 3},
    "gzip-file-as-resource": {"data": NOTE, "outputType": "resource"},
    "trigger-long-running-operation": {"duration": 0.2, "steps": 4},
    "get-env": {},
    "get-tiny-image": {},
    "toggle-simulated-logging": {},
    "toggle-subscriber-updates": {},
}


async def test_the_tools_of_server_everything_run(with_servers, monkeypatch, capsys):
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    session = await with_servers({"e": {"command": client_program("mcp-server-everything"), "env": {"A": "mine"}}})
    events = []
    session.host.observe(events.append)

    results = {name: await session.call(f"mcp__e__{name}", arguments) for name, arguments in ARGUMENTS.items()}
    values = {name: result.value for name, result in results.items()}

    assert {name: result.error for name, result in results.items() if result.error} == {}
    assert {tool.name[8:] for tool in session.host.tools if tool.name.startswith("mcp__")} == ARGUMENTS.keys()
    assert "simulate-research-query of the MCP server e is left out" in capsys.readouterr().err
    assert values["echo"] == "Echo: héllo"
    assert "is 5" in values["get-sum"]
    assert values["get-structured-content"].keys() == {"temperature", "conditions", "humidity"}
    assert values["get-resource-links"].count("demo://") == 2
    assert base64.b64decode(values["get-tiny-image"]["content"][1]["data"]).startswith(b"\x89PNG")
    assert "mine" in values["get-env"]
    assert "secret" not in values["get-env"]
    await eventually(lambda: {25, 50, 75} <= {each.percent for each in events if isinstance(each, hostbus.Progress)})
    assert code(await session.call("mcp__e__get-sum", {"a": "2", "b": 3})) == "INVALID_INPUT"
