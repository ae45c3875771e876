"""An MCP server with no SDK, so that it can offer what an SDK would refuse to. Its argument is its list of tools.

It lists two tools a page, and notes each call and cancel in the file `marks`.
"""

import json
import os
import sys
import threading
import time
from pathlib import Path

TOOLS = json.loads(sys.argv[1])
writing = threading.Lock()


def send(**message):
    with writing:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def mark(text):
    with Path("marks").open("a") as marks:
        print(text, file=marks)


def wait_for(name):
    while not Path(name).exists():
        time.sleep(0.01)


def call(request_id, params):
    name, arguments = params["name"], params.get("arguments", {})
    mark(name)
    result = {"content": [{"type": "text", "text": json.dumps([name, arguments])}]}
    match name:
        case "slow":
            progress = {"progressToken": params["_meta"]["progressToken"], "progress": 1, "total": 4}
            send(method="notifications/progress", params=progress | {"message": "building"})
            wait_for("go")
        case "die":
            os._exit(1)
        case "flood":
            result = {"content": [{"type": "text", "text": "x" * arguments["size"]}]}
        case "process":
            result = {"content": [], "structuredContent": {"pid": os.getpid(), "env": dict(os.environ)}}
        case "reply":
            return send(id=request_id, **arguments)
    return send(id=request_id, result=result)


print("A banner, which is not JSON", flush=True)
if meeting := os.environ.get("MEET"):
    mine, other = meeting.split()
    Path(mine).touch()
    wait_for(other)
for line in sys.stdin:
    match json.loads(line):
        case {"method": "initialize", "id": number}:
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "bare", "version": "1"}}
            send(id=number, result={"protocolVersion": "2025-06-18", **about})
        case {"method": "tools/list", "id": number} as request:
            cursor = request.get("params", {}).get("cursor", "0") or os.environ["EMPTY_CURSOR"]
            if cursor == "error":
                send(id=number, error={"code": -32602, "message": "Invalid cursor"})
                continue
            end = int(cursor) + 2
            more = {"nextCursor": os.environ.get("CURSOR", str(end))} if end < len(TOOLS) else {}
            send(id=number, result={"tools": TOOLS[end - 2 : end], **more})
        case {"method": "tools/call", "id": number, "params": params}:
            threading.Thread(target=call, args=(number, params), daemon=True).start()
        case {"method": "notifications/cancelled"}:
            mark("cancelled")
        case {"id": number}:
            send(id=number, error={"code": -32601, "message": "Method not found"})
