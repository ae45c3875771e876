"""One reply, from the events of a Messages stream."""

import json
from collections import defaultdict

from hostbus import Reply, ToolUse, Usage
from hostbus_wire import Fault, Json

_CUT_SHORT = frozenset({"max_tokens", "model_context_window_exceeded", "pause_turn"})


class MessageAssembler:
    def __init__(self, model: str) -> None:
        self.ended = False
        self._model = model
        self._blocks: dict[int, Json] = {}
        self._arguments: defaultdict[int, str] = defaultdict(str)
        self._tokens: dict[str, int] = {}
        self._stop: Json = {}

    def add(self, event: Json) -> str:
        match event.get("type"):
            case "message":  # not streamed
                self.ended = True
                self._stop = event
                self._count(event)
                return "".join(self._open(index, block) for index, block in enumerate(event["content"]))
            case "message_start":
                self._count(event["message"])
            case "content_block_start":
                return self._open(event["index"], event["content_block"])
            case "content_block_delta":
                return self._extend(event["index"], event["delta"])
            case "message_delta":
                self._stop |= {key: value for key, value in event["delta"].items() if value}
                self._count(event)
            case "message_stop":
                self.ended = True
        return ""

    def finish(self) -> Reply:
        match reason := self._stop.get("stop_reason"):
            case None:
                raise Fault("the reply ended early", transient=True)
            case "refusal":
                explanation = (self._stop.get("stop_details") or {}).get("explanation")
                raise Fault(f"the model refused: {explanation or 'no reason given'}")
            case "schema_enforcement_failed":
                raise Fault("the reply did not match its schema", transient=True)
        uses, layout = [], []
        last = next(reversed(self._blocks), None)
        for index, block in self._blocks.items():
            cut = reason in _CUT_SHORT and index == last
            if block["type"] == "tool_use":
                # A call that was cut before its arguments must fail, not run with none.
                arguments = self._arguments[index] or ("" if cut else json.dumps(block.get("input") or {}))
                uses.append(ToolUse(str(block.get("id") or ""), str(block.get("name") or ""), arguments))
                layout.append({"type": "tool_use"})  # only its place: the host may mend the call
            elif not (cut and block["type"] == "thinking" and not block.get("signature")):
                layout.append(block)
        plain = all(
            block["type"] == "tool_use" or (at, block["type"]) == (0, "text") for at, block in enumerate(layout)
        )
        return Reply(
            text="".join(block["text"] for block in layout if block["type"] == "text"),
            uses=tuple(uses),
            native={} if plain else {"anthropic": {"model": self._model, "content": layout}},
            usage=self._usage(),
            stop="length" if reason in _CUT_SHORT else "end",
        )

    def _open(self, index: int, block: Json) -> str:
        self._blocks[index] = block
        return block.setdefault("text", "") if block["type"] == "text" else ""

    def _extend(self, index: int, delta: Json) -> str:
        block = self._blocks[index]
        match delta["type"]:
            case "text_delta":
                block["text"] += delta["text"]
                return str(delta["text"])
            case "thinking_delta":
                block["thinking"] = block.get("thinking", "") + delta["thinking"]
            case "signature_delta":
                block["signature"] = delta["signature"]
            case "input_json_delta":
                self._arguments[index] += delta["partial_json"]
        return ""

    def _count(self, holder: Json) -> None:
        self._tokens |= {name: count for name, count in (holder.get("usage") or {}).items() if isinstance(count, int)}

    def _usage(self) -> Usage:
        count = self._tokens.get
        cached = count("cache_read_input_tokens", 0)
        uncached = count("input_tokens", 0) + count("cache_creation_input_tokens", 0)
        return Usage(1, uncached + cached, count("output_tokens", 0), cached)
