"""The commands that run something: call, run and resume."""

import asyncio
import json
import sqlite3
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any

import attrs
import click

from .. import strict_json
from ..calls import Result
from ..display import Display
from ..errors import ConfigError, HostbusError, ToolError
from ..events import ModelFinished, TextArrived
from ..host import Host, open_host
from ..pipeline import JsonText
from ..presets import DEFAULT_PRESET
from ..session import Session
from ..sessions import find_session, home_folder, open_store, require_session
from ..terminal import command, exit_code, json_option, preset_option, print_json, say, signals
from ..threads import in_thread
lazy from ..agent import Answer

session_option = click.option("--session", "session_id", metavar="ID", help="The session to open or create.")
model_option = click.option("--model", "models", metavar="PROVIDER:NAME", multiple=True, help="Repeat it to fail over.")


@asynccontextmanager
async def shown_host(
    preset: str, display: Display, workspace: str | None = None, *, plugins: Sequence[object] = ()
) -> AsyncIterator[Host]:
    """A host whose events are on *display*, and which SIGTERM shuts down."""
    closing: list[asyncio.Task[None]] = []
    stdout = sys.stdout
    if not display.streams:  # What a tool prints must not pass for the result.
        sys.stdout = sys.stderr

    async def hear(event: object) -> None:
        if not (isinstance(event, TextArrived | ModelFinished) and event.session.caller):  # That is for its caller.
            await display.hear(event)

    try:
        async with open_host(preset, workspace=workspace, plugins=plugins) as host, host.observe(hear):
            task = asyncio.current_task()

            async def shut_down() -> None:
                await host.close()
                if closing and task:  # Still busy with something that the host does not own, such as a model.
                    task.cancel()

            signals().on_shutdown = lambda: closing.append(asyncio.create_task(shut_down()))
            try:
                yield host
            finally:
                signals().on_shutdown = lambda: None
                while closing:
                    await closing.pop(0)
    finally:
        display.close()
        sys.stdout = stdout


async def preset_for(preset: str | None, session_id: str | None, default: str = DEFAULT_PRESET) -> str:
    """The preset that was named, else that of the session, else *default*."""
    if preset is None and session_id is not None:
        async with open_store(home_folder()) as store:
            if (row := find_session(store, session_id)) and not row["shared"]:
                return str(row["preset"])
    return preset or default


async def named_session(host: Host, session_id: str | None) -> Session:
    session = await host.session(session_id)
    if session.workspace != host.workspace:
        say(f"The session {session.id} has unfinished work in {session.workspace}, so it stays there.", err=True)
    return session


@command()
@click.argument("tool")
@click.argument("words", nargs=-1, metavar="[JSON | - | NAME=VALUE ...]")
@click.option("--key", help="Run at most once: the same key gets the first run's result.")
@preset_option
@session_option
@json_option
async def call(
    tool: str, words: Sequence[str], key: str | None, preset: str | None, session_id: str | None, as_json: bool
) -> int:
    """Call one tool, with no model.

    The arguments are a JSON object, - to read that from stdin, or NAME=VALUE pairs.
    """
    text = await _read_stdin() if list(words) == ["-"] else None
    async with shown_host(await preset_for(preset, session_id), Display()) as host:
        session = await (named_session(host, session_id) if session_id is not None else host.workspace_session())
        found = host.tools.get(tool)
        arguments = (
            JsonText(text) if text is not None else arguments_from(words, found.parameters.schema if found else {})
        )
        result = await _stay_for_job(session, await session.call(tool, arguments, key=key))
    print_result(result, as_json)
    return exit_code(result.error.code) if result.error else 0


async def _read_stdin() -> bytes:
    """In a thread, so that Ctrl-C is heard, and by its descriptor, so that the thread holds no lock at exit."""

    def read() -> bytes:
        if sys.stdin is None:
            raise ConfigError("There is no standard input to read.")
        with open(sys.stdin.fileno(), "rb", closefd=False) as stdin:
            return stdin.read(strict_json.MAX_TEXT_BYTES + 1)

    if len(data := await in_thread(read)) > strict_json.MAX_TEXT_BYTES:
        raise ToolError(
            "ARGUMENTS_TOO_LARGE", f"The input has more than {strict_json.MAX_TEXT_BYTES} bytes. Send less."
        )
    return data


async def _stay_for_job(session: Session, result: Result) -> Result:
    """Leaving would cancel a background job that cannot be taken up again."""
    job = result.job_id and await session.host.hooks["hostbus_job_find"].first(session=session, job_id=result.job_id)
    if not job or job.outlives_host:
        return result
    say(f"The job {result.job_id} cannot outlive this command, which will wait for it.", err=True)
    return await session.call("job_wait", {"job_id": result.job_id})


def arguments_from(words: Sequence[str], schema: Mapping[str, Any]) -> object:
    if len(words) == 1 and (words[0].lstrip("\ufeff \t\r\n").startswith(("{", "[")) or "=" not in words[0]):
        return JsonText(words[0].removeprefix("\ufeff"))
    arguments: dict[str, Any] = {}
    for word in words:
        name, equals, text = word.partition("=")
        if not equals or name in arguments:
            raise ConfigError(f"{word!r} is not a new NAME=VALUE. Give one quoted JSON object, or such pairs.")
        arguments[name] = _value(text, schema.get("properties", {}).get(name, {}))
    return arguments


def _value(text: str, schema: Mapping[str, Any]) -> Any:
    """Text stays text wherever the parameter takes it, so that `content=123` is not a number."""
    if any(option.get("type") == "string" for option in schema.get("anyOf", [schema])):
        return text
    try:
        return strict_json.parse(text)
    except ToolError:
        return text


def print_result(result: Result, as_json: bool) -> None:
    if as_json:
        return print_json(result.to_json())
    if result.replayed:
        say(f"Replayed: nothing ran now. This is the result of a run that finished at {result.finished_at}.", err=True)
    if result.error:
        return say(f"{result.error.code}: {result.error.message}", err=True)
    return say(result.value) if isinstance(result.value, str) else print_json(result.value, indent=2)


@command()
@click.argument("prompt")
@model_option
@preset_option
@session_option
@json_option
async def run(prompt: str, models: Sequence[str], preset: str | None, session_id: str | None, as_json: bool) -> int:
    """Run one agent turn, to its answer.

    A PROMPT of - is read from stdin.
    """
    if prompt == "-":
        data = await _read_stdin()
        prompt = data.decode(json.detect_encoding(data), "replace")
    display = Display(stream=not as_json, calls=True)
    async with shown_host(await preset_for(preset, session_id), display) as host:
        for reference in models:  # Before a session is made for nothing.
            await host.model(reference)
        session = await named_session(host, session_id)
        say(f"session {session.id}", err=True)
        answer = await session.run(prompt, model=models)
    return _print_answer(answer, session.id, display, as_json)


@command()
@click.argument("session_id", metavar="SESSION")
@click.argument("prompt", required=False)
@model_option
@json_option
async def resume(session_id: str, prompt: str | None, models: Sequence[str], as_json: bool) -> int:
    """Recover an interrupted session and finish its turn.

    It uses the session's own preset, model and folder. A PROMPT is added once the open calls have their results.
    """
    async with open_store(home_folder()) as store:
        row = require_session(store, session_id)
        presets = store.look(lambda db: presets_with_work(db, row))
    display = Display(stream=not as_json, calls=True)
    for preset in presets:
        async with shown_host(preset, display, row["workspace"]) as host:
            answer = await (await host.session(session_id)).resume(prompt, model=models)
    return _print_answer(answer, session_id, display, as_json)


def presets_with_work(db: sqlite3.Connection, row: sqlite3.Row) -> list[str]:
    """In a workspace's own session each call has brought its own."""
    sql = "SELECT DISTINCT preset FROM calls INDEXED BY open_calls WHERE session = ? AND finished IS NULL"
    others = [preset for (preset,) in db.execute(sql, (row["number"],)) if preset != row["preset"]]
    return [*others, row["preset"]] if row["shared"] else [row["preset"]]


def _print_answer(answer: Answer, session_id: str, display: Display, as_json: bool) -> int:
    if not as_json and answer.text and answer.text != display.last_reply:
        say(answer.text)
    if answer.cut_short:
        raise HostbusError(
            "REPLY_CUT_SHORT",
            f"The model reached its limit on output. `hostbus sessions show {session_id}` has its text.",
        )
    usage = answer.usage
    if as_json:
        result = Result(answer.text, None, answer.finished_at)
        print_json(result.to_json() | {"session": session_id, "usage": attrs.asdict(usage)})
    elif answer.finished_at:
        say(f"Replayed: this turn had finished at {answer.finished_at}, so no model was asked.", err=True)
    elif usage.requests:
        say(f"{usage.requests} model requests, {usage.input_tokens} tokens in, {usage.output_tokens} out", err=True)
    else:
        say(f"The session {session_id} has no open call or turn now.", err=True)
    return 0
