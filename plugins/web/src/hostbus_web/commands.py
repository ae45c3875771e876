"""`hostbus web`."""

import asyncio
import logging
from contextlib import suppress
from pathlib import Path

import click

from hostbus import home_folder, require_extra
from hostbus_terminal import command, json_option, preset_option, print_json, say

lazy from .loading import open_console
lazy from .server import served


@command()
@click.option("--port", type=click.IntRange(0, 65535), default=7420, show_default=True, help="0 takes any free one.")
@preset_option
@json_option
async def web(port: int, preset: str | None, as_json: bool) -> None:
    """Serve the web console, which shows and steers the whole store.

    The preset, by default `assistant`, supplies the plugins' pages and the console's settings. New sessions work in
    the current folder.
    """
    require_extra("web", "jinja2", "markdown_it", "python_multipart", "sse_starlette")
    logging.getLogger("hostbus").addHandler(logging.StreamHandler())
    async with (
        open_console(preset, home_folder(), Path.cwd()) as (console, pages),
        served(console, pages, port) as address,
    ):
        for fault in console.faults.values():
            say(fault, err=True)
        print_json({"ok": True, "value": {"url": address.url}}) if as_json else say(address.url)
        with suppress(asyncio.CancelledError):  # A signal is how the console is meant to end.
            await asyncio.Event().wait()
