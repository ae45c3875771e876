"""The hook that web adds."""

# mypy: disable-error-code="empty-body"

from collections.abc import Iterable

from hostbus import hookspec

lazy from .pages import Page


@hookspec
def hostbus_web_pages() -> Iterable[Page]:
    """Return pages for the console. It is asked once, of the plugins in the preset that `hostbus web` runs with.

    Mark it `@hookimpl(optionalhook=True)`, so that your plugin also loads where there is no console.
    """
