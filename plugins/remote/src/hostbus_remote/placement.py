"""The arguments that say where a request runs and what comes back, added to a handler's own."""

from collections.abc import Mapping
from typing import Annotated, Any

import attrs

from hostbus import ConfigError, Invalid, Parameters, Signature, suggest


@attrs.frozen(kw_only=True)
class Placement:
    node: Annotated[
        str | None, "Run it on this other machine, which has its own files and sandbox. `nodes` tells who is online."
    ] = None
    node_root: Annotated[str | None, "Which of the node's roots to work in. By default its first."] = None
    artifacts: Annotated[
        tuple[str, ...], "Files, folders or globs to copy back from the node when the work ends, relative to its root."
    ] = ()
    artifacts_into: Annotated[
        str | None, "The local folder that they go to, where they replace files of the same name."
    ] = None


_SIGNATURE = Signature(Placement)


@attrs.frozen
class Placed:
    placement: Placement  # Its node is `None` for work that stays here.
    input: Mapping[str, Any]
    bound: Any  # For the local handler.


class PlacedParameters:
    """The handler's own parameters and those of `Placement`. `node` is offered only if there are *choices*."""

    def __init__(self, own: Parameters, route: str | None, choices: list[str]) -> None:
        self._own, self._route, self._choices = own, route, choices
        self._added = dict(_SIGNATURE.schema["properties"]) if route or choices else {}
        if choices:
            self._added["node"] = {"type": "string", "enum": choices, "description": self._added["node"]["description"]}
        else:
            self._added.pop("node", None)
        if taken := self._added.keys() & own.schema.get("properties", {}).keys():
            raise ConfigError(f"a routed handler cannot have a parameter named {min(taken)!r}; rename it")

    @property
    def schema(self) -> Mapping[str, Any]:
        return {**self._own.schema, "properties": {**self._own.schema.get("properties", {}), **self._added}}

    def bind(self, arguments: Mapping[str, Any]) -> Placed:
        own = frozendict({name: value for name, value in arguments.items() if name not in self._added})
        added = _SIGNATURE.bind({name: value for name, value in arguments.items() if name in self._added})
        placement = Placement(**added)
        if placement.node is None:
            placement = attrs.evolve(placement, node=self._route)
        elif placement.node not in self._choices:
            raise Invalid(f"is not a node of this preset; {suggest(placement.node, self._choices)}", ("node",))
        for name, value in added.items():
            if value and placement.node is None:
                raise Invalid("applies only to work on another machine; add `node`, or leave it out", (name,))
            if value and "\0" in "".join(value):
                raise Invalid("holds a NUL character", (name,))
        return Placed(placement, own, self._own.bind(own))
