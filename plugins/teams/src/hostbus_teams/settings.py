"""What a preset says about teams."""

from typing import Annotated, Literal, get_args

import attrs

from hostbus import Bounds

type Seconds = Annotated[float, Bounds(0.001, 30 * 24 * 3600)]
type Mode = Literal["round-robin", "parallel"]

MODES = get_args(Mode.__value__)
DIRECTORS = ("user", "lead")  # The authors of posts that are not members'.


@attrs.define(kw_only=True, eq=False)
class Settings:
    member_limit: Annotated[int, Bounds(1, 1000)] = 20
    round_limit: Annotated[int, Bounds(1, 1000)] = 20
    concurrency: Annotated[int, Bounds(1)] = 8
    deadline_seconds: Seconds = 3600.0
