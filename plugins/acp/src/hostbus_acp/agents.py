"""Another agent, as a preset names it."""

from typing import Annotated

import attrs

from hostbus import Bounds


@attrs.frozen(kw_only=True)
class Agent:
    command: str = attrs.field(validator=attrs.validators.min_len(1))
    args: tuple[str, ...] = ()
    env: dict[str, str] = attrs.field(factory=dict, repr=False)
    description: str = ""
    always_ask: bool = True
    ask_to_start: bool = True
    start_timeout: Annotated[float, Bounds(0.1, 3600)] = 60.0
