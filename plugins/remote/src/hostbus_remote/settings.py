"""What a preset says about remote work."""

import re
from typing import Annotated, Literal

import attrs

from hostbus import Bounds, ConfigError


def check_node_name(node: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", node):
        raise ConfigError(f"a node's name is 1 to 64 of A-Z a-z 0-9 _ . -, unlike {node!r}")


@attrs.frozen(kw_only=True)
class ArtifactPolicy:
    """Which files come back from a node."""

    mode: Literal["final", "patterns", "all"] = "final"
    patterns: tuple[str, ...] = attrs.field(default=())
    max_bytes: Annotated[int, Bounds(0)] = 1 << 30
    deny: tuple[str, ...] = ()
    folder: str = "artifacts"

    @patterns.validator
    def _go_with_their_mode(self, _: object, patterns: tuple[str, ...]) -> None:
        if bool(patterns) != (self.mode == "patterns"):
            raise ValueError("`mode: patterns` and a list of `patterns` go together")

    @property
    def if_changed(self) -> tuple[str, ...]:
        """Patterns of the files that come back without being named, if the request changed them."""
        return ("*",) if self.mode == "all" else self.patterns


@attrs.define(kw_only=True, eq=False)
class Settings:
    routes: dict[str, str] = attrs.Factory(dict)
    nodes: tuple[str, ...] = ()
    artifacts: ArtifactPolicy = attrs.Factory(ArtifactPolicy)
    absent_seconds: Annotated[float, Bounds(1, 86_400)] = 15.0
    lost_seconds: Annotated[float, Bounds(1)] = 3600.0

    @property
    def known_nodes(self) -> list[str]:
        return sorted({*self.nodes, *self.routes.values()})
