import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hostbus import ConfigError, ModelError, ModelRequest, Prompt, Reply, ToolUse
from hostbus_script import ScriptedModel, hostbus_model, use
from loopback import ask


async def test_each_kind_of_step_becomes_a_reply():
    shown = []
    model = ScriptedModel(["hi", [use("a", {"x": 1}), use("b", '{"x')], Reply(stop="length"), lambda r: r.system])

    replies = [await ask(model, *[Reply()] * count, system="sys", on_text=shown.append) for count in range(4)]

    calls = (ToolUse("", "a", '{"x": 1}'), ToolUse("", "b", '{"x'))
    assert replies == [Reply(text="hi"), Reply(uses=calls), Reply(stop="length"), Reply(text="sys")]
    assert shown == ["hi", "sys"]
    assert [len(request.messages) for request in model.requests] == [1, 2, 3, 4]


async def test_request_after_the_last_step_fails():
    with pytest.raises(ModelError, match="no step 2"):
        await ask(ScriptedModel(["only"]), Reply())


@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(st.sampled_from([Prompt("p"), Reply()]), max_size=5)))
async def test_step_depends_only_on_the_history_when_sessions_share_a_model(histories):
    model = ScriptedModel(map(str, range(6)))
    for history in histories:
        reply = await model.reply(ModelRequest("", history, []), print)
        assert reply.text == str(history.count(Reply()))


@pytest.mark.parametrize(
    "source",
    [
        "- calls: [{tool: a, arguments: {x: no}}, {tool: b}]\n- text: done\n",
        '[{"calls": [{"tool": "a", "arguments": {"x": "no"}}, {"tool": "b"}]}, {"text": "done"}]',
    ],
    ids=["yaml", "json"],
)
async def test_file_is_played(tmp_path, source):
    (path := tmp_path / "script").write_text(source)

    async with hostbus_model("script", str(path)) as model:
        assert await ask(model) == Reply(uses=(use("a", {"x": "no"}), use("b")))
        assert await ask(model, Reply()) == Reply(text="done")


@pytest.mark.parametrize(
    ("source", "line"),
    [(None, 1), ("text: a", 1), ("- text: a\n- txet: b", 2), ("- text: a\n- calls:\n  - {}", 3), ("- text: a\n\t-", 2)],
    ids=["missing", "not a list", "unknown key", "no tool", "not YAML"],
)
def test_bad_file_is_named_with_its_line(tmp_path, source, line):
    path = tmp_path / "script.yaml"
    if source:
        path.write_text(source)

    with pytest.raises(ConfigError, match=f"^{re.escape(str(path))}:{line}: "):
        hostbus_model("script", str(path))


def test_other_providers_are_left_alone():
    assert hostbus_model("openai", "script.yaml") is None
