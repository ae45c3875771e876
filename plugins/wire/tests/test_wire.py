"""Retries, errors and streaming, which the two providers share."""

import asyncio
import os
import socket
import subprocess
import sys
import threading

import pytest

from hostbus import ConfigError, ModelError, Prompt, Reply, ToolOutput, ToolUse, Usage
from hostbus_anthropic import Anthropic
from hostbus_openai import OpenAI
from loopback import KEY, Cut, Raw, Say, Use, ask, chat_events, connected, failure, message_events, outputs


@pytest.fixture(params=[OpenAI, Anthropic])
def provider(request):
    return request.param


@pytest.fixture
def events(provider):
    return chat_events if provider is OpenAI else message_events


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr("hostbus_wire.model._backoff", lambda retries: 0)


async def failing(provider, *faults, **settings):
    async with connected(provider(**settings), ["fine"], faults) as (model, server):
        with pytest.raises(ModelError) as caught:
            await ask(model)
    return caught.value, server


def test_loading_a_provider_imports_no_sdk():
    code = """
import sys, hostbus_anthropic, hostbus_openai
assert hostbus_anthropic.Anthropic().hostbus_model("other", "m") is None
assert hostbus_openai.OpenAI().hostbus_model("other", "m") is None
print({"anthropic", "httpx2", "openai"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


async def test_reply_has_its_text_calls_and_tokens(provider):
    shown = []
    async with connected(provider(), [Say("a\u2028é", Use("add", {"a": 1}, "c1"))]) as (model, server):
        reply = await ask(model, on_text=shown.append)

    assert shown == ["a", "\u2028é"]
    assert reply == Reply(text="a\u2028é", uses=(ToolUse("c1", "add", '{"a": 1}'),), usage=Usage(1, 100, 7, 60))
    assert KEY in str(server.headers[0])


@pytest.mark.parametrize("status", [408, 409, 429, 500, 503, 529])
async def test_passing_http_error_is_retried(provider, status):
    async with connected(provider(), ["fine"], [failure(status)] * 2) as (model, server):
        assert (await ask(model)).text == "fine"
    assert server.bodies == [server.bodies[0]] * 3


@pytest.mark.parametrize(
    "wait", [{"retry-after": "121"}, {"retry-after-ms": "121000"}, {"retry-after": "Fri, 01 Jan 2100 00:00:00 GMT"}]
)
async def test_server_that_asks_for_a_wait_of_over_two_minutes_is_not_waited_for(provider, wait):
    error, server = await asyncio.wait_for(failing(provider, Raw({"error": "busy"}, 429, wait)), 30)

    assert (error.message.endswith("HTTP 429: busy"), len(server.requests)) == (True, 1)


@pytest.mark.parametrize("wait", ["0.001", "Sat, 01 Jan 2000 00:00:00 GMT", "soon"])
async def test_short_past_or_unreadable_wait_is_retried(provider, wait):
    async with connected(provider(), ["fine"], [Raw({"error": "busy"}, 429, {"retry-after": wait})]) as (model, _):
        assert (await ask(model)).text == "fine"


@pytest.mark.parametrize("status", [400, 401, 403, 404])
async def test_lasting_http_error_is_not_retried(provider, status):
    error, server = await failing(provider, failure(status, "no such thing"))

    assert error.code == "MODEL_FAILED"
    assert error.message.endswith(f"HTTP {status}: no such thing")
    assert len(server.requests) == 1


@pytest.mark.parametrize("fault", [failure(500), Cut(2)], ids=["http", "cut"])
async def test_retries_stop_at_the_limit(provider, fault):
    _, server = await failing(provider, *[fault] * 4, max_retries=2)

    assert len(server.requests) == 3


@pytest.mark.parametrize("clean", [False, True])
async def test_stream_cut_at_any_event_never_passes_for_a_reply(provider, events, clean):
    parts = ["some text", Use("a", {"x": 1}), Use("b")]
    async with connected(provider(), [Say(*parts)]) as (model, server):
        whole = await ask(model)
        # The last two events only close a reply that has given its reason to stop.
        for keep in range(len(events(parts)) - (2 if provider is OpenAI else 1)):
            server.faults.append(Cut(keep, clean))
            server.requests.clear()
            assert await ask(model) == whole
            assert len(server.requests) == 2


async def test_cut_after_the_last_event_loses_nothing(provider, events):
    async with connected(provider(), [Raw(events(["fine"]), cut=True)]) as (model, server):
        assert (await ask(model)).text == "fine"
    assert len(server.requests) == 1


async def test_second_attempt_starts_a_new_line(provider, events):
    shown = []
    async with connected(provider(), ["fine"], [Raw(events(["lost"])[:-3], cut=True)]) as (model, _):
        reply = await ask(model, on_text=shown.append)

    assert ("".join(shown), reply.text) == ("lost\nfine", "fine")


@pytest.mark.parametrize("error", [{"type": "overloaded_error"}, {"type": "server_error"}, {"code": 429}, "oops"])
async def test_passing_error_inside_a_stream_is_retried(provider, events, error):
    broken = Raw([*events(["lost"])[:3], {"type": "error", "error": error}, "[DONE]"])
    async with connected(provider(), ["fine"], [broken]) as (model, _):
        assert (await ask(model)).text == "fine"


@pytest.mark.parametrize("error", [{"type": "invalid_request_error"}, {"type": "insufficient_quota"}, {"code": 402}])
async def test_lasting_error_inside_a_stream_is_not_retried(provider, error):
    failed, server = await failing(provider, Raw([{"type": "error", "error": error | {"message": "pay up"}}]))

    assert failed.message.endswith("pay up")
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "fault",
    [
        failure(400, "Please shorten it.", code="context_length_exceeded"),
        failure(400, "This model's maximum context length is 262144 tokens."),
        failure(400, "prompt is too long: 213462 tokens > 200000 maximum"),
        failure(400, "input length and max_tokens exceed context limit: 170636 + 34048 > 200000"),
        failure(400, "the request exceeds the available context size", "exceed_context_size_error"),
        failure(400, "Input length 131393 exceeds the maximum allowed input length of 131040 tokens."),
        failure(400, "The input token count (1196265) exceeds the maximum number of tokens allowed (1048575)"),
        failure(400, "Invalid 'messages': array too long. Expected an array with maximum length 2048"),
        Raw("<html>Request Entity Too Large</html>", 413),
        Raw([{"error": {"message": "Prompt too long: 5152 tokens exceeds max_seq_len 2048"}}]),
    ],
)
async def test_long_request_is_context_full(provider, fault):
    error, server = await failing(provider, fault)

    assert (error.code, len(server.requests)) == ("CONTEXT_FULL", 1)


async def test_too_many_tools_names_the_setting_that_chooses_them():
    error, _ = await failing(OpenAI, failure(400, "Invalid 'tools': array too long. Expected maximum length 128."))

    assert (error.code, "`tools.allow`" in error.message) == ("MODEL_FAILED", True)


async def test_gateway_error_shows_the_cause_that_it_wraps():
    error, _ = await failing(OpenAI, failure(400, "Provider returned error", metadata={"raw": "no such region"}))

    assert error.message.endswith("Provider returned error: no such region")


async def test_rate_limit_that_mentions_length_is_not_context_full(provider):
    error, _ = await failing(provider, failure(429, "Slow down, or reduce the length of the messages"), max_retries=0)

    assert error.code == "MODEL_FAILED"


@pytest.mark.parametrize(
    "fault", [failure(401, f"Wrong key\n{KEY}."), Raw(f"<html>\n{KEY}\n{'x' * 9000}"), Raw([{"error": KEY}])]
)
async def test_error_is_one_short_line_without_the_key(provider, fault):
    error, _ = await failing(provider, fault, max_retries=0)

    assert "[key]" in error.message
    assert KEY not in error.message
    assert "\n" not in error.message
    assert len(error.message) < 600


async def test_silent_server_names_the_timeout_setting(provider):
    release = threading.Event()
    async with connected(provider(timeout=0.05, max_retries=0), [lambda _: release.wait() and "late"]) as (model, _):
        try:
            with pytest.raises(ModelError, match="`timeout` setting"):
                await ask(model)
        finally:
            release.set()


async def test_cancelled_request_leaves_the_model_usable(provider):
    arrived, release = threading.Event(), threading.Event()

    def stall(_):
        arrived.set()
        release.wait()
        return "fine"

    async with connected(provider(), [stall]) as (model, _):
        request = asyncio.create_task(ask(model))
        await asyncio.to_thread(arrived.wait)
        request.cancel()
        release.set()
        with pytest.raises(asyncio.CancelledError):
            await request
        assert (await ask(model)).text == "fine"


@pytest.fixture
def open_with(provider, monkeypatch, tmp_path):
    """Open a model with nothing but the given address and key in the provider's variables."""
    name = provider.__name__.lower()
    for variable in [variable for variable in os.environ if variable.startswith(name.upper())]:
        monkeypatch.delenv(variable)
    for variable in ["HOME", "XDG_CONFIG_HOME"]:  # where the anthropic SDK looks for a profile
        monkeypatch.setenv(variable, str(tmp_path))

    def open_model(**variables):
        for suffix, value in variables.items():
            monkeypatch.setenv(f"{name.upper()}_{suffix}", value)
        return provider(max_retries=0).hostbus_model(name, "any")

    return open_model


@pytest.mark.parametrize(
    ("variables", "remedy"),
    [
        ({}, r"set \w+_API_KEY"),
        ({"API_KEY": ""}, r"set \w+_API_KEY"),
        ({"API_KEY": "sk-secret\nsk-secret"}, "line break"),
        ({"API_KEY": "sk-secret", "BASE_URL": "127.0.0.1:1/v1"}, "must start with http"),
        ({"API_KEY": "sk-secret", "BASE_URL": "http://127.0.0.1:port"}, "check"),
    ],
)
async def test_bad_environment_is_refused_on_opening(open_with, variables, remedy):
    with pytest.raises(ConfigError, match=remedy) as caught:
        await open_with(**variables).__aenter__()

    assert "sk-secret" not in caught.value.message


async def test_refused_connection_names_the_server(open_with):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        async with open_with(API_KEY=KEY, BASE_URL=f"http://{address}") as model:
            with pytest.raises(ModelError, match=f"at {address}: cannot connect"):
                await ask(model)


async def test_foreign_empty_and_undecodable_history_is_accepted(provider):
    foreign = Reply(text=" ", uses=(ToolUse("c1", "a", "{}"), ToolUse("c2", "a", "{}")), native={"other": {"x": 1}})
    history = [foreign, ToolOutput("c1", "", True), ToolOutput("c2", "caf\udce9", False), Reply(), Prompt("")]
    async with connected(provider(), [None, None, "fine"]) as (model, server):
        assert (await ask(model, *history)).text == "fine"

    assert outputs(server.requests[0]) == ["(empty)", "caf?"]


async def test_extra_body_adds_replaces_and_removes_fields(provider):
    extra = {"temperature": 0, "model": "other", "max_tokens": None}
    async with connected(provider(max_tokens=9, extra_body=extra), ["fine"]) as (model, server):
        await ask(model)

    [body] = server.requests
    assert (body["temperature"], body["model"], "max_tokens" in body) == (0, "other", False)


async def test_stream_with_the_wrong_content_type_is_read(provider, events):
    async with connected(provider(), [Raw(events(["fine"]), headers={"content-type": "text/plain"})]) as (model, _):
        assert (await ask(model)).text == "fine"
