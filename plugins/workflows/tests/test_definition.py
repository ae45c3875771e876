"""Mistakes are named with their line before anything runs, and values stay text in commands."""

import json
import os
import re
import subprocess
from contextlib import suppress

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from hostbus import ConfigError, Invalid, ToolError
from hostbus_workflows import load, read_source
from hostbus_workflows.templates import compiled, filled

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
    with pytest.raises(ConfigError, match="expands to more than"):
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
    "cat <<-E >/dev/null\n\ta\n\tE\nprintf %s X",
    'v=(X); n=$(printf %s X | wc -c); printf %s "${v[0]}"; : $((n + 1))',
    'read -r first <<< X; build.sh() { printf %s "$2"; }; build.sh -c X 2>&1',
    'v=X; w="$v"; v=$w; printf %s "$v"',
    'test=X; test -n a && printf %s "$test"',
    "printf %s X | sh -c cat",
    "printf %s X | bash -euo pipefail -c cat",
    "echo true | sh; printf %s X",
    "echo true | sh | { cat; printf %s X; }",
    "echo X | grep -c sh >/dev/null; printf %s X",
    'ssh() { printf %s "$3"; }; ssh -p 22 X uptime',
    "ssh() { cat; }; printf %s X | ssh host 'cat > file'",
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
        "echo >&X",
        "echo 1>& X",
        "A=1 eval X",
        "command eval X",
        "time \\eval X",
        "eval \\\n X",
        '"bash" -c X',
        "$SHELL -c X",
        "/bin/bash -c -e X",
        "bash \\\n -c \\\n X",
        "declare -i n=X",
        "local -a n=X",
        "RANDOM=X",
        "PS4=X; set -x; true",
        "BASH_ENV=X ./build.sh",
        pytest.param("a | " * 2001 + "echo X", id="pipes"),
        "a=([X]=1)",
        "read X",
        "test -v X",
        "printf -v X 1",
        'printf "done: X"',
        "n=X; echo $((n + 1))",
        'n="X"; [[ $n -gt 1 ]]',
        "n=X; [[ n -gt 1 ]]",
        "n=X; echo ${a[$n]}",
        "declare -i n; n=X",
        "for n in X; do (( n )); done",
        'v=X; eval "$v"',
        "cat <<E\n E\necho X\nE",
        "cat <<E\nE \necho X\nE",
        "echo X | sh",
        "echo X | tr a b | sudo -u me /bin/bash -euo pipefail",
        "echo X 2>&1 | bash -s -- a > log",
        "{ echo a; echo X; } | (cd /tmp && sh)",
        "if true; then echo X; fi | python3 -",
        "echo X | source /dev/stdin",
        "echo X | xargs -I{} sh -c 'echo {}'",
        "echo X | ssh -p 22 host",
        "echo X | ssh host bash",
        "sh <<< X",
        "sh < <(echo X)",
        "bash <(echo X)",
        ". <(echo X)",
        "ssh host echo X",
        'timeout 9 ssh -i key -t host "echo X"',
        "watch -n 1 echo X",
        "sudo -u me env A=1 nice -n 5 /usr/bin/ssh $host echo X",
        "ssh -qi key host -t echo X",
        "ssh host grep -e X",
        "docker run --rm -e A=1 img python -c X",
        "echo X | kubectl exec -i pod -- sh",
        "su me -c X",
        "python3 -I -c 'print(X)'",
        "node -e X",
        "perl -ne X",
        'v=X; w=$v; eval "$w"',
        'v=X; export w="a ${v}"; x=$w; echo $((x))',
        'v=X; for w in $v; do bash -c "$w"; done',
        'v=X; w[1]=$v; eval "${w[1]}"',
        'v=X; echo "$v" | sh',
        'v=X; ssh host "echo $v"',
        'v=X; "$v" now',
        "v=X; echo >&$v",
        "v=X; let v",
        "v=X; echo ${!v}",
        'v=X; echo "a ${v@P}"',
        'v=X; printf -v "$v" 1',
        "v=X; PS4=$v",
        "v=X; sh <<E\necho $v\nE",
        "v=X; cat <<E | sh\necho $v\nE",
        'read -r v <<< X; eval "$v"',
        'echo X | while read -r v; do eval "$v"; done',
        'while read -r v; do eval "$v"; done <<< X',
        'printf -v v %s X; eval "$v"',
    ],
)
def test_a_place_that_quoting_cannot_protect_is_refused(text):
    with pytest.raises(ConfigError, match=r"w:4: .*cannot be kept as text"):
        command(text, "a")


@pytest.mark.parametrize(
    "text",
    [
        "ssh $SSH_OPTS X uptime",
        'ssh "${opts[@]}" X uptime',
        "ssh -qi key X uptime",
        "ssh host -p X uptime",
        "timeout 600 gh run watch X",
        "kubectl rollout status deploy/watch -n X",
        "docker run --name node -p X:80 img",
        "docker compose watch X",
        "sudo apt-get install -y ssh git X",
        "echo X | kubectl apply -f - -n node",
        "echo X | sudo tee /etc/profile.d/sh",
        "ruby -Itest -rbundle X",
        "python -mpydoc X",
        "ENV=X make deploy",
        'v=X; read -p "Deploy $v? " ok',
    ],
)
def test_a_command_that_only_resembles_such_a_place_is_accepted(text):
    assert "'the value'" in command(text, "the value")


_markup = st.sampled_from([*"${}|. \nx0٣²", "${{", "}}", "$${{", "inputs.x", "steps.a", "raw", "json", "9" * 5000])


@given(st.lists(_markup, max_size=6).map("".join), st.sampled_from(["@", "${{ inputs.x.@ }}"]))
@example("9" * 5000, "${{ inputs.x.@ }}")
def test_any_text_is_filled_in_or_refused_and_can_be_escaped(text, form):
    with suppress(Invalid, ToolError):
        filled(compiled(form.replace("@", text), ()), {"inputs": {"x": [1]}, "steps": {}}, 1000)
    assert compiled(text.replace("${{", "$${{"), ()) == text


_values = st.recursive(
    st.sampled_from([None, True, 0, 1.5, "", "a", "b", "bash", "\0", "\ud800", "${{ steps.a }}", "x ${{ inputs.a }}"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["a", "command", "code", ""]), inner),
    max_leaves=3,
)
_keys = st.sampled_from(["run", "call", "agent", "acp", "with", "needs", "allow_failure"])
_steps = st.dictionaries(st.sampled_from("ab"), st.dictionaries(_keys, _values, min_size=1, max_size=2), min_size=1)


@settings(max_examples=300)
@given(_steps, st.dictionaries(st.sampled_from(["inputs", "result", "name", "concurrency"]), _values, max_size=1))
def test_any_definition_is_loaded_or_refused_with_a_line(steps, rest):
    try:
        outcome = list(load(json.dumps({"steps": steps} | rest, indent=1), "w", None).steps)
    except ConfigError as error:
        outcome = error.message
    assert outcome == list(steps) or re.match(r"w:\d+: ", outcome)


def test_a_key_that_is_left_empty_counts_as_absent():
    workflow = load("name:\ninputs:\nsteps:\n  a:\n    run: x\n    with:\n    needs:\n", "w", None)

    assert (workflow.defaults, workflow.steps["a"].arguments, workflow.steps["a"].needs) == ({}, {"command": "x"}, [])


async def test_an_agent_with_no_model_stops_the_run_before_its_first_step(open_session, tmp_path):
    session = await open_session("assistant")

    result = await session.call("workflow", {"source": f"{FIRST}  a: {{agent: Go, needs: first}}"})

    assert result.error.message.startswith("source:4: steps.a: the agent has no `with: {model:")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("text", ["echo X\n" * 201, "echo X" + " a" * 200])
def test_a_command_that_is_too_long_to_check_is_refused(text):
    with pytest.raises(ConfigError, match="over 200"):
        command(text, "a")


def test_a_long_chain_of_copies_is_followed_to_its_end():
    copies = " && ".join(f"v{n + 1}=$v{n}" for n in range(5000))

    assert command(f"v0=X; {copies}", "a").startswith("v0='a'")
    with pytest.raises(ConfigError, match="the variable v0, which reaches the words of eval"):
        command(f"v0=X; {copies}; eval $v5000", "a")


def test_filters_and_the_escape():
    assert command("ls ${{ inputs.x | raw }} '$${{ y }}'", "-l *") == "ls -l * '${{ y }}'"
    assert command("echo ${{ inputs.x | json }}", "a\n") == """echo '"a\\n"'"""
    assert command("echo X", {"a": [1]}) == """echo '{"a":[1]}'"""
