"""One reply, from the chunks of a Chat Completions stream."""

from typing import Any

from hostbus import Reply, Usage
from hostbus_wire import Fault, Json

from .calls import Calls

_REASONING_TEXTS = ("reasoning_content", "reasoning", "reasoning_text", "reasoning_opaque")
_CUT_SHORT = frozenset({"length", "max_tokens", "model_length"})
_SERVER_GAVE_UP = frozenset({"error", "abort", "network_error", "insufficient_system_resource"})
_NO_REASON = (
    "the reply ended early, with no finish reason. If this server never gives one, "
    "set `omits_finish_reason: true` for the openai plugin in the preset."
)


class ChatAssembler:
    def __init__(self, model: str, *, omits_finish_reason: bool) -> None:
        self.ended = False
        self._model = model
        self._needs_reason = not omits_finish_reason
        self._parts: list[Json] = []
        self._kept: Json = {}
        self._calls = Calls()
        self._usage: Json = {}
        self._finish_reason = ""

    def add(self, event: Json) -> str:
        if event.get("object") == "error":
            raise Fault.reported(event)
        choice = (event.get("choices") or [{}])[0]
        if choice.get("error"):
            raise Fault.reported(choice)
        self._usage = event.get("usage") or choice.get("usage") or self._usage
        self._finish_reason = (choice.get("finish_reason") or self._finish_reason).lower()
        if delta := choice.get("delta"):
            for fragment in _call_fragments(delta):
                self._calls.add(fragment)
        # A message is the whole answer, unless it only sums up a stream.
        elif (delta := choice.get("message")) and not (self._parts or self._calls):
            if "delta" not in choice and event.get("object") != "chat.completion.chunk":
                self.ended, self._needs_reason = True, False  # had it been cut, it would not be JSON
            for index, call in enumerate(_call_fragments(delta)):
                self._calls.add(call | {"index": index})
        else:
            return ""
        self._keep_reasoning(delta)
        return self._add_content(delta.get("content") or delta.get("refusal") or [])

    def finish(self) -> Reply:
        reason = self._finish_reason
        if reason == "content_filter":
            raise Fault("the provider's content filter stopped the reply")
        if reason in _SERVER_GAVE_UP:
            raise Fault(f"the server gave up on the reply ({reason})", transient=True)
        text = "".join(part["text"] for part in self._parts if part["type"] == "text")
        if not reason:
            self._require_whole(text)
        uses, extras = self._calls.finish(cut_short=reason in _CUT_SHORT)
        if any(part["type"] != "text" for part in self._parts):
            self._kept["content"] = self._parts
        native = {"model": self._model, "message": self._kept, "calls": extras}
        return Reply(
            text=text,
            uses=uses,
            native={"openai": native} if self._kept or any(extras) else {},
            usage=_count_tokens(self._usage),
            stop="length" if reason in _CUT_SHORT else "end",
        )

    def _require_whole(self, text: str) -> None:
        """Gateways send [DONE] after a cut too. Calls show whether they were cut, but text does not."""
        if not (self.ended and (self._calls.are_whole() if self._calls else text)):
            raise Fault("the reply ended early", transient=True)
        if self._needs_reason and not self._calls:
            raise Fault(_NO_REASON, transient=True)

    def _add_content(self, content: str | list[Json]) -> str:
        """Content is text, or from Mistral a list of text and thinking parts."""
        parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
        for part in parts:
            kind = part["type"]
            if self._parts and self._parts[-1]["type"] == kind and kind in {"text", "thinking"}:
                self._parts[-1] |= part | {kind: self._parts[-1][kind] + part[kind]}
            else:
                self._parts.append(dict(part))
        return "".join(part["text"] for part in parts if part["type"] == "text")

    def _keep_reasoning(self, delta: Json) -> None:
        for field in _REASONING_TEXTS:
            if isinstance(text := delta.get(field), str):  # even "": DeepSeek wants the field back
                self._kept[field] = self._kept.get(field, "") + text
        for fragment in delta.get("reasoning_details") or ():
            _merge_detail(self._kept.setdefault("reasoning_details", []), fragment)
        if extra := delta.get("extra_content"):
            self._kept["extra_content"] = extra


def _call_fragments(delta: Json) -> list[Json]:
    if legacy := delta.get("function_call"):
        return delta.get("tool_calls") or [{"function": legacy}]
    return delta.get("tool_calls") or []


def _merge_detail(details: list[Json], fragment: Json) -> None:
    """Rejoin a block of reasoning that came in pieces, since its signature covers the whole text."""
    field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(fragment.get("type", ""))
    last = details[-1] if details else {}
    same_block = all(last.get(key) == fragment.get(key) for key in ("type", "index"))
    if field and same_block and not last.get("signature"):
        text = (last.get(field) or "") + (fragment.get(field) or "")
        last |= {key: value for key, value in fragment.items() if value} | {field: text}
    else:
        details.append(fragment)


def _count_tokens(usage: Json) -> Usage:
    def count(value: Any) -> int:
        return value if isinstance(value, int) else 0

    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or usage.get("prompt_cache_hit_tokens")
    return Usage(1, count(usage.get("prompt_tokens")), count(usage.get("completion_tokens")), count(cached))
