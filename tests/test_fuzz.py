"""Whatever our parsers are given, they answer with a value or with an error of our own."""

import json
import re
from contextlib import suppress
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hostbus import Ask, ConfigError, Deny, JsonText, ToolError, load_plugins, strict_json
from hostbus.convert import thaw
from hostbus.presets import load_preset
from hostbus_bus.protocol import TYPES, Envelope
from hostbus_policy import Policy
from hostbus_terminal import arguments_from
from kit import request

thorough = settings(max_examples=400, suppress_health_check=list(HealthCheck))


def soup(*tokens):
    """Random text seldom gets past a parser's first check, so most of this is the language's own tokens."""
    return st.lists(st.sampled_from(tokens) | st.sampled_from(tokens) | st.text(max_size=2), max_size=12).map("".join)


def spliced(samples, insertions):
    """One of *samples*, with an insertion in place of a few characters."""

    def splice(sample, place, length, insertion):
        at = place % (len(sample) + 1)
        return sample[:at] + insertion + sample[at + length :]

    return st.builds(splice, st.sampled_from(samples), st.integers(0, 1000), st.integers(0, 3), insertions)


def saved(texts):
    encodings = st.sampled_from(["utf-8", "utf-8", "utf-8-sig", "utf-16"])
    return st.builds(lambda text, encoding: text.encode(encoding, "surrogatepass"), texts, encodings)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=6,
)
JSON_SOUP = soup(*'{}[]",:\\ -.e0', '"a"', "NaN", "-0.0", "1e999", "null", "\\ud800", "\\u0000", "\ud800", "9" * 4200)
JSON_TEXTS = JSON_SOUP | VALUES.map(json.dumps) | spliced(['{"a": [1, -2.5, "b"], "b": {"a": null}}'], JSON_SOUP)


@thorough
@given(JSON_TEXTS | saved(JSON_TEXTS) | st.binary())
def test_json_that_is_taken_can_be_stored_unchanged(text):
    with suppress(ToolError):
        frozen = strict_json.freeze(strict_json.parse(text))
        assert json.loads(strict_json.dumps(frozen).encode()) == thaw(frozen) == json.loads(text)


YAML_SOUP = soup(
    *"\n\t []{},:-?#&*!|>'\"%~\\\0",
    *(
        ": ",
        "- ",
        "&a ",
        "*a",
        "<<: ",
        "---\n",
        "%YAML 1.1\n---\n",
        "%TAG ! a\n",
        "\\ud800",
        "\\U",
        "0x",
        "0o",
        "1e",
        "_",
        ".inf",
    ),
    *(f"!!{tag} " for tag in ("int", "float", "bool", "null", "str", "map", "seq", "set", "binary", "timestamp")),
    *("extends: ", "plugins: ", "tools: ", "turn_limit: ", "policy_timeout: ", "bus: ", "x" * 300, "9" * 400),
)
PRESETS = [
    "extends: xiaohe\nturn_limit: 5\npolicy_timeout: 1\nmodel: [a, b]\n",
    "extends: ./p.yaml",
    'title: &a "a"\nprompt: |\n  b\ntools:\n  deny: [*a]\n',
    "plugins:\n  bus: {concurrency: 2, grace_seconds: 1}\n  policy: {ask: ['bash(a *)']}\n",
]


@settings(thorough, max_examples=1000)
@given(data=saved(YAML_SOUP | spliced(PRESETS, YAML_SOUP)) | st.binary())
def test_a_preset_loads_or_its_error_has_the_file_and_line(tmp_path, data):
    (path := tmp_path / "p.yaml").write_bytes(data)
    try:
        preset = load_preset(path, tmp_path)
        load_plugins(preset)
    except ConfigError as error:
        message = error.message
    else:
        assert strict_json.dumps(preset.document.value).encode()  # As `hostbus config` prints it.
        return
    assert re.match(r".*\.yaml:\d+: \S", message)


GOOD = request("r", "test", "m", fail=False)
NEAR_MISSES = st.sampled_from([*TYPES, 1, 1.0, True, {}, "a\n", "é"])
PAYLOADS = st.dictionaries(st.sampled_from(["handler", "input", "other"]), NEAR_MISSES | VALUES)


@pytest.mark.parametrize("field", [*GOOD, "other"])
@given(value=st.sampled_from([NEAR_MISSES, PAYLOADS, VALUES]).flatmap(lambda kind: kind), dropped=st.booleans())
def test_a_bus_message_is_refused_unless_it_has_the_protocols_form(field, value, dropped):
    message = GOOD | {field: value}
    if dropped and not value:
        del message[field]
    with suppress(ToolError):
        bound = Envelope().bind(strict_json.freeze(message))
        assert message.keys() == GOOD.keys()
        assert repr(message["protocolVersion"]) == "1"
        assert bound.type in TYPES
        assert re.fullmatch(r"[\w.:-]+", bound.id + bound.request_id, re.ASCII)
        assert message["payload"].keys() == ({"handler", "input"} if bound.type == "request" else set())


SCHEMA = {"properties": {"text": {"anyOf": [{"type": "string"}, {"type": "null"}]}, "count": {"type": "integer"}}}
WORDS = st.builds(str.__add__, st.sampled_from(["text=", "count=", "other=", "=", "", "\ufeff"]), JSON_TEXTS)


@thorough
@given(st.lists(WORDS, max_size=3))
def test_words_become_arguments_and_text_stays_as_typed(words):
    with suppress(ConfigError):
        arguments = arguments_from(words, SCHEMA)
        if isinstance(arguments, JsonText):
            assert [arguments.text] == [word.removeprefix("\ufeff") for word in words]
        else:
            assert len(arguments) == len(words)
            assert "text" not in arguments or f"text={arguments['text']}" in words


SHELL_SOUP = soup(
    *"\n\\'\"`$(){}[];|&<># =!*-~/é\0\x01",
    *(
        "$(",
        "${",
        "$((",
        "$'",
        "\\x",
        "\\0",
        "[[ ",
        "<<E",
        "<<<",
        "\nE\n",
        ">&",
        " -- ",
        " -c ",
        " -I",
        " -exec ",
        "a=",
    ),
    *(
        f"{word} "
        for word in ("for", "in", "do", "case", "if", "function", "export", "sh", "env", "xargs", "find", "cd")
    ),
    *(f"{word} " for word in ("eval", "alias", "trap", "timeout", "source", "git push", "x" * 300)),
)
LINES = [
    "for A in a b; do git push >f 2>&1; done",
    "cd a && cat <<-E | sh\n\t$x\n\tE",
    "a=(1) b[0]=$'\\x41' env -i xargs -I{} sh -c \"${x:-$(b)}\" <~/f",
    "case a in b) ((1)) ;; esac; find . -exec [ {} ] \\;",
]
RULES = Policy(deny=("bash(git push *)", "read(*.env)"), ask=("write(a/*)",), allow=("bash(cat *)", "write(b)"))


@settings(thorough, max_examples=1000)
@given(line=SHELL_SOUP | spliced(LINES, SHELL_SOUP))
async def test_any_shell_line_gets_a_verdict(tmp_path, line):
    session = SimpleNamespace(workspace=tmp_path, host=SimpleNamespace(hooks=SimpleNamespace(plugins=())))

    verdict = await RULES.hostbus_pre_execute(
        SimpleNamespace(tool="bash", arguments={"command": line}, session=session)
    )

    assert verdict is None or (isinstance(verdict, Ask | Deny) and "rule" in verdict.reason)
