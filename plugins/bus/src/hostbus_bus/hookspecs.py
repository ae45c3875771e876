"""The hook that the bus adds."""

# mypy: disable-error-code="empty-body"

from collections.abc import Iterable

from hostbus import Host, hookspec

from .handlers import Handler


@hookspec
def hostbus_register_handlers(host: Host) -> Iterable[Handler]:
    """Return handlers, once, when the preset loads. Each is also a tool under its own name, which must be unique."""
