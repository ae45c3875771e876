"""Who is in a team."""

import attrs

from hostbus import Invalid

from .settings import DIRECTORS

_NAME_CHARACTERS = 48


@attrs.frozen(kw_only=True)
class Member:
    """All but the name and the role are as for `agent`."""

    name: str
    role: str
    model: str | None = None
    tools: list[str] | None = None
    node: str | None = None


def check_names(name: str, members: list[Member]) -> None:
    """Raise `Invalid`, with the place of the fault."""
    _check_name(name, "name")
    taken = set(DIRECTORS)
    for index, member in enumerate(members):
        _check_name(member.name, "members", index, "name")
        if member.name.casefold() in taken:
            rule = f"members' names differ from each other, and from {' and '.join(DIRECTORS)}"
            raise Invalid(f"{member.name!r} is taken; {rule}", ("members", index, "name"))
        taken.add(member.name.casefold())


def _check_name(name: str, *location: str | int) -> None:
    if not (0 < len(name) <= _NAME_CHARACTERS and name.isprintable() and name == name.strip()):
        rule = f"1 to {_NAME_CHARACTERS} printable characters, with no space at either end"
        raise Invalid(f"must be {rule}, unlike {name[:64]!r}", location)
