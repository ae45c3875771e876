"""Images in tool results, through both providers."""

import json

import pytest

from hostbus import Image, ModelError, Reply, ToolOutput, ToolUse
from hostbus_anthropic import Anthropic
from hostbus_openai import OpenAI
from loopback import Cut, ask, connected, failure

HISTORY = (
    Reply(uses=(ToolUse("a", "plot", "{}"), ToolUse("b", "plot", "{}"))),
    ToolOutput("a", "first", True, (Image("image/png", "UE5H"),)),
    ToolOutput("b", "second", True),
)


async def sent(provider):
    async with connected(provider, [None, "seen"]) as (model, server):
        await ask(model, *HISTORY)
    (request,) = server.requests
    return request["messages"]


async def test_chat_completions_gets_images_after_all_the_results():
    messages = await sent(OpenAI())

    assert [message["role"] for message in messages] == ["user", "assistant", "tool", "tool", "user"]
    assert messages[-1]["content"][1:] == [{"type": "image_url", "image_url": {"url": "data:image/png;base64,UE5H"}}]


async def test_the_messages_api_gets_images_inside_their_result():
    first, second = (await sent(Anthropic()))[-1]["content"]

    source = {"type": "base64", "media_type": "image/png", "data": "UE5H"}
    assert first["content"] == [{"type": "text", "text": "first"}, {"type": "image", "source": source}]
    assert second["content"] == "second"


@pytest.mark.parametrize("provider", [OpenAI, Anthropic])
@pytest.mark.parametrize("status", [400, 413, 500])
async def test_a_model_that_cannot_see_gets_a_note_instead(provider, status):
    async with connected(provider(max_retries=0), [None, "fine"], [failure(status)]) as (model, server):
        assert [(await ask(model, *HISTORY)).text for _ in range(2)] == ["fine", "fine"]

    bodies = [json.dumps(request) for request in server.requests]
    assert ["UE5H" in body for body in bodies] == [True, False, False]
    assert "were left out" in bodies[-1]


async def test_a_failure_that_images_did_not_cause_does_not_cost_them():
    async with connected(OpenAI(max_retries=0), [None, "fine"], [failure(500)] * 2) as (model, server):
        with pytest.raises(ModelError):
            await ask(model, *HISTORY)
        await ask(model, *HISTORY)

    assert "UE5H" in json.dumps(server.requests[-1])


@pytest.mark.parametrize("provider", [OpenAI, Anthropic])
@pytest.mark.parametrize("fault", [failure(429), failure(503), failure(529), Cut(2)])
async def test_an_outage_does_not_cost_the_images(provider, fault):
    async with connected(provider(max_retries=0), [None, "fine"], [fault]) as (model, server):
        with pytest.raises(ModelError):
            await ask(model, *HISTORY)
        await ask(model, *HISTORY)

    assert [b"UE5H" in body for body in server.bodies] == [True, True]


@pytest.mark.parametrize(
    ("refused", "kept"),
    [({"UE5H", "TkVX"}, {"TkVX"}), ({"UE5H"}, {"TkVX"}), ({"TkVX"}, {"UE5H"})],
    ids=["too many", "a bad old one", "a bad new one"],
)
async def test_a_limit_on_images_costs_the_old_or_the_new_but_not_both(refused, kept):
    def images_in(body):
        return {data for data in ("UE5H", "TkVX") if data in json.dumps(body)}

    def answer(body):
        return failure(400, "image dimensions exceed max allowed size") if refused <= images_in(body) else "fine"

    newest = Reply(uses=(ToolUse("c", "plot", "{}"),)), ToolOutput("c", "third", True, (Image("image/png", "TkVX"),))
    async with connected(Anthropic(), [None, None, answer]) as (model, server):
        await ask(model, *HISTORY, *newest)
        server.requests.clear()
        await ask(model, *HISTORY, *newest)

    assert list(map(images_in, server.requests)) == [kept]
