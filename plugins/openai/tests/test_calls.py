"""The ways in which Chat Completions servers stream tool calls."""

import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hostbus_openai import OpenAI
from hostbus_openai.calls import Calls
from loopback import Raw, ask, connected

A, B = '{"p":"a"}', '{"p":"b"}'
ONE = [("x", "read", A)]
TWO = [("x", "read", A), ("y", "read", B)]
UNLABELLED = [("", "read", A), ("", "read", B)]


def piece(index=None, label=None, name=None, arguments=None):
    return {"index": index, "id": label, "function": {"name": name, "arguments": arguments}}


def stream(fragments, reason="tool_calls"):
    chunks = [{"choices": [{"delta": {"tool_calls": [fragment]}}]} for fragment in fragments]
    return Raw([*chunks, {"choices": [{"finish_reason": reason}]}, "[DONE]"])


async def calls_in(response):
    async with connected(OpenAI(max_retries=0), [response]) as (model, _):
        return [(use.label, use.name, use.arguments) for use in (await ask(model)).uses]


DIALECTS = {
    "whole calls": ([piece(0, "x", "read", A), piece(1, "y", "read", B)], TWO),
    "interleaved": ([piece(0, "x", "read"), piece(1, "y", "read"), piece(0, arguments=A), piece(1, arguments=B)], TWO),
    "no index": ([piece(None, "x", "read"), piece(arguments=A), piece(None, "y", "read"), piece(arguments=B)], TWO),
    "index always 0": ([piece(0, "x", "read"), piece(0, arguments=A), piece(0, "y", "read", B)], TWO),
    "index from 1": ([piece(1, "x", "read", A), piece(2, "y", "read", B)], TWO),
    "index counts fragments": ([piece(0, "x", "read"), piece(1, arguments=A[:3]), piece(2, arguments=A[3:])], ONE),
    "no id": ([piece(0, None, "read", A), piece(1, None, "read", B)], UNLABELLED),
    "no id, no index": ([piece(name="read", arguments=A), piece(name="read", arguments=B)], UNLABELLED),
    "no id, the same call twice": ([piece(0, None, "read", A)] * 2, [("", "read", A)] * 2),
    "one id for all": ([piece(0, "x", "read", A), piece(1, "x", "read", A)], ONE * 2),
    "one id and index for all": ([piece(0, "x", "read", A), piece(0, "x", "read", B)], [*ONE, ("x", "read", B)]),
    "new id in each fragment": ([piece(0, "x", "read", A[:3]), piece(0, "z", None, A[3:])], ONE),
    "empty id and name later": ([piece(0, "x", "read", A[:3]), piece(0, "", "", A[3:])], ONE),
    "id and name repeated": ([piece(0, "x", "read", A[:3]), piece(0, "x", "read", A[3:]), piece(0, "x", "read")], ONE),
    "name in pieces": ([piece(0, "x", "re"), piece(0, None, "ad"), piece(0, arguments=A)], ONE),
    "name last": ([piece(None, "x", None, A), piece(None, "x", "read")], ONE),
    "arguments as an object": ([piece(0, "x", "read", {"p": "a"})], [("x", "read", '{"p": "a"}')]),
    "arguments encoded twice": ([piece(0, "x", "read", json.dumps(A))], ONE),
    "arguments cumulative": ([piece(0, "x", "read", A[:2]), piece(0, arguments=A[:5]), piece(0, arguments=A)], ONE),
    "arguments resent": ([piece(0, "x", "read", A[:3]), piece(0, arguments=A[3:]), piece(0, "x", "read", A)], ONE),
    "placeholder": ([piece(0, "x", "read", "{}"), piece(0, arguments=A[:3]), piece(0, arguments=A[3:])], ONE),
    "no arguments": ([piece(0, "x", "now", "")], [("x", "now", "{}")]),
    "empty last fragment": ([piece(0, "x", "read", A), {"index": 1}], ONE),
    "broken arguments stay broken": (
        [piece(0, "x", "read", A[:7]), piece(0, "y", "read", "[]")],
        [("x", "read", A[:7]), ("y", "read", "[]")],
    ),
    "two objects are not guessed at": ([piece(0, "x", "read", A), piece(0, arguments=B)], [("x", "read", A + B)]),
}


@pytest.mark.parametrize(("fragments", "expected"), DIALECTS.values(), ids=DIALECTS)
async def test_dialect(fragments, expected):
    assert await calls_in(stream(fragments)) == expected


@pytest.mark.parametrize("reason", ["stop", "STOP", None, ""])
async def test_calls_count_whatever_the_finish_reason(reason):
    assert await calls_in(stream([piece(0, "x", "read", A)], reason)) == ONE


async def test_legacy_function_call():
    deltas = [{"function_call": {"name": "read"}}, {"function_call": {"arguments": A}}]

    assert await calls_in(Raw([*({"choices": [{"delta": delta}]} for delta in deltas), "[DONE]"])) == UNLABELLED[:1]


async def test_answer_that_is_not_streamed():
    message = {"content": None, "tool_calls": [piece(None, "x", "read", A), piece(None, "y", "read", B)]}

    assert await calls_in(Raw({"choices": [{"message": message}]})) == TWO


async def test_summary_at_the_end_of_a_stream_does_not_double_its_calls():
    message = {"tool_calls": [piece(0, None, "read", A)]}
    chunks = [{"choices": [{"delta": message}]}, {"choices": [{"message": message, "finish_reason": "tool_calls"}]}]

    assert await calls_in(Raw(chunks)) == UNLABELLED[:1]


@pytest.mark.parametrize("pieces", [[""], ['{"p":', '{"p":1}']], ids=["before its arguments", "looking cumulative"])
async def test_call_cut_by_the_token_limit_cannot_run(pieces):
    fragments = [piece(0, "x", "read", A), *(piece(1, "y", "wipe", text) for text in pieces)]

    whole, (_, _, arguments) = await calls_in(stream(fragments, "length"))

    assert [whole] == ONE
    with pytest.raises(json.JSONDecodeError):
        json.loads(arguments)


objects = st.recursive(
    st.dictionaries(st.sampled_from("ab"), st.text('{}"a', max_size=3)),
    lambda inner: st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=4,
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    wanted=st.lists(st.tuples(st.sampled_from(["read", "write"]), objects.map(json.dumps)), min_size=1, max_size=3),
    numbering=st.sampled_from(["counted", "zero", "missing"]),
    repeats=st.booleans(),
    data=st.data(),
)
def test_calls_survive_any_split_and_numbering(wanted, numbering, repeats, data):
    calls = Calls()
    for position, (name, arguments) in enumerate(wanted):
        index = {"counted": position, "zero": 0, "missing": None}[numbering]
        cuts = sorted(data.draw(st.lists(st.integers(0, len(arguments)), max_size=5)))
        for count, (start, end) in enumerate(pairwise([0, *cuts, len(arguments)])):
            identity = (f"id{position}", name) if repeats or not count else (None, None)
            calls.add(piece(index, *identity, arguments[start:end]))

    uses, _ = calls.finish(cut_short=False)
    assert [(use.name, use.arguments) for use in uses] == wanted
