"""A scripted model server on 127.0.0.1 that speaks Chat Completions and Anthropic Messages.

    with Loopback([[Use("mark", {"line": "a"}), Use("mark", '{"broken')], "done"]) as server:
        subprocess.run(["hostbus", "run", "go", "--model", "openai:any"], env=os.environ | server.env)
    assert len(server.requests) == 2 and not server.rejections
    assert outputs(server.requests[1])[0] == "..."

A history that holds n replies gets step n, so a script carries on after a restart. A step is final text, a list of
`Use`, a `Say`, a `Raw` response, or a function from the request's body to one of those. Functions run in the server's
threads and may block. `faults` are served first, one to a request: each is a `Raw` or a `Cut`.

As real providers do, the server answers 400 to a history with an unanswered call, a stray result, a repeated call id,
a bad tool name, arguments that are not a JSON object, or empty content. It adds the reason to `rejections`.
"""

import json
import os
import re
import sys
import threading
from collections import deque
from contextlib import asynccontextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import patch

import attrs

from hostbus import ModelRequest, Prompt

KEY = "sk-loopback-0123456789"


@attrs.frozen
class Use:
    """A tool call. String arguments are sent as they are. Without a label, it gets one that is unique."""

    tool: str
    arguments: dict | str = attrs.Factory(dict)
    label: str | None = None

    @property
    def text(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


@attrs.frozen(init=False)
class Say:
    """A reply, in order: text, `Use`, and dicts. A dict is a Chat Completions delta or an Anthropic content block."""

    parts: tuple

    def __init__(self, *parts):
        self.__attrs_init__(parts)


@attrs.frozen
class Raw:
    """An exact response. A list is a stream of events, a dict is JSON, and `cut` drops the connection at its end."""

    body: list | dict | str
    status: int = 200
    headers: dict = attrs.Factory(dict)
    cut: bool = False


@attrs.frozen
class Cut:
    """Send only `events[:keep]` of the scripted reply, then drop the connection or, if `clean`, end the response."""

    keep: int
    clean: bool = False


def failure(status, message="failed", kind="api_error", **fields):
    """An HTTP error in a shape that both SDKs read. It asks for the shortest wait before a retry."""
    return Raw(
        {"type": "error", "error": {"type": kind, "message": message, **fields}}, status, {"retry-after-ms": "1"}
    )


def outputs(body):
    """The text of each tool result in a request of either format."""
    return [text for message in body["messages"] for _, text in _results(message)]


@asynccontextmanager
async def connected(plugin, steps=(), faults=(), name="any"):
    """Yield a provider plugin's model and the new server that it talks to, for tests that need no host."""
    with Loopback(steps, faults) as server, patch.dict(os.environ, server.env):
        async with plugin.hostbus_model(type(plugin).__name__.lower(), name) as model:
            yield model, server


async def ask(model, *messages, system="", tools=(), on_text=lambda text: None):
    """Make one request, whose history is a prompt and then `messages`."""
    return await model.reply(ModelRequest(system, [Prompt("go"), *messages], tools), on_text)


class Loopback:
    """`bodies` holds each request's bytes, `requests` its JSON and `headers` its headers. `env` leads SDKs here."""

    def __init__(self, steps=(), faults=()):
        self.steps = list(steps)
        self.faults = deque(faults)
        self.bodies = []
        self.requests = []
        self.headers = []
        self.rejections = []
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.loopback = self
        self._thread = threading.Thread(target=self._server.serve_forever, args=[0.005], daemon=True)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.env = {
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": KEY,
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": KEY,
            "no_proxy": "127.0.0.1",
        }

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        self._thread.join()

    def respond(self, path, headers, content):
        stream = {"/v1/chat/completions": chat_events, "/v1/messages": message_events}.get(path)
        if stream is None:
            return failure(404, f"no route {path}", "not_found_error")
        body = json.loads(content)
        self.bodies.append(content)
        self.requests.append(body)
        self.headers.append(headers)
        position = sum(message["role"] == "assistant" for message in body["messages"])
        fault = self.faults.popleft() if self.faults else None
        if isinstance(fault, Raw):
            return fault
        reason = next(_objections(body), None)
        if reason or position >= len(self.steps):
            self.rejections.append(reason or f"the script has no step {position + 1}")
            return failure(400, self.rejections[-1], "invalid_request_error")
        step = self.steps[position]
        match step(body) if callable(step) else step:
            case Raw() as raw:
                return raw
            case Say(parts) | (list() as parts):
                events = stream(parts, position)
            case text:
                events = stream([text], position)
        return Raw(events[: fault.keep], cut=not fault.clean) if fault else Raw(events)


def chat_events(parts, position=0):
    """Stream a reply as Chat Completions does. It reports 100 tokens in, 60 of them cached, and 7 out."""
    deltas, count = [{"role": "assistant"}], 0
    for part in parts:
        match part:
            case str():
                deltas += [{"content": piece} for piece in _halves(part)]
            case Use():
                opening = {"id": part.label or f"call_{position}_{count}", "type": "function"}
                pieces = [opening | {"function": {"name": part.tool, "arguments": ""}}]
                pieces += [{"function": {"arguments": piece}} for piece in _halves(part.text)]
                deltas += [{"tool_calls": [{"index": count} | piece]} for piece in pieces]
                count += 1
            case _:
                deltas.append(part)
    usage = {"prompt_tokens": 100, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 60}}
    return [
        *({"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas),
        {"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls" if count else "stop"}]},
        {"choices": [], "usage": usage},
        "[DONE]",
    ]


def message_events(parts, position=0, stop=None):
    """Stream a reply as Anthropic Messages does, with the same token counts."""
    usage = {"input_tokens": 10, "cache_creation_input_tokens": 30, "cache_read_input_tokens": 60, "output_tokens": 1}
    events = [{"type": "message_start", "message": {"role": "assistant", "content": [], "usage": usage}}]
    for index, part in enumerate(parts):
        match part:
            case str():
                block = {"type": "text", "text": ""}
                deltas = [{"type": "text_delta", "text": piece} for piece in _halves(part)]
            case Use():
                label = part.label or f"call_{position}_{index}"
                block = {"type": "tool_use", "id": label, "name": part.tool, "input": {}}
                deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in _halves(part.text)]
            case {"type": "thinking"}:
                block = {"type": "thinking", "thinking": "", "signature": ""}
                deltas = [{"type": "thinking_delta", "thinking": piece} for piece in _halves(part["thinking"])]
                deltas.append({"type": "signature_delta", "signature": part["signature"]})
            case _:
                block, deltas = part, []
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    stop = stop or ("tool_use" if any(isinstance(part, Use) for part in parts) else "end_turn")
    ending = {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 7}}
    return [*events, {"type": "ping"}, ending, {"type": "message_stop"}]


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _blocks(message, kind):
    content = message.get("content")
    return [block for block in content if block["type"] == kind] if isinstance(content, list) else []


def _calls(message):
    for call in message.get("tool_calls", ()):
        try:
            arguments = json.loads(call["function"]["arguments"])
        except ValueError:
            arguments = None
        yield call["id"], call["function"]["name"], arguments
    for block in _blocks(message, "tool_use"):
        yield block["id"], block["name"], block["input"]


def _results(message):
    if message["role"] == "tool":
        return [(message["tool_call_id"], message["content"])]
    return [(block["tool_use_id"], block["content"]) for block in _blocks(message, "tool_result")]


def _objections(body):
    names = [tool.get("function", tool)["name"] for tool in body.get("tools", ())]
    if body.get("tools") == [] or len(set(names)) < len(names):
        yield "tools must be unique, and not empty"
    seen, unanswered = set(), set()
    for message in body["messages"]:
        texts = [block["text"] for block in _blocks(message, "text")]
        if not (message.get("content") or message.get("tool_calls")) or not all(text.strip() for text in texts):
            yield "content must not be empty"
        for label, text in _results(message):
            if label not in unanswered:
                yield f"result {label!r} answers no open call"
            if not text:
                yield f"result {label!r} is empty"
            unanswered.discard(label)
        if unanswered and message["role"] != "tool":
            break
        for label, name, arguments in _calls(message):
            if label in seen or not re.fullmatch(r"[A-Za-z0-9_-]{1,40}", label):
                yield f"call id {label!r} is repeated or malformed"
            if not isinstance(arguments, dict):
                yield f"the arguments of {label!r} are not a JSON object"
            seen.add(label)
            unanswered.add(label)
            names.append(name)
    if unanswered:
        yield f"calls {sorted(unanswered)} have no result"
    yield from (f"tool name {name!r} is malformed" for name in names if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name))


def _frame(event):
    if isinstance(event, str):
        return f"data: {event}\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event, ensure_ascii=False)}\n\n"


class _Server(ThreadingHTTPServer):
    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # tests kill clients
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        length = int(self.headers["content-length"])
        content = self.rfile.read(length)
        if len(content) < length:
            raise ConnectionAbortedError
        raw = self.server.loopback.respond(self.path, self.headers, content)
        match raw.body:
            case list():
                kind, pieces = "text/event-stream", map(_frame, raw.body)
            case dict():
                kind, pieces = "application/json", [json.dumps(raw.body)]
            case _:
                kind, pieces = "text/plain", [raw.body]
        self.send_response(raw.status)
        for name, value in ({"content-type": kind, "transfer-encoding": "chunked"} | raw.headers).items():
            self.send_header(name, value)
        self.end_headers()
        chunks = b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in map(str.encode, pieces) if piece)
        self.wfile.write(chunks if raw.cut else chunks + b"0\r\n\r\n")
        self.close_connection = raw.cut

    def log_message(self, *_):
        pass
