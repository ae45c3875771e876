"""The commands approve, deny and approvals. They need no preset, and run no call."""

import attrs
import click

from hostbus import home_folder, open_store
from hostbus_terminal import command, json_option, local_time, print_json, say

from .questions import Answer, quoted, refusal
from .requests import decide, resume_command, waiting


@command()
@json_option
async def approvals(as_json: bool) -> None:
    """List the calls that wait for approval."""
    async with open_store(home_folder()) as store:
        requests = await waiting(store)
    if as_json:
        return print_json([attrs.asdict(request) for request in requests])
    if not requests:
        return say("No call waits for approval.", err=True)
    return say(
        "\n\n".join(
            f"{each.id}  {each.tool}: {each.reason}\n"
            f"  asked {local_time(each.asked_at)} by the session {each.session}, in {each.workspace}\n"
            f"{quoted(each.preview)}"
            for each in requests
        )
    )


@command()
@click.argument("request_id", metavar="ID")
@json_option
async def approve(request_id: str, as_json: bool) -> None:
    """Allow a waiting call, once."""
    await _answer(request_id, True, as_json)


@command()
@click.argument("request_id", metavar="ID")
@click.option("--reason", default="", help="What the model is told.")
@json_option
async def deny(request_id: str, reason: str, as_json: bool) -> None:
    """Refuse a waiting call."""
    await _answer(request_id, refusal(reason), as_json)


async def _answer(request_id: str, answer: Answer, as_json: bool) -> None:
    async with open_store(home_folder()) as store:
        request = await decide(store, request_id.strip().lower(), answer)
    if as_json:
        return print_json({"ok": True, "value": attrs.asdict(request)})
    go_on = f"Go on with: {resume_command(request.root)}" if request.from_model else "Send the same call again."
    return say(f"{'Approved' if answer is True else 'Denied'} one {request.tool} call. {go_on}")
