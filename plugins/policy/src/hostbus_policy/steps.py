"""The things that a call would do, each of which is judged alone."""

import attrs

from .wildcards import UNKNOWN


@attrs.frozen
class Command:
    """One program with its arguments, unquoted. *variables* are the `NAME=value` words before it."""

    words: tuple[str, ...]
    variables: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"`{_short(' '.join((*self.variables, *self.words)))}`"


@attrs.frozen
class Unclear:
    """A part of a line that could run anything."""

    why: str

    def __str__(self) -> str:
        return f"this line, which cannot be judged ({_short(self.why)})"


@attrs.frozen
class File:
    """A file that is used. *access* is `read` or `write`, or `None` for a tool that we do not know."""

    path: str
    access: str | None
    redirected: bool = False

    def __str__(self) -> str:
        return f"{'the redirection of ' * self.redirected}`{_short(self.path)}`"


type Step = Command | Unclear | File


def _short(text: str) -> str:
    return " ".join(UNKNOWN.sub("…", text[:200]).split()) + "…" * (len(text) > 200)
