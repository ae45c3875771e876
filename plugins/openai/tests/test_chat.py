"""Reasoning, endings and settings of the openai provider."""

import attrs
import pytest

from hostbus import ModelError, Prompt, ToolOffer, ToolOutput, ToolUse, Usage
from hostbus_openai import OpenAI
from loopback import Loopback, Raw, Say, Use, ask, connected, outputs


def chunk(reason=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": reason}]}


async def reply_to(response, **settings):
    async with connected(OpenAI(max_retries=0, **settings), [response]) as (model, _):
        return await ask(model)


async def sent_back(*parts, to="any"):
    reply = await reply_to(Say(*parts))
    async with connected(OpenAI(), [None, "fine"], name=to) as (model, server):
        await ask(model, reply, Prompt("more"))
    return server.requests[0]["messages"][1]


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
@pytest.mark.parametrize("pieces", [["think", "ing"], [""]])
async def test_reasoning_goes_back_in_its_own_field(field, pieces):
    message = await sent_back(*({field: piece} for piece in pieces), {field: None}, "hi")

    assert message == {"role": "assistant", "content": "hi", field: "".join(pieces)}


async def test_reasoning_is_kept_from_another_model():
    assert await sent_back({"reasoning_content": "hm"}, "hi", to="other") == {"role": "assistant", "content": "hi"}


async def test_reasoning_details_go_back_as_whole_blocks():
    text = {"type": "reasoning.text", "index": 0}
    sealed = [{"type": "reasoning.encrypted", "index": 0, "data": data} for data in "xy"]
    fragments = [text | {"text": "a", "signature": ""}, text | {"text": "b"}, text | {"signature": "s"}]
    fragments += [text | {"text": "c", "signature": "t"}, *sealed]

    message = await sent_back(*({"reasoning_details": [fragment]} for fragment in fragments), "hi")

    assert message["reasoning_details"] == [text | {"text": "ab", "signature": "s"}, fragments[3], *sealed]


async def test_content_parts_go_back_in_order():
    def thinking(*texts):
        return {"type": "thinking", "thinking": [{"type": "text", "text": text} for text in texts]}

    message = await sent_back({"content": [thinking("a")]}, {"content": [thinking("b")]}, "hi")

    assert message["content"] == [thinking("a", "b"), {"type": "text", "text": "hi"}]


async def test_signature_stays_with_its_call_after_the_host_mends_it():
    signature = {"extra_content": {"google": {"thought_signature": "s"}}}
    reply = await reply_to(Say(Use("a"), Use("b!", "[]"), {"tool_calls": [{"index": 1} | signature]}))
    mended = attrs.evolve(reply, uses=(ToolUse("c1", "a", "{}"), ToolUse("c2", "b_", "{}")))
    async with connected(OpenAI(), [None, "fine"]) as (model, server):
        await ask(model, mended, ToolOutput("c1", "1", True), ToolOutput("c2", "2", False))

    assert server.requests[0]["messages"][1]["tool_calls"] == [
        {"id": "c1", "type": "function", "function": {"name": "a", "arguments": "{}"}},
        {"id": "c2", "type": "function", "function": {"name": "b_", "arguments": "{}"}} | signature,
    ]


@pytest.mark.parametrize(
    ("response", "stop"),
    [
        (Raw({"choices": [{"message": {"content": "hi"}}]}), "end"),
        (Raw([chunk("stop", content="hi")]), "end"),
        (Raw([chunk("stop", refusal="hi"), "[DONE]"]), "end"),
        (Raw([chunk("length", content="hi"), chunk(), "[DONE]"]), "length"),
        (Raw({"choices": [{"message": {"content": "hi"}, "finish_reason": "length"}]}), "length"),
    ],
    ids=["whole with no finish reason", "no [DONE]", "refusal", "length", "not streamed"],
)
async def test_complete_reply(response, stop):
    reply = await reply_to(response)

    assert (reply.text, reply.stop, reply.usage) == ("hi", stop, Usage(requests=1))


@pytest.mark.parametrize(
    ("events", "reason"),
    [
        (["[DONE]"], "ended early"),
        ([chunk("", content="hi")], "ended early"),
        ([chunk(tool_calls=[{"function": {"name": "wipe"}}]), "[DONE]"], "ended early"),
        ([chunk(tool_calls=[{"function": {"name": "wipe", "arguments": '{"a'}}]), "[DONE]"], "ended early"),
        ([chunk("content_filter", content="hi"), "[DONE]"], "content filter"),
        ([chunk("insufficient_system_resource", content="hi"), "[DONE]"], "gave up"),
        ([{"choices": [{"error": {"message": "upstream died"}}]}, "[DONE]"], "upstream died"),
        ([{"object": "error", "message": "engine died"}, "[DONE]"], "engine died"),
        ([{"choices": [3]}], "unreadable"),
    ],
)
async def test_incomplete_reply(events, reason):
    with pytest.raises(ModelError, match=reason):
        await reply_to(Raw(events))


async def test_deepseek_cache_hits_are_counted():
    usage = {"prompt_tokens": 9, "completion_tokens": 2, "prompt_cache_hit_tokens": 5, "prompt_tokens_details": None}

    assert (await reply_to(Raw([chunk("stop") | {"usage": usage}]))).usage == Usage(1, 9, 2, 5)


async def test_settings_system_and_tools_reach_the_server():
    async with connected(OpenAI(max_tokens=9, reasoning_effort="low"), ["fine"]) as (model, server):
        await ask(model, system="Be brief.", tools=[ToolOffer("now", "The time.", frozendict(type="object"))])

    tool = {"name": "now", "description": "The time.", "parameters": {"type": "object"}}
    assert server.requests[0] == {
        "model": "any",
        "stream": True,
        "stream_options": {"include_usage": True},
        "max_tokens": 9,
        "reasoning_effort": "low",
        "tools": [{"type": "function", "function": tool}],
        "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "go"}],
    }


async def test_server_of_ones_own_needs_no_key(monkeypatch):
    with Loopback(["fine"]) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.env["OPENAI_BASE_URL"])
        monkeypatch.delenv("OPENAI_API_KEY", raising=False)
        async with OpenAI().hostbus_model("openai", "any") as model:
            assert (await ask(model)).text == "fine"


async def test_text_with_no_finish_reason_is_a_cut_even_in_the_first_reply():
    async with connected(OpenAI(), ["whole"], [Raw([chunk(content="the first ha"), "[DONE]"])]) as (model, _):
        assert (await ask(model)).text == "whole"


async def test_server_that_never_gives_a_finish_reason_needs_the_setting_that_the_error_names():
    events = [{"choices": []}, chunk(content="hi"), "[DONE]"]

    with pytest.raises(ModelError, match="omits_finish_reason: true"):
        await reply_to(Raw(events))
    assert (await reply_to(Raw(events), omits_finish_reason=True)).text == "hi"
    with pytest.raises(ModelError, match=r"ended early$"):
        await reply_to(Raw(events[:-1]), omits_finish_reason=True)


@pytest.mark.parametrize(
    ("count", "reasoning", "sizes"),
    [(128, {}, [128]), (257, {}, [128, 128, 1]), (129, {"reasoning_content": "hm"}, [129])],
)
async def test_reply_goes_back_in_messages_of_at_most_128_calls_unless_it_has_reasoning(count, reasoning, sizes):
    reply = await reply_to(Say(reasoning, "hi", *[Use("a")] * count))
    labels = [use.label for use in reply.uses]
    async with connected(OpenAI(), ["fine"] * 4) as (model, server):
        await ask(model, reply, *(ToolOutput(label, label, True) for label in labels))

    sent = [message for message in server.requests[0]["messages"] if message["role"] == "assistant"]
    assert [len(message["tool_calls"]) for message in sent] == sizes
    assert [message["content"] for message in sent if message["content"]] == ["hi"]
    assert outputs(server.requests[0]) == labels
