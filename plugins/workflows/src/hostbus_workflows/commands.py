"""`hostbus workflows`: checking, running and looking at workflows."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from hostbus import ConfigError, Host, Result, Session, ToolError, home_folder, open_host, open_store, require_session
from hostbus.strict_json import dumps, parse
from hostbus_terminal import (
    Display,
    calling_session,
    command,
    exit_code,
    group,
    json_option,
    limit_option,
    local_time,
    preset_option,
    print_fields,
    print_json,
    print_result,
    print_table,
    say,
    session_option,
    shown_host,
)

from . import records
from .definition import Workflow, load, read_source
from .records import TOOL_NAME
from .showing import outcome, took

_DEFAULT_PRESET = "assistant"
_run_argument = click.argument("run_id", metavar="RUN")
_in_session_option = click.option("--session", "session_id", metavar="ID", help="Only among this session's runs.")


@group
@_in_session_option
@limit_option
@json_option
async def workflows(session_id: str | None, limit: int, as_json: bool) -> None:
    """List the runs of workflows, and check, run, show or resume one."""
    async with open_store(home_folder()) as store:
        runs = records.newest(store, limit, session_id)[::-1]
    if as_json:
        return print_json(runs)
    return print_table(["RUN", "WORKFLOW", "SESSION", "STATE", "STEPS", "STARTED"], map(_row, runs), "No runs.")


def _row(run: Mapping[str, Any]) -> list[str]:
    steps = f"{run['steps_succeeded']}/{run['step_count']}"
    return [run["run"], run["workflow"], run["session"], run["state"], steps, local_time(run["started_at"])]


def _load(host: Host, file: str) -> Workflow:
    if host.tools.get(TOOL_NAME) is None:
        raise ConfigError(f"The preset {host.preset.name} runs no workflows. Add `workflows: true` to its plugins.")
    return load(read_source(Path(file), file), file, host)


@command(workflows)
@click.argument("file")
@preset_option
@json_option
async def check(file: str, preset: str | None, as_json: bool) -> None:
    """Look for mistakes in a workflow, and list its steps. Nothing runs."""
    async with open_host(preset or _DEFAULT_PRESET) as host:
        steps = _load(host, file).steps
    if as_json:
        return print_json([{"step": name, "tool": step.tool, "needs": step.needs} for name, step in steps.items()])
    return print_table(
        ["STEP", "TOOL", "NEEDS"], ([name, step.tool, ", ".join(step.needs)] for name, step in steps.items()), ""
    )


@command(workflows)
@click.argument("file")
@click.argument("words", nargs=-1, metavar="[NAME=VALUE ...]")
@click.option("--key", help="The run's id. The same key joins, resumes or replays that run.")
@preset_option
@session_option
@json_option
async def run(
    file: str, words: Sequence[str], key: str | None, preset: str | None, session_id: str | None, as_json: bool
) -> int:
    """Run a workflow, with these inputs."""
    key = f"run-{os.urandom(4).hex()}" if key is None else key
    async with calling_session(preset, session_id, _DEFAULT_PRESET) as session:
        host = session.host
        begun = host.tools.get(TOOL_NAME) and records.begun(host.store, session.number, key)
        # Checked here too, so that a mistake does not use the key up.
        loaded = load(begun["source"], file, None) if begun else _load(host, file)
        inputs = _inputs(words, loaded.defaults)
        loaded.inputs(inputs)
        if not begun:
            await loaded.check_model(session)
        say(f"run {key}", err=True)
        result = await session.call(TOOL_NAME, {"file_path": file, "inputs": inputs}, key=key)
    return _report(result, key, session, as_json)


def _inputs(words: Sequence[str], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """A value is text unless its default is something else, so that `version=1.10` stays as it was typed."""
    inputs: dict[str, Any] = {}
    for word in words:
        name, equals, text = word.partition("=")
        if not equals or name in inputs:
            raise ConfigError(f"{word!r} is not a new NAME=VALUE.")
        try:
            inputs[name] = text if isinstance(defaults.get(name), str | None) else parse(text)
        except ToolError:
            raise ConfigError(f"The input {name} takes JSON, such as its default {dumps(defaults[name])}.") from None
    return inputs


def _report(result: Result, run_id: str, session: Session, as_json: bool) -> int:
    print_result(result, as_json)
    if result.error and result.error.code in ("APPROVAL_REQUIRED", "CLOSED"):
        say(f"To go on: hostbus workflows resume {shlex.quote(run_id)} --session {shlex.quote(session.id)}", err=True)
    return exit_code(result.error)


@command(workflows)
@_run_argument
@_in_session_option
@json_option
async def resume(run_id: str, session_id: str | None, as_json: bool) -> int:
    """Go on with a run that was interrupted, or that waited for approval."""
    async with open_store(home_folder()) as store:
        found = records.find(store, run_id, session_id)
    async with shown_host(found["preset"], Display(), found["workspace"]) as host:
        session = Session(host, require_session(host.store, found["session"]))
        result = await records.send_again(session, found)
    return _report(result, run_id, session, as_json)


@command(workflows)
@_run_argument
@_in_session_option
@json_option
async def show(run_id: str, session_id: str | None, as_json: bool) -> None:
    """Show a run, with the state and result of each step."""
    async with open_store(home_folder()) as store:
        found = records.find(store, run_id, session_id)
        summary, steps = records.summary(store, found), records.steps(store, found)
    if as_json:
        return print_json(summary | {"steps": steps})
    print_fields(summary)
    say("")
    rows = ([each["step"], each["tool"], each["state"], took(each), outcome(each)[:100]] for each in steps)
    return print_table(["STEP", "TOOL", "STATE", "TOOK", "RESULT"], rows, "")
