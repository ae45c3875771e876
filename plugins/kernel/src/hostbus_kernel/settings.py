"""The plugin's settings, and the name of its handler."""

from typing import Annotated

import attrs

from hostbus import Bounds

TOOL_NAME = "eval"


@attrs.define(kw_only=True, eq=False)
class Settings:
    python: str | None = None
    alone: bool = False
    snapshot_bytes: Annotated[int, Bounds(0)] = 128 << 20
    log_bytes: Annotated[int, Bounds(0)] = 512 << 20
