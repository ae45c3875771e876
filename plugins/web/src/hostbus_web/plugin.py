"""The console as a plugin: its settings, and the hook for pages."""

import attrs

from . import hookspecs
from .settings import Settings


@attrs.frozen(kw_only=True, eq=False)
class Web(Settings):
    """A web console for jobs, sessions and approvals. `hostbus web` serves it."""

    hostbus_hookspecs = hookspecs
