"""What a preset says about subagents."""

from typing import Annotated

import attrs

from hostbus import Bounds


@attrs.define(kw_only=True, eq=False)
class Settings:
    depth_limit: Annotated[int, Bounds(1, 16)] = 3
    live_limit: Annotated[int, Bounds(1)] = 50
    token_limit: Annotated[int, Bounds(1)] = 10_000_000
    models: tuple[str, ...] = ()
