"""`hostbus call`."""

from collections.abc import Sequence

import click

from hostbus import JsonText, Result, Session
from hostbus_terminal import (
    arguments_from,
    calling_session,
    command,
    exit_code,
    json_option,
    preset_option,
    print_result,
    say,
    session_option,
)

lazy from .stdin import read_stdin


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
    text = await read_stdin() if list(words) == ["-"] else None
    async with calling_session(preset, session_id) as session:
        found = session.host.tools.get(tool)
        arguments = (
            JsonText(text) if text is not None else arguments_from(words, found.parameters.schema if found else {})
        )
        result = await _stay_for_job(session, await session.call(tool, arguments, key=key))
    print_result(result, as_json)
    return exit_code(result.error)


async def _stay_for_job(session: Session, result: Result) -> Result:
    """Leaving would cancel a background job that cannot be taken up again."""
    job = result.job_id and await session.host.hooks["hostbus_job_find"].first(session=session, job_id=result.job_id)
    if not job or job.outlives_host:
        return result
    say(f"The job {result.job_id} cannot outlive this command, which will wait for it.", err=True)
    return await session.call("job_wait", {"job_id": result.job_id})
