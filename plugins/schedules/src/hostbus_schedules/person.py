"""A person adding a schedule, by the command line or the console. Every other way of adding one needs approval."""

from contextvars import ContextVar
from typing import Any

import attrs

from hostbus import Call, ConfigError, HostbusError, Invalid, JsonText, Result, Session
from hostbus.strict_json import parse
lazy import hostbus_workflows

from . import records
from .entries import WORKFLOW, Entry

ADD_TOOL = "schedule_add"
DEFAULT_PRESET = "assistant"
_is_adding = ContextVar("is_adding", default=False)


def is_behind(call: Call) -> bool:
    """`from_model` cannot tell: it is false for an MCP client's call, a workflow's step and a firing."""
    return _is_adding.get() and call.parent is None


def as_arguments(given: object) -> dict[str, Any]:
    parsed = parse(given.text) if isinstance(given, JsonText) else given
    if not isinstance(parsed, dict):
        raise ConfigError("The arguments must be one JSON object.")
    return parsed


def prepared(session: Session, entry: Entry) -> Entry:
    """*entry* checked, with a copy of the workflow that it names. Raises `Invalid` or `ConfigError`."""
    host, arguments = session.host, dict(entry.arguments)
    if host.tools.get(ADD_TOOL) is None:
        raise ConfigError(f"The preset {host.preset.name} has no schedules. Add `schedules: true` to its plugins.")
    if entry.tool == WORKFLOW and host.tools.get(WORKFLOW) and isinstance(arguments.get("file_path"), str):
        file = arguments.pop("file_path")
        arguments["source"] = hostbus_workflows.read_source(session.workspace / file, file)
        hostbus_workflows.load(arguments["source"], file, host)  # So that a mistake names the file.
        entry = attrs.evolve(entry, arguments=arguments)
    entry.check(host)
    entry.check_agents(session)
    if entry.name and records.find(host.store, entry.name):
        raise Invalid(f"there is already a schedule {entry.name}; remove it, or choose another name", ("name",))
    return entry


async def add(session: Session, entry: Entry) -> dict[str, Any]:
    """It still passes the policy."""
    with _is_adding.set(True):
        result: Result = await session.call(ADD_TOOL, attrs.asdict(entry))
    if result.error:
        raise HostbusError(result.error.code, result.error.message)
    return dict(result.value)
