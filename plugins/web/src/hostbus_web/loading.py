"""Opening a console, with the settings and the plugins' pages of its preset."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from pathlib import Path

from hostbus import ConfigError, Host, load_preset, open_store
from hostbus_bus import Ledger

from .console import Console
from .pages import Page
from .plugin import Web
from .views.settings import MIGRATIONS

DEFAULT_PRESET = "assistant"


@asynccontextmanager
async def open_console(
    preset: str | None, home: Path, workspace: Path, plugins: Sequence[object] = ()
) -> AsyncIterator[tuple[Console, list[Page]]]:
    """A *preset* that was named must load. Without the default one, only the plugins' pages are missing."""
    async with open_store(home) as store, AsyncExitStack() as stack:
        await store.migrate("web", MIGRATIONS)
        console = Console(store, await Ledger.of(store), preset or DEFAULT_PRESET, home, workspace, plugins)
        await stack.enter_async_context(aclosing(console))
        try:
            lacks_us = load_preset(console.preset, home).settings.plugins.get("web", False) is False
            host = await console.hosts.get(console.preset, workspace, *[Web()] * lacks_us, connect=False)
            stack.enter_context(console.hosts.kept(host))
            pages = await _pages_of(host)
            console.settings = next(plugin for plugin in host.hooks.plugins.values() if isinstance(plugin, Web))
        except ConfigError as error:
            if preset:
                raise
            pages = []
            console.report(f"Plugins' pages are missing, as the preset {DEFAULT_PRESET} cannot load: {error}")
        yield console, pages


async def _pages_of(host: Host) -> list[Page]:
    pages = []
    for hook in reversed(host.hooks["hostbus_web_pages"]):
        with host.loading(hook.plugin):
            for page in await hook.answer({}) or ():
                if not isinstance(page, Page):
                    raise ConfigError(f"hostbus_web_pages gave a {type(page).__name__}, which is not a Page")
                pages.append(page)
    return pages
