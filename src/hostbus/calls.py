"""A call, its result, and what a policy can say about them."""

import os
import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import attrs

from .strict_json import dumps, encode_result, loads, well_formed

if TYPE_CHECKING:
    from .session import Session
    from .store import Change

MAX_RESULT_BYTES = 64 << 20
MAX_MESSAGE_CHARACTERS = 100_000
ID_RULE = "1 to 128 of A-Z a-z 0-9 _ . : -"
is_id = re.compile(r"[A-Za-z0-9_.:-]{1,128}").fullmatch


def new_id() -> str:
    """An id that sorts by time, which keeps the store's indexes compact."""
    return f"{time.time_ns() // 1000:x}{os.urandom(4).hex()}"


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


@attrs.frozen
class Deny:
    """A policy's refusal. The caller reads `reason`, so say what to do instead."""

    reason: str = attrs.field(validator=attrs.validators.instance_of(str))


@attrs.frozen
class Ask:
    """A policy's demand that a person approve the call. They read `reason`."""

    reason: str = attrs.field(validator=attrs.validators.instance_of(str))


def _storable(text: object) -> str:
    return well_formed(str(text)[:MAX_MESSAGE_CHARACTERS])


@attrs.frozen
class Failure:
    code: str = attrs.field(converter=_storable)
    message: str = attrs.field(converter=_storable)


@attrs.define
class Result:
    """A `value` in plain JSON, or an `error`. A stored result that is given again has `finished_at`."""

    value: Any = None
    error: Failure | None = None
    finished_at: str | None = None
    job_id: str | None = None  # Set if the work goes on, and this only names it.
    # The rest is the host's: the value as JSON, whether post-execute has seen it, and the logged call that it answers.
    encoded: str | None = attrs.field(default=None, eq=False, repr=False)
    screened: bool = attrs.field(default=False, eq=False, repr=False)
    call_id: str | None = attrs.field(default=None, eq=False, repr=False)

    @classmethod
    def of(cls, value: object, finished_at: str | None = None, job_id: str | None = None) -> Result:
        """A success with a copy of *value* in plain JSON. If it has none, this raises `ToolError`."""
        text = encode_result(value, MAX_RESULT_BYTES)
        return cls(value if type(value) in (str, int) else loads(text), None, finished_at, job_id, text)

    @property
    def ok(self) -> bool:
        return self.error is None

    @property
    def replayed(self) -> bool:
        return self.finished_at is not None

    @classmethod
    def failure(cls, code: str, message: str) -> Result:
        return cls(error=Failure(code, message))

    def to_json(self) -> dict[str, Any]:
        data: dict[str, Any] = {"ok": True, "value": self.value}
        if self.error:
            data = {"ok": False, "error": {"code": self.error.code, "message": self.error.message}}
        return data | {"replayed": True, "finished_at": self.finished_at} if self.replayed else data

    def to_text(self) -> str:
        """`to_json` as text, without encoding the value a second time."""
        if self.encoded is None:
            return dumps(self.to_json())
        marker = f',"replayed":true,"finished_at":{dumps(self.finished_at)}' if self.finished_at else ""
        return f'{{"ok":true,"value":{self.encoded}{marker}}}'

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Result:
        error = Failure(**data["error"]) if "error" in data else None
        return cls(data.get("value"), error, data.get("finished_at"))


@attrs.define
class Entry:
    """What the log needs of a call beyond its identity."""

    arguments: str = "null"  # As JSON. Arguments that are not JSON, or too large, are not kept.
    started: float = attrs.Factory(time.time)
    with_result: list[Change[Any]] = attrs.Factory(list)
    traceback: str | None = None
    logged: bool = False
    left_running: bool = False  # Work for it, or for a call nested in it, was cancelled but could not be stopped.


@attrs.frozen(eq=False)
class Call:
    """One use of a tool. The host makes its identity; none of it comes from the arguments."""

    id: str
    tool: str
    arguments: Mapping[str, Any]  # Frozen all the way down: objects are frozendicts, and lists are tuples.
    session: Session
    key: str | None = None
    parent: Call | None = None
    from_model: bool = False
    entry: Entry = attrs.field(factory=Entry, repr=False)
    wait: float | None = None  # Seconds after which the caller would rather have a job id than go on waiting.

    @property
    def root(self) -> Call:
        return self.parent.root if self.parent else self

    @property
    def chosen_by_model(self) -> bool:
        """Whether a model, ours or a client's, asked for this call or for one that it is nested in."""
        return self.root.from_model or self.session.serves_a_model

    async def call(self, tool: str, arguments: object = frozendict(), *, key: str | None = None) -> Result:
        """Make a nested call, which passes the same validation, policy and log."""
        return await self.session.host.pipeline.call(self.session, tool, arguments, key=key, parent=self)

    def note_left_running(self) -> None:
        """Keep this call, and those that it is nested in, from being reported as stopped."""
        self.entry.left_running = True
        if self.parent:
            self.parent.note_left_running()

    async def log[T](self, change: Change[T]) -> T:
        """Log this call and make *change*, in one transaction. Only a `durable` tool logs its own call."""
        value: T = await self.session.log.open_call(self, change)
        return value

    def log_with_result(self, change: Change[Any]) -> None:
        """Make *change* in the transaction that logs this call's result, unless the call is cancelled or withheld."""
        self.entry.with_result.append(change)
