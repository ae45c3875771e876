import pytest

from clients.lines import NEW, connected
from hostbus_bus import HandlerError, handler
from kit import Gates, plugin

PRESET = {"plugins": {"bus": True}}
TASKS = {"revision": NEW, "capabilities": {"extensions": {"io.modelcontextprotocol/tasks": {}}}}
A = {"name": "a"}


@pytest.fixture
def gates():
    return Gates(idempotent=True)


@handler
async def broken() -> None:
    raise HandlerError("NO_DISK", "The disk is full.")


@pytest.fixture
async def session(open_session, gates):
    return await open_session(PRESET, plugins=[gates.plugin, plugin(broken)], session="shared")


async def ended(client, task_id):
    while (task := await client.request("tasks/get", taskId=task_id))["status"] == "working":
        pass
    return task


async def test_a_task_outlives_its_server(session, open_session, gates):
    async with connected(session, **TASKS) as client:
        assert "io.modelcontextprotocol/tasks" in client.greeting["capabilities"]["extensions"]
        task = await client.call("gated", A)
        assert (task["resultType"], task["status"]) == ("task", "working")
        assert "joined" in (await client.call("gated", A))["statusMessage"]
    await session.host.close()
    gates.open("a")

    async with connected(await open_session(PRESET, plugins=[gates.plugin], session="shared"), **TASKS) as client:
        task = await ended(client, task["taskId"])

    assert (task["status"], task["result"]["structuredContent"]) == ("completed", {"result": "a done"})


async def test_a_client_that_declares_no_tasks_gets_none(session):
    async with connected(session, wait=0, revision=NEW) as client:
        reply = await client.call("gated", A)

    assert (reply["resultType"], reply["structuredContent"]["state"]) == ("complete", "running")


async def test_cancelling_a_task_stops_its_job(session):
    async with connected(session, **TASKS) as client:
        task_id = (await client.call("gated", A))["taskId"]
        await client.request("tasks/cancel", taskId=task_id)
        assert (await ended(client, task_id))["status"] == "cancelled"
        assert "no task" in (await client.request("tasks/get", taskId="nothing"))["message"]


async def test_the_older_shape_gives_results_failures_and_cancels(session, gates):
    async with connected(session) as client:
        good, bad, stopped = [
            (await client.call(*call, task={}))["task"]["taskId"]
            for call in [("gated", A), ("broken",), ("gated", {"name": "b"})]
        ]
        result = client.request("tasks/result", taskId=good)
        gates.open("a")
        assert (await result)["structuredContent"] == {"result": "a done"}
        assert (await ended(client, bad))["status"] == "failed"
        assert (await client.request("tasks/result", taskId=bad))["structuredContent"]["error"]["code"] == "NO_DISK"
        assert (await client.request("tasks/cancel", taskId=stopped))["status"] == "cancelled"
        assert "INVALID_INPUT" in (await client.call("gated", task={}))["message"]
