import json
import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest


class Processes:
    """Real `hostbus` processes in a workspace with the preset `trial`, and the plugins of tests/site installed."""

    def __init__(self, workspace, home):
        self.workspace, self.home, self.started = workspace, home, []
        self.env = os.environ | {"PYTHONPATH": str(Path(__file__).with_name("site"))}
        (home / "presets").mkdir()
        self.write_preset("plugins: {bus: true, trial: true}")

    def write_preset(self, text):
        (self.home / "presets" / "trial.yaml").write_text(text)

    def start(self, *arguments, env=(), **options):
        command = [sys.executable, "-P", "-m", "hostbus", *map(str, arguments)]
        if arguments[0] in ("call", "run") and "--preset" not in arguments:
            command += ["--preset", "trial"]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(command, cwd=self.workspace, env=self.env | dict(env), text=True, **pipes | options)
        self.started.append(process)
        return process

    def run(self, *arguments, **options):
        return self.finish(self.start(*arguments, **options))

    @staticmethod
    def finish(process):
        output, errors = process.communicate(timeout=120)
        return subprocess.CompletedProcess(process.args, process.returncode, output, errors)

    def json(self, *arguments, **options):
        done = self.run(*arguments, "--json", **options)
        assert done.stdout.count("\n") == 1, done
        return json.loads(done.stdout)

    def script(self, *steps):
        """A model whose steps are final text, or lists of (tool, arguments)."""
        replies = [
            {"text": step} if isinstance(step, str) else {"calls": [{"tool": t, "arguments": a} for t, a in step]}
            for step in steps
        ]
        (self.home / "script.json").write_text(json.dumps(replies))
        return f"script:{self.home / 'script.json'}"

    @property
    def marks(self):
        path = self.workspace / "marks.txt"
        return path.read_text().split() if path.exists() else []

    def go(self):
        (self.workspace / "go").touch()

    def rows(self, sql):
        with closing(sqlite3.connect(self.home / "store.sqlite3")) as db:
            return db.execute(sql).fetchall()

    @staticmethod
    def wait_for(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.01)


@pytest.fixture
def cli(tmp_path, hostbus_home):
    processes = Processes(tmp_path, hostbus_home)
    yield processes
    for process in processes.started:
        with process:
            process.kill()
