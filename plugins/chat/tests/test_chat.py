"""The real command, on a pseudo-terminal and on pipes, with a scripted model server."""

import json
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

import pexpect
import pyte
import pytest

from hostbus.testing import require_program
from loopback import Loopback, Say, Use, failure, outputs

# pexpect forks beside other threads, but its child only sets up the terminal and starts the command.
pytestmark = pytest.mark.filterwarnings("ignore:.*use of forkpty:DeprecationWarning")
IDLE, QUESTION = "Enter sends", "[y / n / n REASON]"
COMMAND = [sys.executable, "-P", "-m", "hostbus", "chat", "--model=openai:any", "--preset=./preset.yaml", "--session=s"]


class Terminal:
    """What a person would see."""

    def __init__(self, folder, command):
        self.child = pexpect.spawn(command[0], command[1:], cwd=folder, dimensions=(60, 120), timeout=30)
        self._screen = pyte.Screen(120, 60)
        self._screen.write_process_input = self.child.send  # Answers requests for the cursor's position.
        self._stream = pyte.ByteStream(self._screen)
        self.type = self.child.send

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self._screen.display).rstrip()

    def read(self):
        self._stream.feed(self.child.read_nonblocking(65536))

    def shows(self, *texts):
        try:
            while not all(text in self.text for text in texts):
                self.read()
        except pexpect.ExceptionPexpect:
            pytest.fail(f"{texts} did not appear on:\n{self.text}")

    def exit_code(self):
        with suppress(pexpect.EOF):
            while True:
                self.read()
        return self.child.wait()


@pytest.fixture
def serve(hostbus_home, tmp_path, monkeypatch):
    plugins = {"handler-test": True, "policy": {"ask": ["bash(touch *)"]}}
    (tmp_path / "preset.yaml").write_text(json.dumps({"extends": "coding", "plugins": plugins}))
    with Loopback() as server:
        for name, value in (server.env | {"TERM": "xterm"}).items():
            monkeypatch.setenv(name, value)

        def script(*steps, faults=()):
            server.steps += steps
            server.faults += faults
            return server

        yield script
    assert server.rejections == []


@pytest.fixture
def open_chat(serve, tmp_path):
    require_program("bwrap")
    opened = []

    def start(command=COMMAND):
        opened.append(Terminal(tmp_path, command))
        opened[-1].shows(IDLE)
        return opened[-1]

    yield start
    for each in opened:
        each.child.close(force=True)


def bash(command):
    return Use("bash", {"command": command})


def prompts(body):
    return [message["content"] for message in body["messages"] if message["role"] == "user"]


def held(gate, step):
    return lambda _: gate.wait(60) and step


NEVER_ENDING_REPLY = """
import asyncio, hostbus.cli, hostbus_script

async def reply(self, request, on_text):
    for piece in ("A whole", " line\\nand half", " of one"):
        on_text(piece)
    await asyncio.Future()

hostbus_script.ScriptedModel.reply = reply
hostbus.cli.main(["chat", "--model=script:script.json"])
"""


def test_a_reply_is_shown_as_it_arrives_and_stays_after_ctrl_c(open_chat, tmp_path):
    (tmp_path / "script.json").write_text("[]")
    chat = open_chat([sys.executable, "-c", NEVER_ENDING_REPLY])

    chat.type("Go\rdraft")
    chat.shows("> Go\nA whole line\nand half of one\n> draft\nWorking")
    chat.type("\x03")
    chat.shows("> Go\nA whole line\nand half of one\nCancelled.", "> draft\n" + IDLE)


def test_a_question_takes_its_own_answer_and_leaves_the_draft(serve, open_chat, tmp_path):
    gate = threading.Event()
    server = serve(held(gate, Say("First \x1b[2Jthis.", bash("touch one"))), [bash("touch two")], "Only one.")
    chat = open_chat()
    chat.type("Make two files\ry")
    chat.shows("Working", "> y")
    gate.set()

    chat.shows("First \\x1b[2Jthis.", "touch one", QUESTION)
    chat.type("n not that one\r")
    chat.shows("touch two", "Ctrl-C cancels", f"{QUESTION}\n")
    chat.type("y\r")
    chat.shows("Only one.\n\n> y\n" + IDLE)

    assert "not that one" in outputs(server.requests[-1])[0]
    assert [(tmp_path / name).exists() for name in ("one", "two")] == [False, True]


def test_keys_that_are_under_way_do_not_answer_a_question(serve, open_chat, tmp_path):
    gate = threading.Event()
    server = serve(held(gate, [bash("touch one")]), "Fine.")
    chat = open_chat()
    chat.type("Go\r")
    chat.shows("Working")
    chat.type("a")
    gate.set()
    while "once you stop typing" not in chat.text:
        for key in "b\x7f":
            chat.type(key)
            chat.read()
    chat.type("y\r")
    chat.shows(QUESTION)
    chat.type("\r")
    chat.shows("Fine.")

    assert prompts(server.requests[-1]) == ["Go", "ay"]
    assert not (tmp_path / "one").exists()


def test_input_during_a_turn_reaches_the_next_request_or_starts_the_next_turn(serve, open_chat):
    first, second = threading.Event(), threading.Event()
    server = serve(held(first, [Use("test", {"delayMs": 0, "fail": False})]), held(second, "One."), "Two.")
    chat = open_chat()
    chat.type("start\rat once\r")
    chat.shows("> at once\n")
    first.set()
    wait_for(lambda: len(server.requests) == 2)
    chat.type("late\rlater\r")
    chat.shows("> later\n>")
    second.set()
    chat.shows("One.", "Two.", IDLE)

    assert prompts(server.requests[1]) == ["start", "at once"]
    assert prompts(server.requests[2]) == ["start", "at once", "late\n\nlater"]


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_ctrl_c_and_a_model_error_end_only_the_turn_and_history_lasts(serve, open_chat, tmp_path):
    slow = [Use("test", {"delayMs": 10_000, "fail": False})]
    server = serve(slow, [bash("touch one")], "Still here.", faults=[failure(400, "no such luck")])
    chat = open_chat()
    chat.type("first\r")
    chat.shows("no such luck", IDLE)
    chat.type("second\r")
    chat.shows("test 0:", "━", "%")
    chat.type("\x03")
    chat.shows("Cancelled.", IDLE)
    assert "━" not in chat.text
    chat.type("third\r")
    chat.shows(QUESTION)
    chat.type("\x03")
    chat.shows("← bash CANCELLED", IDLE)
    chat.type("fourth\r")
    chat.shows("Still here.", IDLE)
    chat.type("\x04")

    assert chat.exit_code() == 0
    assert prompts(server.requests[-1]) == ["first", "second", "third", "fourth"]
    assert not (tmp_path / "one").exists()
    again = open_chat()
    again.type("\x1b[A\x1b[A")
    again.shows("> third")


@pytest.mark.parametrize("code", [0, 143, 129], ids=["Ctrl-D", "SIGTERM", "closed terminal"])
def test_leaving_lets_a_command_run_on_for_resume(serve, open_chat, run_hostbus, tmp_path, code):
    server = serve([bash("echo x >> marks; until [ -e go ]; do sleep 0.05; done; echo finished")], "Done.")
    chat = open_chat()
    chat.type("Go\r")
    chat.shows("bash 0:")
    wait_for((tmp_path / "marks").exists)
    try:
        if code == 129:
            chat.child.ptyproc.fileobj.close()
            wait_for(lambda: not chat.child.isalive())
        else:
            chat.child.kill(signal.SIGTERM) if code else chat.type("\x04")
            assert chat.exit_code() == code
    finally:
        (tmp_path / "go").touch()

    assert "Traceback" not in chat.text
    assert run_hostbus("resume", "s").stdout == "Done.\n"
    assert "finished" in outputs(server.requests[-1])[0]
    assert (tmp_path / "marks").read_text() == "x\n"


def test_piped_lines_are_turns_and_a_failure_does_not_stop_them(serve, run_hostbus):
    server = serve("One.", "Two.", faults=[failure(400, "no such luck")])

    done = run_hostbus(*COMMAND[4:], stdin="\ufefffirst\r\n\r\nsecond é\r  \nthird")

    assert (done.returncode, done.stdout) == (1, "One.\nTwo.\n")
    assert "no such luck" in done.stderr
    assert prompts(server.requests[-1]) == ["first", "second é", "third"]


def test_a_piped_line_never_answers_a_question(serve, run_hostbus, tmp_path):
    serve([bash("touch one")])

    done = run_hostbus(*COMMAND[4:], stdin="Go\ny\n")

    assert (done.returncode, (tmp_path / "one").exists()) == (3, False)
    assert "hostbus approve" in done.stderr


def test_a_piped_chat_answers_before_its_input_ends_and_can_be_interrupted(serve, tmp_path):
    serve("One.")
    with subprocess.Popen(COMMAND, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(b"first\n")
        assert process.stdout.readline() == b"One.\n"
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130


@pytest.mark.parametrize("options", [[], ["--session", "new"]])
def test_a_missing_model_is_reported_before_any_prompt(run_hostbus, options):
    done = run_hostbus("chat", *options)

    assert (done.returncode, "--model" in done.stderr) == (2, True)


def test_closed_input_is_reported(serve, tmp_path):
    serve()

    done = subprocess.run(["sh", "-c", '"$@" <&-', "sh", *COMMAND], cwd=tmp_path, capture_output=True, text=True)

    assert (done.returncode, "stdin or stdout is closed" in done.stderr) == (2, True)
