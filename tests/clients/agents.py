"""Real coding agents, each set up to talk to a scripted model and to one MCP server, with nothing else to reach."""

import fcntl
import json
import multiprocessing
import os
import re
import signal
import socket
import struct
import subprocess
import tomllib
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import attrs

from loopback import KEY, Loopback, Raw, Use, chat_events, failure, message_events

_MANUAL = Path(__file__).parents[2] / "docs" / "mcp.md"
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1


def isolated(function, *arguments):
    """Call *function* in a process whose network has only loopback."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_in_own_network, function, arguments).result()


def _in_own_network(function, arguments):
    user, group = os.getuid(), os.getgid()
    if user == 0:
        os.unshare(os.CLONE_NEWNET)
    else:
        os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNET)
        for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
            Path("/proc/self", name).write_text(text)
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    return function(*arguments)


class Model(Loopback):
    """`decide(outputs)` gets the text of each tool result so far, and returns a `Use` or the final text.

    It speaks all three agents' formats. A tool is named as `hostbus.NAME`, or by the agent's own name for it.
    """

    def __init__(self, decide):
        super().__init__()
        self.decide = decide
        self.outputs = []

    def respond(self, path, headers, content):
        formats = {"/v1/responses": _responses, "/v1/chat/completions": _chat, "/v1/messages": _messages}
        if not (speak := formats.get(path.partition("?")[0])):
            return failure(404)
        body = json.loads(content)
        if not body.get("tools"):  # Such as a request for the conversation's title.
            return Raw(speak(body, lambda outputs: "A title"))
        self.requests.append(body)
        return Raw(speak(body, self._step))

    def _step(self, outputs):
        self.outputs = outputs
        return self.decide(outputs)


def _text(content):
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)


def _renamed(step, prefix):
    return attrs.evolve(step, tool=step.tool.replace("hostbus.", prefix)) if isinstance(step, Use) else step


def _chat(body, decide):
    outputs = [_text(message["content"]) for message in body["messages"] if message["role"] == "tool"]
    return chat_events([_renamed(decide(outputs), "hostbus_")], len(outputs))


def _messages(body, decide):
    blocks = [block for each in body["messages"] if isinstance(each["content"], list) for block in each["content"]]
    outputs = [_text(block["content"]) for block in blocks if block["type"] == "tool_result"]
    return message_events([_renamed(decide(outputs), "mcp__hostbus__")], len(outputs))


def _responses(body, decide):
    outputs = [_text(item["output"]) for item in body["input"] if item.get("type") == "function_call_output"]
    step = decide(outputs)
    if isinstance(step, Use):
        server, _, name = step.tool.rpartition(".")
        item = {"type": "function_call", "call_id": f"call_{len(outputs)}", "name": name, "arguments": step.text}
        item |= {"namespace": f"mcp__{server}"} if server else {}
    else:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": step}]}
    return [
        {"type": "response.created", "response": {"id": "response"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": "response"}},
    ]


@attrs.frozen
class Agent:
    """`server` is the MCP server's command, if any. `timeout` replaces the agent's own limit on an MCP call."""

    program: str
    folder: Path
    server: list[str] | None = None
    timeout: float | None = None

    @property
    def workspace(self):
        return self.folder / "workspace"

    @property
    def home(self):
        return self.folder / "home"

    @property
    def log(self):
        return self.folder / "agent.log"

    @contextmanager
    def running(self, model):
        """Yield the agent's process, in a group of its own, which is killed when the block ends."""
        for folder in (self.workspace, self.home):
            folder.mkdir(parents=True, exist_ok=True)
        arguments, settings = self.configure(model.url)
        env = {"PATH": os.environ["PATH"], "HOME": str(self.home), "PWD": str(self.workspace), "DO_NOT_TRACK": "1"}
        with (
            self.log.open("a") as log,
            subprocess.Popen(
                [self.program, *arguments],
                cwd=self.workspace,
                env=env | settings,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            ) as process,
        ):
            try:
                yield process
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)

    def run(self, decide, timeout=120):
        """Run one turn to its end, and return the model."""
        with Model(decide) as model, self.running(model) as process:
            assert process.wait(timeout) == 0, self.log.read_text()
        return model


class Codex(Agent):
    def configure(self, url):
        settings = {
            "model": "scripted",
            "model_provider": "loopback",
            "model_providers.loopback.name": "loopback",
            "model_providers.loopback.base_url": f"{url}/v1",
            "model_providers.loopback.wire_api": "responses",
            "check_for_update_on_startup": False,
            "analytics.enabled": False,
            "feedback.enabled": False,
            "features.plugins": False,
            "sandbox_mode": "workspace-write",
        }
        if self.server:
            server = {"command": self.server[0], "args": self.server[1:]}
            server |= tomllib.loads(re.search(r"(?s)```toml\n(.*?)```", _MANUAL.read_text())[1])
            server |= {"tool_timeout_sec": self.timeout} if self.timeout else {}
            settings |= {f"mcp_servers.hostbus.{name}": value for name, value in server.items()}
        options = [f"--config={name}={json.dumps(value)}" for name, value in settings.items()]
        return ["exec", "--skip-git-repo-check", *options, "go"], {}


class Opencode(Agent):
    def configure(self, url):
        provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": f"{url}/v1", "apiKey": KEY}}
        settings = {
            "model": "loopback/scripted",
            "provider": {"loopback": provider | {"models": {"scripted": {}}}},
            "autoupdate": False,
            "share": "disabled",
        }
        if self.server:
            settings["mcp"] = {"hostbus": {"type": "local", "command": self.server}}
        if self.timeout:
            settings["experimental"] = {"mcp_timeout": round(self.timeout * 1000)}
        switches = ("MODELS_FETCH", "AUTOUPDATE", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
        env = {f"OPENCODE_DISABLE_{name}": "1" for name in switches} | {"npm_config_offline": "true"}
        return ["run", "--title", "test", "go"], env | {"OPENCODE_CONFIG_CONTENT": json.dumps(settings)}


class Claude(Agent):
    def configure(self, url):
        servers = {"hostbus": {"command": self.server[0], "args": self.server[1:]}} if self.server else {}
        env = {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
        }
        env |= {"MCP_TOOL_TIMEOUT": str(round(self.timeout * 1000))} if self.timeout else {}
        options = ["--mcp-config", json.dumps({"mcpServers": servers}), "--allowedTools", "mcp__hostbus,Bash"]
        return ["--print", "go", *options], env


AGENTS = {"codex": Codex, "opencode": Opencode, "claude": Claude}
