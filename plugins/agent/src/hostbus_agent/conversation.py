"""A session's messages as a model sees them: stored once, and the same bytes after every restart."""

import re
from collections.abc import Mapping
from typing import Any

import attrs

from hostbus import (
    Change,
    Image,
    Message,
    Prompt,
    Reply,
    Session,
    Summary,
    ToolError,
    ToolOutput,
    ToolUse,
    Usage,
    new_id,
)
from hostbus.strict_json import dumps, freeze, loads, parse, well_formed

_is_label = re.compile(r"[A-Za-z0-9_-]{1,40}").fullmatch


def wire_name(name: str) -> str:
    """*name* as providers accept it."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "_"


@attrs.frozen
class Wanted:
    """A call of the last reply: the host's id for it, its label in the history, and what the model really sent."""

    call_id: str
    label: str
    name: str
    arguments: str


class Conversation:
    def __init__(self, session: Session) -> None:
        self._log = session.log
        self._labels: set[str] = set()
        self.system = ""
        self.messages: list[Message] = []
        self.unanswered: list[Wanted] = []
        self.last_time = 0.0
        for row in self._log.messages():
            self._apply(row["kind"], loads(row["data"]))
            self.last_time = row["at"]

    @property
    def answer(self) -> Reply | None:
        """The reply that ended the last turn, if it did end."""
        last = self.messages[-1] if self.messages else None
        return last if isinstance(last, Reply) and not last.uses else None

    def set_system(self, text: str) -> None:
        if well_formed(text) != self.system:
            self._add("system", {"text": text})

    def add_prompt(self, text: str) -> None:
        self._add("prompt", {"text": text})

    def add_notices(self) -> None:
        for topic, text in self._log.notices():
            self._add("notice", {"text": text}, self._log.drop_notice(topic))

    def add_output(self, output: ToolOutput) -> None:
        self._add("output", {"label": output.label, "text": output.text, "ok": output.ok, "images": output.images})

    def add_summary(self, summary: Summary) -> None:
        keep = min(max(summary.keep, 0), len(self.messages))
        while keep and isinstance(self.messages[-keep], ToolOutput):
            keep += 1
        self._add("summary", {"text": summary.text, "keep": keep, "usage": attrs.asdict(summary.usage)})

    def add_reply(self, reply: Reply, model: str) -> None:
        """Store *reply*, mending whatever in its calls would make a provider reject the history."""
        uses = []
        for use in reply.uses:
            call_id = new_id()
            label = use.label if _is_label(use.label) and use.label not in self._labels else f"call_{call_id}"
            self._labels.add(label)
            # No text at all means no arguments, unless the reply was cut off before them.
            arguments = use.arguments if use.arguments.strip() or reply.stop == "length" else "{}"
            uses.append({"call_id": call_id, "label": label, "name": use.name, "arguments": arguments})
            if as_object(arguments) is None:
                uses[-1]["shown"] = "{}"
        usage = attrs.asdict(reply.usage)
        data = {"text": reply.text, "uses": uses, "native": reply.native, "usage": usage, "stop": reply.stop}
        self._add("reply", data | {"model": model})

    def _add(self, kind: str, data: Mapping[str, Any], also: Change[Any] | None = None) -> None:
        text = well_formed(dumps(data))
        self._log.add_message(kind, text, also)
        self._apply(kind, loads(text))

    def _apply(self, kind: str, data: dict[str, Any]) -> None:
        match kind:
            case "system":
                self.system = data["text"]
            case "prompt" | "notice":
                self.messages.append(Prompt(data["text"]))
            case "summary":  # A kept reply's count of tokens no longer tells how long the history is.
                kept = self.messages[len(self.messages) - data["keep"] :]
                kept = [attrs.evolve(each, usage=Usage()) if isinstance(each, Reply) else each for each in kept]
                self.messages = [Prompt(data["text"]), *kept]
            case "output":
                images = tuple(Image(**image) for image in data["images"])
                self.messages.append(ToolOutput(data["label"], data["text"], data["ok"], images))
                del self.unanswered[0]
            case "reply":
                uses = data["uses"]
                self._labels.update(use["label"] for use in uses)
                self.unanswered = [Wanted(use["call_id"], use["label"], use["name"], use["arguments"]) for use in uses]
                shown = [
                    ToolUse(use["label"], wire_name(use["name"]), use.get("shown", use["arguments"])) for use in uses
                ]
                usage = Usage(**data["usage"])
                self.messages.append(
                    Reply(text=data["text"], uses=tuple(shown), native=data["native"], usage=usage, stop=data["stop"])
                )


def as_object(arguments: str) -> Mapping[str, Any] | None:
    """*arguments* frozen, or `None` if they are not a JSON object."""
    try:
        return frozen if isinstance(frozen := freeze(parse(arguments)), frozendict) else None
    except ToolError:
        return None
