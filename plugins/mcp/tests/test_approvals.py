import re

import pytest

import hostbus
from clients.lines import NEW, OLD, connected
from hostbus import Ask
from hostbus.testing import eventually
from hostbus_approvals import decide, waiting
from hostbus_mcp.exchange import Elicitation
from kit import Gates, plugin

A = {"name": "a"}
FORMS = {"elicitation": {"form": {}}}
YES = {"action": "accept", "content": {"approve": True}}


@pytest.fixture
def gates():
    gates = Gates()
    gates.open("a", "b")
    return gates


@pytest.fixture
async def session(open_session, gates):
    async def pre_execute(call):
        return Ask("it is production") if call.tool == "gated" else None

    plugins = [gates.plugin, plugin(pre_execute=pre_execute), Elicitation()]
    return await open_session({"plugins": {"bus": True, "approvals": True}}, plugins=plugins)


async def answered(client, answer):
    """The question, and the call's result once it has had *answer*."""
    reply = client.call("gated", A)
    if client.revision == NEW:
        [(name, question)] = (await reply)["inputRequests"].items()
        reply = client.call("gated", A, inputResponses={name: answer})
    else:
        [question] = await eventually(lambda: client.heard)
        client.send(id=question["id"], result=answer)
    return question["params"]["message"], (await reply)["structuredContent"]


@pytest.mark.parametrize("revision", [OLD, NEW])
async def test_a_yes_in_the_client_runs_the_call(session, gates, revision):
    async with connected(session, revision=revision, capabilities=FORMS) as client:
        message, fields = await answered(client, YES)

    assert "it is production" in message
    assert (fields, gates.started) == ({"result": "a done"}, ["a"])
    assert not await waiting(session.host.store)


@pytest.mark.parametrize("revision", [OLD, NEW])
@pytest.mark.parametrize(
    ("answer", "code"),
    [
        ({"action": "decline"}, "DENIED"),
        ({"action": "accept", "content": {"approve": False}}, "DENIED"),
        ({"action": "accept", "content": {"approve": "true"}}, "DENIED"),
        ({"action": "accept"}, "DENIED"),
        ({"action": "cancel"}, "APPROVAL_REQUIRED"),
    ],
)
async def test_nothing_but_a_yes_does(session, gates, revision, answer, code):
    async with connected(session, revision=revision, capabilities=FORMS) as client:
        _, fields = await answered(client, answer)

    assert (fields["error"]["code"], gates.started) == (code, [])


async def test_a_yes_counts_only_for_the_call_that_was_shown(session, gates):
    async with connected(session, revision=NEW, capabilities=FORMS) as client:
        [name] = (await client.call("gated", A))["inputRequests"]
        other = await client.call("gated", {"name": "b"}, inputResponses={name: YES})

    assert (other["resultType"], gates.started) == ("input_required", [])


@pytest.mark.parametrize("capabilities", [{}, {"elicitation": {"url": {}}}, FORMS], ids=["none", "urls", "unanswered"])
async def test_without_an_answer_the_result_names_the_command(session, gates, capabilities):
    async with connected(session, wait=0.2, capabilities=capabilities) as client:
        message = (await client.fields("gated", **A))["error"]["message"]
        assert not gates.started
        await decide(session.host.store, re.search(r"hostbus approve (\w+)", message)[1], True)
        await client.call("gated", A)
        await gates.entered("a")


async def test_a_plain_call_that_was_left_unapproved_is_not_joined(open_session):
    @hostbus.tool
    async def publish() -> str:
        return "published"

    async def pre_execute(call):
        return Ask("it is public")

    plugins = [plugin(publish, pre_execute=pre_execute), Elicitation()]
    session = await open_session({"plugins": {"approvals": True}}, plugins=plugins)
    async with connected(session, capabilities=FORMS) as client:
        client.call("publish")
        await eventually(lambda: client.heard)
        await client.cancel()
        await eventually(lambda: not session.host.pipeline.in_flight)
        [request] = await waiting(session.host.store)
        await decide(session.host.store, request.id, True)

        assert await client.fields("publish") == {"result": "published"}
