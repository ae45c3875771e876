"""What went wrong with a model server, and whether asking again can help."""

import json
import re
from collections.abc import Mapping
from typing import Any, Self

lazy import httpx2

from hostbus import ConfigError, ModelError

# Few servers have a code for this, so their wording has to do.
_TOO_LONG = re.compile(
    r"context.(length|window|size|limit)|(prompt|input)( is)?.too.long|request_too_large|exceeded model token limit"
    r"|maximum (allowed input|prompt) length|input token count.*exceeds|reduce the length of the messages"
    r"|'messages\W+array too long",
    re.IGNORECASE,
)
_STALE_REASONING = re.compile(r"invalid\W+signature\W+in\W+thinking", re.IGNORECASE)
_TOO_MANY_TOOLS = "'tools': array too long"
_LASTING_TYPES = frozenset(
    {
        "authentication_error",
        "billing_error",
        "insufficient_quota",
        "invalid_request_error",
        "not_found_error",
        "permission_error",
    }
)
_LONGEST_MESSAGE = 500


class Outage(ModelError):
    """The server was busy or out of reach, which says nothing against the request."""


class StaleReasoning(ModelError):
    """The server refused the signature of reasoning in the history."""


class ContextFull(ModelError):
    def __init__(self, message: str) -> None:
        super().__init__(message, "CONTEXT_FULL")


class Fault(Exception):
    """A request gave no usable reply. If it is `transient`, it is worth making again. It ends as an error of `kind`."""

    def __init__(self, message: str, *, transient: bool = False, kind: type[ModelError] | None = None) -> None:
        super().__init__(message)
        self.transient = transient
        self._kind = kind or (Outage if transient else ModelError)

    @classmethod
    def reported(cls, body: Any, status: int | None = None) -> Self:
        """Read a server's error, which came with an HTTP `status` or else inside a response that began well."""
        error = body.get("error", body) if isinstance(body, Mapping) else body
        fields = error if isinstance(error, Mapping) else {"message": error or "no details"}
        message = str(fields.get("message") or json.dumps(error))
        match fields:
            case {"metadata": {"raw": str(cause)}}:  # OpenRouter's own message is only "Provider returned error"
                message += f": {cause}"
        if _TOO_MANY_TOOLS in message:
            message += " Offer fewer, with `tools.allow` or `tools.deny` in the preset."
        code = str(status or fields.get("code"))
        error_type = str(fields.get("type"))
        throttled = code == "429" or error_type == "rate_limit_error"
        too_long = not throttled and (code == "413" or bool(_TOO_LONG.search(str(error))))
        busy = re.fullmatch(r"40[89]|429|5(?!00)\d\d", code)  # Not 500, with which local servers refuse input
        refused = re.fullmatch(r"4\d\d", code) and not busy
        stale = _STALE_REASONING.search(message)
        # An HTTP error arrives here only after the SDK's own retries.
        lasting = status or too_long or refused or stale or error_type in _LASTING_TYPES
        kind = ContextFull if too_long else StaleReasoning if stale else Outage if busy else ModelError
        return cls(f"HTTP {status}: {message}" if status else message, transient=not lasting, kind=kind)

    def as_error(self, source: str, key: str | None) -> ModelError:
        """Put it on one line, without the key, which some servers quote."""
        message = str(self)
        if key:
            edge = r"\b" if len(key) < 8 else ""  # a stand-in such as "x" must not eat other words
            message = re.sub(edge + re.escape(key) + edge, "[key]", message)
        return self._kind(f"{source}: {' '.join(message.split())[:_LONGEST_MESSAGE]}")


def check_client(prefix: str, url: httpx2.URL, key: str | None) -> None:
    """Refuse an address or a key that no request could carry. `prefix` starts their environment variables."""
    if url.scheme not in {"http", "https"} or not url.host:
        raise ConfigError(f"{prefix}_BASE_URL must start with http:// or https:// and a host; correct it or unset it")
    if key and not re.fullmatch(r"[!-~]+", key):
        raise ConfigError(f"{prefix}_API_KEY holds a space, a line break or a non-ASCII character; set it again")
