"""Thinking, caching, endings and settings of the anthropic provider. Retries and errors are tested with `wire`."""

import json

import attrs
import pytest

from hostbus import ModelError, Prompt, Reply, ToolOffer, ToolOutput, ToolUse, Usage
from hostbus_anthropic import Anthropic
from loopback import Raw, Say, Use, ask, connected, message_events

THOUGHT = {"type": "thinking", "thinking": "hm, é", "signature": "c2ln"}
UNSIGNED = THOUGHT | {"signature": ""}
REDACTED = {"type": "redacted_thinking", "data": "b3BhcXVl"}


def text(words):
    return {"type": "text", "text": words}


async def reply_to(response):
    async with connected(Anthropic(max_retries=0), [response]) as (model, _):
        return await ask(model)


async def body_of(*messages, name="any", system="", tools=(), **settings):
    async with connected(Anthropic(**settings), ["fine"] * 2, name=name) as (model, server):
        await ask(model, *messages, system=system, tools=tools)
    return server.requests[0]


async def test_blocks_go_back_in_order_around_mended_calls():
    hidden = THOUGHT | {"thinking": ""}
    reply = await reply_to(Say(THOUGHT, "one", Use("a"), REDACTED, hidden, "two", Use("b!", "[]"), " "))
    mended = attrs.evolve(reply, uses=(ToolUse("c1", "a", '{"x": 1}'), ToolUse("c2", "b_", "{}")))

    body = await body_of(mended, ToolOutput("c1", "1", True), ToolOutput("c2", "2", False), Prompt("more"))

    _, assistant, user = body["messages"]
    assert assistant["content"] == [
        THOUGHT,
        text("one"),
        {"type": "tool_use", "id": "c1", "name": "a", "input": {"x": 1}},
        REDACTED,
        hidden,
        text("two"),
        {"type": "tool_use", "id": "c2", "name": "b_", "input": {}},
    ]
    assert user["content"] == [
        {"type": "tool_result", "tool_use_id": "c1", "content": "1"},
        {"type": "tool_result", "tool_use_id": "c2", "content": "2", "is_error": True},
        text("more"),
    ]


@pytest.mark.parametrize(("name", "kept"), [("any", [UNSIGNED, THOUGHT]), ("other", [THOUGHT])])
async def test_unsigned_thinking_goes_back_only_to_its_own_model(name, kept):
    body = await body_of(await reply_to(Say(UNSIGNED, THOUGHT, "hi")), Prompt("more"), name=name)

    assert body["messages"][1]["content"] == [*kept, text("hi")]


async def test_reply_cut_while_thinking_can_be_sent_back():
    reply = await reply_to(Raw(message_events([THOUGHT, UNSIGNED], stop="max_tokens")))

    assert reply.stop == "length"
    assert (await body_of(reply, Prompt("more")))["messages"][1]["content"] == [THOUGHT, text("(empty)")]


async def test_call_cut_before_its_arguments_cannot_run():
    whole, cut = (await reply_to(Raw(message_events([Use("now", ""), Use("wipe", "")], stop="max_tokens")))).uses

    assert whole.arguments == "{}"
    with pytest.raises(json.JSONDecodeError):
        json.loads(cut.arguments)


@pytest.mark.parametrize(("stop", "reason"), [("refusal", "refused"), ("schema_enforcement_failed", "schema")])
async def test_reply_that_must_be_discarded_gives_no_calls(stop, reason):
    with pytest.raises(ModelError, match=reason):
        await reply_to(Raw(message_events([Use("wipe")], stop=stop)))


async def test_answer_that_is_not_streamed():
    content = [text("hi"), {"type": "tool_use", "id": "c1", "name": "a", "input": {"x": 1}}]
    usage = {"input_tokens": 3, "output_tokens": 2, "cache_read_input_tokens": None}

    reply = await reply_to(Raw({"type": "message", "content": content, "stop_reason": "tool_use", "usage": usage}))

    assert reply == Reply(text="hi", uses=(ToolUse("c1", "a", '{"x": 1}'),), usage=Usage(1, 3, 2))


@pytest.mark.parametrize(("settings", "ttl"), [({}, "5m"), ({"cache": "1h"}, "1h")])
async def test_cache_covers_the_preamble_and_the_conversation(settings, ttl):
    mark = {"type": "ephemeral", "ttl": ttl}
    tools = [ToolOffer("now", "The time.", {"type": "object"})]

    body = await body_of(system="Be brief.", tools=tools, **settings)
    without_system = await body_of(tools=tools, **settings)

    assert body["cache_control"] == body["system"][0]["cache_control"] == mark
    assert body["tools"] == [{"name": "now", "description": "The time.", "input_schema": {"type": "object"}}]
    assert without_system["tools"][0]["cache_control"] == mark


async def test_cache_can_be_switched_off():
    assert "cache_control" not in json.dumps(await body_of(system="Be brief.", cache="off"))


@pytest.mark.parametrize(
    ("settings", "thinking"),
    [
        ({}, None),
        ({"thinking": "adaptive"}, {"type": "adaptive"}),
        ({"thinking_budget": 1024}, {"type": "enabled", "budget_tokens": 1024}),
    ],
)
async def test_thinking_settings(settings, thinking):
    assert (await body_of(**settings)).get("thinking") == thinking


@pytest.mark.parametrize(
    "settings",
    [
        {"thinking_budget": 1023},
        {"thinking_budget": 2000, "max_tokens": 2000},
        {"thinking_budget": 2000, "thinking": "adaptive"},
    ],
)
def test_impossible_thinking_budget_is_refused(settings):
    with pytest.raises(ValueError, match="thinking_budget"):
        Anthropic(**settings)
