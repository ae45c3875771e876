"""What someone asks to have scheduled, and checking it before anyone is asked to approve it."""

import os
import re
import time
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import attrs

from hostbus import ConfigError, Host, Invalid, Session, Signature
from hostbus.strict_json import loads
lazy import hostbus_workflows

lazy from .timing import Timing

_is_name = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}").fullmatch
WORKFLOW = "workflow"


@attrs.frozen(kw_only=True)
class Entry:
    cron: Annotated[str, "Five fields, such as 30 2 * * MON-FRI."]
    tool: str
    arguments: dict[str, Any] = attrs.Factory(dict)
    time_zone: Annotated[str | None, "Such as Europe/Berlin. By default the machine's."] = None
    name: str | None = None
    missed: Annotated[Literal["run", "skip"], "After downtime, run once or wait for the next time."] = "run"

    def timing(self) -> Timing:
        return Timing.checked(self.cron, self.time_zone, time.time())

    def check(self, host: Host) -> None:
        """Raise `Invalid` for whatever would make every firing fail."""
        if self.name is not None and not _is_name(self.name):
            raise Invalid("is 1 to 64 of A-Z a-z 0-9 _ . -, and starts with a letter or digit", ("name",))
        self.timing()
        if self.tool == "execution_bus":
            raise Invalid("its requestId would replay the first firing; name the handler itself", ("tool",))
        if (tool := host.tools.get(self.tool)) is None:
            raise Invalid(host.tools.refusal(self.tool).message, ("tool",))
        hostbus_workflows.check_arguments(tool, self.arguments, ("arguments",))
        if self.tool == WORKFLOW:
            try:
                _check_workflow(self.arguments, host)
            except ConfigError as error:
                raise Invalid(error.message, ("arguments",)) from None

    def check_agents(self, session: Session) -> None:
        """After `check`, raise `Invalid` for a subagent that *session* could not start at every firing."""
        calls = [(self.tool, self.arguments)]
        if self.tool == WORKFLOW:
            steps = hostbus_workflows.load(self.arguments["source"], "source", None).steps
            calls = [(step.tool, step.arguments) for step in steps.values()]
        # Not `session.models()`, which needs keys that only the scheduler's environment may have.
        stored = session.host.store.read("SELECT models FROM sessions WHERE number = ?", session.number)[0][0]
        has_model = loads(stored) or session.host.preset.settings.model
        for tool, arguments in calls:
            if tool == "agent" and isinstance(arguments.get("name"), str):
                raise Invalid("only one firing could start an agent of that `name`; leave it out", ("arguments",))
            if not has_model and hostbus_workflows.inherits_model(tool, arguments):
                reason = "the agent has no model; give it `model` as PROVIDER:NAME, or set `model` in the preset"
                raise Invalid(reason, ("arguments",))


def _check_workflow(arguments: Mapping[str, Any], host: Host) -> None:
    if arguments.get("file_path") is not None or arguments.get("source") is None:
        raise ConfigError("give the workflow's text as `source`, and no file_path: a file could change after approval")
    hostbus_workflows.load(arguments["source"], "source", host).inputs(arguments.get("inputs") or {})


_SIGNATURE = Signature(Entry)


@attrs.frozen
class EntryParameters:
    """An `Entry` as a tool's arguments."""

    _host: Host

    @property
    def schema(self) -> Mapping[str, Any]:
        return _SIGNATURE.schema

    def bind(self, arguments: Mapping[str, Any]) -> Entry:
        entry = Entry(**_SIGNATURE.bind(arguments))
        entry.check(self._host)
        return entry


def new_name() -> str:
    return f"s-{os.urandom(3).hex()}"
