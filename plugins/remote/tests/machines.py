"""Real `hostbus` processes, each with a store and a folder of its own."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

SITE = Path(__file__).with_name("site")


def preset(**plugins):
    return {"extends": "coding", "plugins": {"remote-trial": True} | plugins}


def gated_command(name):
    """A command that counts its runs in the file *name*, and waits for NAME.go."""
    return f"echo ran >> {name}; echo before; until [ -e {name}.go ]; do sleep 0.05; done; echo after"


def lacking(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


class Machine:
    def __init__(self, folder, address, *, inside=(), **plugins):
        self.home, self.root = folder / "home", folder / "root"
        self.home.mkdir(parents=True)
        self.root.mkdir()
        self.preset = self.home / "preset.yaml"
        self.write_preset(**plugins)
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("TEMPORAL_")}
        self.env |= {"HOSTBUS_HOME": str(self.home), "PYTHONPATH": str(SITE), "TEMPORAL_ADDRESS": address}
        self.env["TEMPORAL_CONFIG_FILE"] = str(folder / "absent.toml")
        self._inside, self._started = inside, []

    def write_preset(self, **plugins):
        self.preset.write_text(json.dumps(preset(**plugins)))

    def start(self, *arguments):
        command = [*self._inside, sys.executable, "-P", "-m", "hostbus", *map(str, arguments)]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self._started.append(subprocess.Popen(command, cwd=self.root, env=self.env, text=True, **pipes))
        return self._started[-1]

    def serve(self, node, *options):
        self.worker = self.start("worker", "--node", node, "--root", self.root, "--preset", self.preset, *options)
        return self

    def wait_until_serving(self):
        said = []
        for line in self.worker.stderr:
            if "serves" in line:
                return self
            said.append(line)
        raise AssertionError(said)

    def kill_worker(self):
        self.worker.kill()
        self.worker.wait()

    def call(self, tool, arguments, key):
        return self.start("call", tool, json.dumps(arguments), "--key", key, "--preset", self.preset, "--json")

    def runs(self, name):
        path = self.root / name
        return path.read_text().count("ran") if path.exists() else 0

    def open_gate(self, name):
        (self.root / f"{name}.go").touch()

    def requests(self, column):
        with closing(sqlite3.connect(self.home / "store.sqlite3")) as db:
            return [value for (value,) in db.execute(f"SELECT {column} FROM bus_requests ORDER BY number")]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            with process:
                process.kill()
        for marks in list(self.root.iterdir()):  # Commands outlive their host, so let go of any that still wait.
            self.open_gate(marks.name)


def answer_of(process):
    output, errors = process.communicate(timeout=120)
    assert output, errors
    return json.loads(output)


def peak_mib(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024
