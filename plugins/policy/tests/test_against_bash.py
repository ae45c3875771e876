"""Real bash is the judge of what a line runs. Its PATH has only harmless programs, and it works in an empty folder."""

import random
import subprocess
from types import SimpleNamespace

import pytest

from hostbus.testing import require_program
from hostbus_policy import Policy

LINES = [
    "echo a; mark push",
    "echo a | cat | cat\nmark push && echo b",
    "echo 'a; mark push' \"b; mark push\"",
    "echo a # mark push",
    "echo $(mark push) `echo a`",
    'echo "a $x ${x:-b} $(echo c)" mark push',
    "echo ${x:-'$(mark push)'} \\$\\(mark push\\)",
    "cat <<E\necho '$(mark push)'\nE\necho b",
    "cat <<'E'\n$(mark push)\nmark push\nE",
    "cat <<-E | cat\n\tmark push\n\tE",
    "mark 2>&1 push",
    "mark status push",
    "echo mark push",
    "echo a '>f' 2>&1",
    "[ a = b ] || echo mark push",
    "[[ a == b ]] || echo $((1 + 2)) mark push",
    "case a in a) echo mark push;; esac",
    "if echo a; then (echo mark push); fi",
    "x='mark push' env timeout 5 echo mark push",
    "sh -c 'echo mark push'; eval echo mark push",
    "echo push | xargs echo mark",
    "echo $'a\\'; mark push' <(echo b) {c,d}",
]
PIECES = [
    *"\n\n\\\\'\"`$(){}[];|&<># \t\r=!*-",
    "\\\n",
    "$(",
    "${",
    " mark push ",
    "\nmark push\n",
    "\nE\n",
    "==",
    "\\ ",
]
DENYING = Policy(deny=("bash(mark push *)",), default="allow")
ALLOWING = Policy(allow=("bash(echo *)", "bash(cat *)", "bash([ *)", "bash([[ *)"))


def mutated(chance):
    line = chance.choice(LINES)
    for _ in range(chance.randint(1, 3)):
        at = chance.randint(0, len(line))
        line = line[:at] + chance.choice([*PIECES, "", ""]) + line[at + chance.randint(0, 1) :]
    return line


@pytest.fixture
def effects_of(tmp_path):
    programs, folder, marks = tmp_path / "bin", tmp_path / "work", tmp_path / "marks"
    programs.mkdir()
    folder.mkdir()
    for name in ("sh", "env", "timeout", "xargs", "cat", "echo"):
        (programs / name).symlink_to(require_program(name))
    (programs / "mark").write_text(f'#!/bin/sh\necho "[$1]" >> "{marks}"\n')
    (programs / "mark").chmod(0o755)

    def run(line):
        marks.write_text("")
        command = [require_program("bash"), "--norc", "-c", "--", line]
        subprocess.run(command, cwd=folder, env={"PATH": str(programs)}, input=b"", capture_output=True, timeout=60)
        written = [path.unlink() for path in folder.iterdir()]
        return marks.read_text().splitlines(), written

    return run


async def passes(policy, line, workspace):
    call = SimpleNamespace(tool="bash", arguments={"command": line}, session=SimpleNamespace(workspace=workspace))
    return await policy.hostbus_pre_execute(call) is None


async def test_a_line_that_passes_does_nothing_that_the_rules_forbid(effects_of, tmp_path):
    chance, passed, wrong = random.Random(1), 0, []
    for line in (mutated(chance) for _ in range(600)):
        not_denied, allowed = [await passes(policy, line, tmp_path) for policy in (DENYING, ALLOWING)]
        if not_denied or allowed:
            passed += 1
            marks, written = effects_of(line)
            if (not_denied and "[push]" in marks) or (allowed and (marks or written)):
                wrong.append(line)

    assert wrong == []
    assert passed > 100
