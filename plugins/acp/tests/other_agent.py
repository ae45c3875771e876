"""An ACP agent with no SDK, which starts quickly. Its prompt is its script, a JSON list of steps."""

import json
import os
import sys
from pathlib import Path


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def update(kind, /, **fields):
    send(method="session/update", params={"sessionId": "s", "update": {"sessionUpdate": kind, **fields}})


def say(text):
    update("agent_message_chunk", content={"type": "text", "text": text})


def mark(text):
    with Path("marks").open("a") as marks:
        print(text, file=marks)


def ask(tool_call, kinds):
    update("tool_call", toolCallId=str(os.getpid()), **tool_call)
    options = [{"optionId": kind, "name": kind, "kind": kind} for kind in kinds]
    request = {"sessionId": "s", "toolCall": {"toolCallId": str(os.getpid())}, "options": options}
    send(id="q", method="session/request_permission", params=request)
    outcome = next(each for each in messages if each.get("id") == "q")["result"]["outcome"]
    mark(outcome.get("optionId", "cancelled"))
    return outcome["outcome"] == "selected"


def play(steps):
    for step in steps:
        match step:
            case {"ask": tool_call}:
                if not ask(tool_call, step.get("options", ["allow_always", "allow_once", "reject_once"])):
                    return "cancelled"
            case [message_id, text]:
                update("agent_message_chunk", messageId=message_id, content={"type": "text", "text": text})
            case {"flood": size}:
                say("x" * size)
            case "environment":
                say(json.dumps([str(Path.cwd()), dict(os.environ)]))
            case "die":
                mark("die")
                os._exit(1)
            case "wait" | "ignore":
                mark(step)
                next((each for each in messages if each.get("method") == "session/cancel" and step == "wait"), None)
                return "cancelled"
            case _:
                say(step)
    return "end_turn"


messages = map(json.loads, sys.stdin)
for message in messages:
    match message.get("method"):
        case "initialize":
            send(id=message["id"], result={"protocolVersion": 1})
        case "session/new":
            send(id=message["id"], result={"sessionId": "s"})
        case "session/prompt":
            send(id=message["id"], result={"stopReason": play(json.loads(message["params"]["prompt"][0]["text"]))})
