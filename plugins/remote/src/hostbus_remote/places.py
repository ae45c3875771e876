"""What both ends ask of an artifact's path."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from hostbus import Call, Session, ToolError, new_id

ALWAYS_DENIED = (".git", ".env", ".env.*", ".ssh", ".netrc", "*.pem", "*.key")


def matching(path: str, patterns: Iterable[str], *, case_sensitive: bool = True) -> str | None:
    """The first pattern that fits *path* or a folder round it. One with no `/` inside fits a name at any depth."""
    file = PurePosixPath(path)
    for pattern in filter(None, patterns):
        glob = pattern.strip("/") if "/" in pattern.rstrip("/") else f"**/{pattern}"
        if any(each.full_match(glob, case_sensitive=case_sensitive) for each in (file, *file.parents[:-1])):
            return pattern
    return None


def denial(path: str, deny: Iterable[str]) -> str | None:
    pattern = matching(path, (*ALWAYS_DENIED, *deny), case_sensitive=False)
    return pattern and f"it is on the deny list, as {pattern}"


async def objection(session: Session, tool: str, path: Path, **more: str) -> str | None:
    """What the policies have against the file tool *tool* on *path*. The call is never made, and nobody is asked."""
    if session.host.tools.registered(tool) is None:
        return None
    call = Call(new_id(), tool, frozendict(file_path=str(path), **more), session)
    try:
        reasons = await session.host.policy.reasons_to_ask(call)
    except ToolError as refusal:
        return refusal.message
    return f"to {tool} it needs approval: {reasons[0]}" if reasons else None


@contextmanager
def opened_folder(real: Path, *, create: bool = False) -> Iterator[int]:
    """Open a *real* path, through no link: a running command could have put one there since it was judged."""
    flags = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
    folder = os.open(real.anchor, flags)
    try:
        for name in real.parts[1:]:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
            outer, folder = folder, os.open(name, flags, dir_fd=folder)
            os.close(outer)
        yield folder
    finally:
        os.close(folder)
