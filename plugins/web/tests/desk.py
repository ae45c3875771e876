"""A real `hostbus web`, and other `hostbus` processes on its store."""

import html
import json
import os
import re
import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

import httpx2

SITE = Path(__file__).with_name("site")
PATIENCE_SECONDS = 60


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


def gated_command(name):
    """A command that counts its runs in the file *name*, and prints 42 before NAME.go exists and 43 after."""
    return f"echo ran >> {name}; echo line $((6*7)); until [ -e {name}.go ]; do sleep 0.05; done; echo line $((6*7+1))"


def words(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


class Desk(ExitStack):
    """Its preset is `trial`. After `serve`, `http` has the token and `stranger` has nothing."""

    def __init__(self, folder):
        super().__init__()
        self.home, self.workspace = folder / "home", folder / "work"
        (self.home / "presets").mkdir(parents=True)
        self.workspace.mkdir()
        self.env = {name: value for name, value in os.environ.items() if name != "HOSTBUS_WEB_TOKEN"}
        self.env |= {"HOSTBUS_HOME": str(self.home), "PYTHONPATH": os.pathsep.join(map(str, (SITE, self.home)))}
        self.configure()
        self.callback(self._open_gates)

    def configure(self, plugins=frozendict(), **settings):
        settings["plugins"] = {"bus": True, "approvals": True, "web-trial": True, **plugins}
        (self.home / "presets" / "trial.yaml").write_text(json.dumps(settings))

    def start(self, *arguments, cwd=None):
        command = [sys.executable, "-P", "-m", "hostbus", *map(str, arguments)]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(command, cwd=cwd or self.workspace, env=self.env, text=True, **pipes)
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def run(self, *arguments, cwd=None):
        process = self.start(*arguments, cwd=cwd)
        output, errors = process.communicate(timeout=PATIENCE_SECONDS)
        return subprocess.CompletedProcess(arguments, process.returncode, output, errors)

    def call(self, tool, key, /, **arguments):
        return self.start("call", tool, json.dumps(arguments), "--key", key, "--preset", "trial", "--json")

    def serve(self, port=0, *, verify=True):
        self.server = self.start("web", "--port", port, "--preset", "trial")
        self.url = self.server.stdout.readline().strip()
        assert self.url, self.server.stderr.read()
        self.origin, _, self.token = self.url.partition("/?token=")
        self.port = port or int(self.origin.rpartition(":")[2])
        direct = f"http://127.0.0.1:{self.port}" if verify is True else self.origin
        options = {"base_url": direct, "timeout": PATIENCE_SECONDS, "trust_env": False, "verify": verify}
        self.stranger = self.enter_context(httpx2.Client(**options))
        self.http = self.enter_context(httpx2.Client(headers={"Authorization": f"Bearer {self.token}"}, **options))
        return self

    def kill(self):
        self.server.kill()
        self.server.wait()

    def text(self, path):
        response = self.http.get(path)
        assert response.status_code == 200, words(response.text)
        return words(response.text.partition("</header>")[2])

    def shows(self, path, phrase):
        return wait_for(lambda: phrase in (text := self.text(path)) and text)

    def act(self, action, /, files=None, **values):
        return self.http.post(f"/{action}", data=values, files=files).json()

    def start_job(self, tool, /, **arguments):
        """The path where it can be watched."""
        return self.act("jobs/start", preset="trial", tool=tool, arguments=json.dumps(arguments))["go"]

    def new_session(self):
        return self.act("new/create", preset="trial")["go"].partition("id=")[2]

    def script(self, *steps):
        """A model whose steps are final text, or lists of (tool, arguments)."""
        replies = [
            {"text": step} if isinstance(step, str) else {"calls": [{"tool": t, "arguments": a} for t, a in step]}
            for step in steps
        ]
        (self.home / "script.json").write_text(json.dumps(replies))
        return f"script:{self.home / 'script.json'}"

    def runs(self, name):
        path = self.workspace / name
        return path.read_text().count("ran") if path.exists() else 0

    def open_gate(self, name):
        (self.workspace / f"{name}.go").touch()

    def _open_gates(self):
        """Commands outlive their host."""
        for marks in list(self.workspace.iterdir()):
            self.open_gate(marks.name)

    def rows(self, sql):
        with closing(sqlite3.connect(self.home / "store.sqlite3")) as db:
            return db.execute(sql).fetchall()
