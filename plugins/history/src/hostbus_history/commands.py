"""`hostbus history`: listing, searching, reading and summarising this workspace's sessions."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any

import attrs
import click

from hostbus import ConfigError, ToolError, open_host
from hostbus_terminal import command, group, json_option, model_option, preset_for, preset_option, print_json, say

from .archive import Archive, Page
from .periods import period
from .rendering import entries_text, hits_text, sessions_text
from .screening import hosts_beside
from .summaries import write_summaries

_POSITION = click.IntRange(0, 2**53)


def _page_options[F: Callable[..., Any]](body: F) -> F:
    for option in (
        json_option,
        preset_option,
        click.option("--offset", type=_POSITION, default=0, help="Where the page before said to go on."),
        click.option("--until", metavar="DATE", help="The last day or time."),
        click.option("--since", metavar="DATE", help="The first day or time, such as 2026-03-31."),
    ):
        body = option(body)
    return body


@asynccontextmanager
async def _archive(preset: str | None, session_id: str | None = None) -> AsyncIterator[Archive]:
    """The preset gives only its post-execute policies. It need not have this plugin.

    Unless one is named, each entry also passes those of its own.
    """
    async with (
        open_host(await preset_for(preset, session_id), connect=False) as host,
        hosts_beside(host, host.workspace) as host_of,
    ):
        try:
            yield await Archive.open(host, host.workspace, None if preset else host_of)
        except ToolError as error:
            raise ConfigError(error.message) from None


def _print(page: Page[Any], text: str, as_json: bool) -> None:
    if as_json:
        return print_json({"ok": True, "value": attrs.asdict(page)})
    say(text, err=not page.items)
    if page.next:
        say(f"\nFor more, add: {' '.join(f'--{name} {value}' for name, value in page.next.items())}", err=True)
    return None


@group
@_page_options
async def history(since: str | None, until: str | None, offset: int, preset: str | None, as_json: bool) -> None:
    """List this workspace's sessions, and search, read or summarise them."""
    async with _archive(preset) as archive:
        page = await archive.sessions(period(since, until), offset)
    _print(page, sessions_text(page), as_json)


@command(history)
@click.argument("words", nargs=-1, required=True)
@click.option("--session", "session_id", metavar="ID", help="Search only this session.")
@_page_options
async def search(
    words: Sequence[str],
    session_id: str | None,
    since: str | None,
    until: str | None,
    offset: int,
    preset: str | None,
    as_json: bool,
) -> None:
    """Find the entries that have all the WORDS. Double quotes inside them make a phrase."""
    async with _archive(preset, session_id) as archive:
        page = await archive.search(" ".join(words), session_id, period(since, until), offset)
    _print(page, hits_text(page), as_json)


@command(history)
@click.argument("session_id", metavar="SESSION")
@click.option("--entry", type=_POSITION, help="Start at this entry.")
@_page_options
async def read(
    session_id: str,
    entry: int | None,
    since: str | None,
    until: str | None,
    offset: int,
    preset: str | None,
    as_json: bool,
) -> None:
    """Print a page of a session."""
    async with _archive(preset, session_id) as archive:
        page = await archive.read(session_id, entry, offset, period(since, until))
    _print(page, entries_text(page.items), as_json)


@command(history)
@click.argument("session_id", metavar="SESSION")
@model_option
@click.option("--again", is_flag=True, help="Replace the summaries that it has.")
@preset_option
@json_option
async def summarize(session_id: str, models: Sequence[str], again: bool, preset: str | None, as_json: bool) -> None:
    """Have a model summarise what is new in a session, and print its summaries."""
    async with _archive(preset, session_id) as archive:
        session = archive.session(session_id)
        # Not `session.models(models)`, which would also choose them for the session's next turn.
        chosen = [await archive.host.model(name) for name in models] or [each for _, each in await session.models()]
        made = await write_summaries(archive, session, chosen, again=again)
        summaries = await archive.summaries(session)
    _print(Page(summaries), entries_text(summaries), as_json)
    say(f"New summaries: {made}", err=True)
