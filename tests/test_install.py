"""hostbus as a user gets it: installed outside the checkout, with a third party's package beside it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from hostbus.testing import require_program

ROOT = Path(__file__).parents[1]


def run(*command, cwd, check=True):
    environment = {name: value for name, value in os.environ.items() if name not in ("VIRTUAL_ENV", "PYTHONPATH")}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_clean_install_runs_the_demo_reads_a_file_and_takes_a_plugin(source, tmp_path, hostbus_home):
    uv, git = require_program("uv"), require_program("git")
    copy, work, scripts = tmp_path / "copy", tmp_path / "my work", tmp_path / "env" / "bin"
    work.mkdir()
    for name in run(git, "ls-files", "-z", "-co", "--exclude-standard", cwd=ROOT).stdout.split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    if source == "wheel":
        run(uv, "build", cwd=copy)  # By way of the sdist.
        requirement = f"hostbus[testing] @ {next(copy.glob('dist/*.whl')).as_uri()}"
    else:
        for command in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=t", "-c", "user.email=t@example.com", "commit", "-m."],
        ):
            run(git, *command, cwd=copy)
        requirement = f"hostbus @ git+{copy.as_uri()}"
    run(uv, "venv", "--seed", "--python", sys.executable, scripts.parent, cwd=work)
    run(uv, "pip", "install", "--python", scripts / "python", requirement, cwd=work)
    example = (copy / "examples" / "word-count").move(tmp_path / "word-count")
    shutil.rmtree(copy)

    def call(*arguments):
        return json.loads(run(scripts / "hostbus", "call", *arguments, "--json", cwd=work, check=False).stdout)

    assert "The demo passed." in run(scripts / "hostbus", "demo", cwd=work).stdout
    (work / "note.txt").write_text("three short words\n")
    payload = {"handler": "host.read", "input": {"file_path": "note.txt"}}
    message = {"protocolVersion": 1, "messageId": "m", "requestId": "r", "type": "request", "payload": payload}
    snapshot = call("execution_bus", json.dumps(message), "--preset", "xiaohe")["value"]
    assert snapshot["result"]["lines"] == [{"number": 1, "text": "three short words"}]
    assert "PROBLEM  preset code" not in run(scripts / "hostbus", "doctor", cwd=work, check=False).stdout
    if source == "git":
        return

    run(scripts / "pip", "install", example, cwd=work)
    count = ("word_count", 'paths=["note.txt"]')
    assert call(*count)["error"]["code"] == "UNKNOWN_TOOL"  # Installing enables nothing.
    (work / "on.yaml").write_text("plugins:\n  bus: true\n  word-count: true\n")
    assert call(*count, "--preset", "on.yaml")["value"] == {"note.txt": 3}
    (work / "off.yaml").write_text("extends: counting\nplugins:\n  word-count: false\n")
    assert call(*count, "--preset", "off.yaml")["error"]["code"] == "UNKNOWN_TOOL"
    assert "3 passed" in run(scripts / "pytest", cwd=example).stdout
