"""`hostbus run` and `hostbus resume`."""

import json
from collections.abc import Sequence

import attrs
import click

from hostbus import Answer, HostbusError, Result, home_folder, open_store, require_session
from hostbus_terminal import (
    Display,
    command,
    json_option,
    model_option,
    named_session,
    preset_for,
    preset_option,
    presets_with_work,
    print_json,
    say,
    session_option,
    shown_host,
)

from .stdin import read_stdin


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
        data = await read_stdin()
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
