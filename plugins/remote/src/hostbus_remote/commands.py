"""The commands `worker` and `nodes`."""

from asyncio import CancelledError
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import click

from hostbus import require_extra
from hostbus_terminal import command, json_option, print_json, print_table, say

from .settings import check_node_name
lazy from .link import Link
lazy from .worker import serve


@command()
@click.option("--node", required=True, metavar="NAME", help="Workers that share a name form a pool.")
@click.option(
    "--root",
    "roots",
    required=True,
    multiple=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder to work in. Repeat it for more; the first is the default.",
)
@click.option("--preset", required=True, metavar="NAME|PATH", help="Its handlers, policy and sandbox.")
async def worker(node: str, roots: Sequence[Path], preset: str) -> None:
    """Serve a preset's handlers to other machines.

    It dials out to Temporal, at TEMPORAL_ADDRESS. Whoever can use that namespace can run what the preset allows.
    """
    require_extra("remote", "temporalio")
    check_node_name(node)
    with suppress(CancelledError):  # A signal is how a worker is meant to end.
        await serve(node, roots, preset, partial(say, err=True))


@command()
@json_option
async def nodes(as_json: bool) -> None:
    """List the workers that are online, with their handlers and load."""
    require_extra("remote", "temporalio")
    online = await Link().online()
    if as_json:
        return print_json(online)
    rows = (
        [
            each["worker"],
            each["machine"],
            f"{each['requests']}/{each['concurrency']}",
            ", ".join(each["handlers"]),
            ", ".join(each["roots"]),
        ]
        for each in online
    )
    return print_table(["NODE/WORKER", "MACHINE", "LOAD", "HANDLERS", "ROOTS"], rows, "No worker is online.")
