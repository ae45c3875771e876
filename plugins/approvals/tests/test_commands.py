"""Real processes under the real `coding` preset, with and without a terminal."""

import json
import re
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pexpect
import pytest

from hostbus.testing import require_program

# pexpect forks beside other threads, but its child only sets up the terminal and starts the command.
pytestmark = pytest.mark.filterwarnings("ignore:.*use of forkpty:DeprecationWarning")
PROMPT = "[y / n / n REASON] "


@pytest.fixture
def preset(tmp_path_factory):
    require_program("bwrap")
    path = tmp_path_factory.mktemp("preset") / "careful.yaml"
    policy = {"default": "ask", "allow": ["bash(echo *)", "write(a.txt)"]}
    path.write_text(json.dumps({"extends": "coding", "plugins": {"policy": policy, "handler-test": True}}))
    return path


def bash(command):
    return {"tool": "bash", "arguments": {"command": command}}


def script(folder, *calls):
    (folder / "script.json").write_text(json.dumps([{"calls": calls}, {"text": "All done."}]))
    return "--model=script:script.json"


def request_id(text):
    return re.search(r"hostbus approve (\w+)", text)[1]


async def test_an_allowed_echo_runs_but_one_that_does_more_asks(open_session, preset, tmp_path):
    (tmp_path / "keep.txt").write_text("kept")
    session = await open_session({"extends": str(preset), "plugins": {"approvals": {"terminal": False}}})

    lines = ["echo a > keep.txt", "echo a && touch b", 'echo "a && b"']
    first, second, third = [await session.call("bash", {"command": line}) for line in lines]

    assert first.error.code == second.error.code == "APPROVAL_REQUIRED"
    assert third.value["output"] == "a && b\n"
    assert [(path.name, path.read_text()) for path in tmp_path.glob("[kb]*")] == [("keep.txt", "kept")]


def test_a_turn_waits_for_another_process_and_runs_each_call_once(run_hostbus, preset, tmp_path):
    model = script(tmp_path, bash("echo B >> b.txt"), bash("echo A >> a.txt"))

    stopped = run_hostbus("run", "Go", model, "--preset", preset, "--session", "s")
    listed = run_hostbus("approvals")
    assert (stopped.returncode, (tmp_path / "b.txt").exists()) == (3, False)
    assert "hostbus resume s" in stopped.stderr
    assert request_id(stopped.stderr) in listed.stdout
    assert "echo B >> b.txt" in listed.stdout

    assert "hostbus resume s" in run_hostbus("approve", request_id(stopped.stderr)).stdout
    resumed = [run_hostbus("resume", "s") for _ in range(2)]

    assert [(each.returncode, each.stdout) for each in resumed] == [(0, "All done.\n")] * 2
    assert [(tmp_path / name).read_text() for name in ("a.txt", "b.txt")] == ["A\n", "B\n"]
    assert json.loads(run_hostbus("approvals", "--json").stdout) == []


def test_one_approval_lets_one_of_several_processes_through(run_hostbus, preset, tmp_path):
    def send(_=None):
        return run_hostbus("call", "bash", "command=echo B >> b.txt", "--preset", preset)

    run_hostbus("approve", request_id(send().stderr))
    with ThreadPoolExecutor() as pool:
        results = sorted(pool.map(send, range(3)), key=lambda each: each.returncode)

    assert [each.returncode for each in results] == [0, 3, 3]
    assert (tmp_path / "b.txt").read_text() == "B\n"
    run_hostbus("deny", request_id(results[1].stderr), "--reason", "once is enough")
    assert "once is enough" in send().stderr
    assert run_hostbus("approve", "nothing").returncode == 2


@pytest.fixture
def on_terminal(hostbus_home, preset, tmp_path):
    children = []

    def spawn(*calls):
        arguments = ["-P", "-m", "hostbus", "run", "Go", script(tmp_path, *calls), f"--preset={preset}"]
        children.append(pexpect.spawn(sys.executable, arguments, cwd=tmp_path, encoding="utf-8", timeout=60))
        return children[-1]

    yield spawn
    for child in children:
        child.close(force=True)


def exit_code(child):
    child.expect(pexpect.EOF)
    return child.wait()


def test_a_terminal_asks_one_question_at_a_time_and_earlier_keys_answer_none(on_terminal, tmp_path):
    write = {"tool": "write", "arguments": {"file_path": "three", "content": "new line\n"}}
    child = on_terminal(bash("touch one # \x1b[2J"), bash("touch two"), write)
    child.send("y\ny\ny")

    answered = []
    for _ in range(2):
        child.expect_exact(PROMPT)
        (name,) = re.findall(r"\| .*touch (\w+)", child.before)
        assert "\x1b[2J" not in child.before
        answered.append(name)
        child.send("y\ny\n" if name == "two" else "n not that\n")
    child.expect_exact(PROMPT)
    assert "+new line" in child.before
    child.sendline("maybe")
    child.expect_exact(PROMPT)
    child.sendline("")

    assert exit_code(child) == 0
    assert sorted(answered) == ["one", "two"]
    assert [name for name in ("one", "two", "three") if (tmp_path / name).exists()] == ["two"]


def test_progress_does_not_paint_over_a_question(on_terminal, tmp_path):
    slow = {"tool": "test", "arguments": {"delayMs": 500, "fail": False}}
    child = on_terminal(slow, slow | {"arguments": {"delayMs": 501, "fail": False}})
    child.expect_exact(PROMPT)
    child.sendline("y")
    child.expect_exact(PROMPT)

    assert child.expect([".", pexpect.TIMEOUT], timeout=1) == 1
    child.sendline("n")
    child.expect_exact("← test ok")
    assert exit_code(child) == 0


@pytest.mark.parametrize(
    ("leave", "code"),
    [
        (lambda child: child.sendintr(), 130),
        (lambda child: child.sendeof(), 3),
        (lambda child: child.send("y\x04"), 3),
        (lambda child: child.kill(signal.SIGTERM), 143),
    ],
    ids=["Ctrl-C", "Ctrl-D", "no Enter", "SIGTERM"],
)
def test_leaving_a_question_neither_hangs_nor_allows(on_terminal, tmp_path, leave, code):
    child = on_terminal(bash("touch one"), bash("touch two"))
    child.expect_exact(PROMPT)
    leave(child)
    if code == 3:
        child.expect_exact(PROMPT)
        leave(child)

    assert exit_code(child) == code
    assert not (tmp_path / "one").exists()
    assert not (tmp_path / "two").exists()
