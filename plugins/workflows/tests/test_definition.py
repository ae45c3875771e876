"""Mistakes are named with their line before anything runs, and values stay text in commands."""

import os
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hostbus import ConfigError
from hostbus_workflows import load, read_source
from hostbus_workflows.templates import filled

FIRST = "inputs: {x: a}\nsteps:\n  first: {run: touch ran}\n"


@pytest.mark.parametrize(
    ("rest", "line", "words"),
    [
        ("  a: {run: x, needs: b}\n  b: {run: 'x ${{ steps.a }}'}", 4, "cycle: a needs b needs a"),
        ("  a: {run: x, needs: [a]}", 4, "cycle: a needs a"),
        ("  a:\n    run: x\n    needs:\n      - frist", 7, "no step 'frist'; did you mean 'first'"),
        ("  a:\n    run: x ${{ steps.none.output }}", 5, "no step 'none'"),
        ("  a:\n    run: x ${{ inputs.y }}", 5, "no input 'y'"),
        ("  a:\n    run: x ${{ env.HOME }}", 5, "is not a reference"),
        ("  a:\n    run: x ${{ inputs.x }", 5, "is not a reference"),
        ("result: ${{ steps.none }}", 4, "no step 'none'"),
        ("  a:\n    call: wirte", 5, "did you mean 'write'"),
        ("  a:\n    call: workflow", 5, "cannot run another"),
        ("  a:\n    call: execution_bus", 5, "by its own name"),
        ("  a:\n    run: x\n    with:\n      timeout: soon", 7, "timeout"),
        ("  a:\n    run: x ${{ inputs.x }}\n    with:\n      timout: 1", 7, "did you mean 'timeout'"),
        ("  a:\n    call: write\n    with: {content: '${{ inputs.x }}'}", 6, "file_path: is required"),
        ("  a:\n    call: write\n    with: {code: 'print(${{ inputs.x }})'}", 6, "would run as code"),
        ("  a:\n    run: x\n    with: {command: y}", 6, "already given"),
        ("  a:\n    run: x\n    neds: first", 6, "needs"),
        ("  a: {run: x, agent: y}", 4, "exactly one of"),
        ("  a/b: {run: x}", 4, "a name is"),
        ("  first: {run: x}", 4, "repeated key"),
        ("concurrency: 0", 4, "concurrency"),
    ],
)
async def test_a_mistake_is_named_with_its_line_and_nothing_runs(open_session, tmp_path, rest, line, words):
    (tmp_path / "w.yaml").write_text(FIRST + rest)
    plugins = {"bus": True, "sandbox": False, "shell": True, "files": True, "workflows": True}
    session = await open_session({"plugins": plugins})

    error = (await session.call("workflow", {"file_path": "w.yaml"})).error

    assert error.code == "CONFIGURATION"
    assert error.message.startswith(f"w.yaml:{line}: ")
    assert words in error.message
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_like_any_other(tmp_path, encoding):
    (tmp_path / "w").write_text("steps:\n  a:\n    run: |\n      é\n      b\n", encoding, newline="\r\n")

    assert load(read_source(tmp_path / "w", "w"), "w", None).steps["a"].arguments == {"command": "é\nb\n"}


def test_what_is_too_large_or_no_file_is_refused(tmp_path):
    (tmp_path / "large").write_text("#" * 300_000)
    os.mkfifo(tmp_path / "fifo")
    bomb = f"inputs: {{a: &a {'x' * 100_000}, b: [{'*a, ' * 1000}]}}\nsteps: {{a: {{run: x}}}}"

    with pytest.raises(ConfigError, match="at most 262144 bytes"):
        read_source(tmp_path / "large", "w")
    with pytest.raises(ConfigError, match="not a file"):
        read_source(tmp_path / "fifo", "w")
    with pytest.raises(ConfigError, match="aliases expand"):
        load(bomb, "w", None)


def command(text, value):
    indented = text.replace("X", "${{ inputs.x }}").replace("\n", "\n      ")
    step = load(f"inputs: {{x: }}\nsteps:\n  a:\n    run: |\n      {indented}", "w", None).steps["a"]
    return filled(step.arguments, {"inputs": {"x": value}}, 1000)["command"]


PLACES = [
    "printf %s X",
    "printf %s 'X'",
    'printf %s "X"',
    'printf %s "${none}X"',
    'v=X; printf %s "$v"',
    """printf %s "$(printf %s 'X')\"""",
    "sh -c 'printf %s \"$1\"' sh X",
    'for v in X; do [ "$v" = X ] && printf %s "X"; done',
    "cat <<E >/dev/null\nit's\nE\n# it's é\nprintf %s X",
]
_syntax = st.sampled_from([*"'\"\\$`;&|<>(){}*!# \né~a", "$(echo b)", "${{ inputs.x }}", "$HOME"])


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(_syntax, max_size=8).map("".join))
def test_any_value_reaches_bash_as_text_in_every_place(value):
    script = "\nprintf '\\0'\n".join(command(place, value) for place in PLACES)

    printed = subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=True).stdout

    assert printed.split("\0") == [value.rstrip("\n")] * len(PLACES)


@pytest.mark.parametrize(
    "text",
    [
        "cat <<E\nX\nE",
        "cat <<'E'\nX\nE",
        "echo `echo X`",
        'echo "a `echo X`"',
        "echo $(( X + 1 ))",
        "echo $[ X ]",
        "(( X ))",
        "for ((i = X; ; )); do :; done",
        "[[ X -gt 1 ]]",
        '[[ 1 -eq "X" ]]',
        "[ -v X ]",
        "a[X]=1",
        "echo ${a:-X}",
        "echo $aX",
        "echo $'X'",
        "echo \\X",
        "echo # X",
        "X now",
        "eval echo X",
        "bash -c 'echo X'",
        'sudo sh -e -c "echo X"',
        "bash -lc X",
        "echo 'X",
    ],
)
def test_a_place_that_quoting_cannot_protect_is_refused(text):
    with pytest.raises(ConfigError, match=r"w:4: .*cannot be kept as text"):
        command(text, "a")


def test_filters_and_the_escape():
    assert command("ls ${{ inputs.x | raw }} '$${{ y }}'", "-l *") == "ls -l * '${{ y }}'"
    assert command("echo ${{ inputs.x | json }}", "a\n") == """echo '"a\\n"'"""
    assert command("echo X", {"a": [1]}) == """echo '{"a":[1]}'"""
