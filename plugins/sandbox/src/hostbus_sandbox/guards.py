"""Putting back what a mount cannot protect: a link, or a path that does not exist.

It imports only `os`, so that a process which outlives the host can load this one file.
"""

# ruff: noqa: PTH104, PTH114, PTH115, PTH120, PTH211

import os

type Guards = dict[str, str | None]  # For each path the target of its link, or `None` if it must stay absent.


def restore(guards: Guards) -> list[str]:
    """Undo changes to guarded paths, and say in a sentence each what was done. Nothing is deleted."""
    notes = []
    for path, target in guards.items():
        try:
            if note := _restore(path, target):
                notes.append(note)
        except OSError as error:
            notes.append(f"{path} is protected and was changed, but cannot be put back ({error}). Tell the user.")
    return notes


def _restore(path: str, target: str | None) -> str | None:
    exists = os.path.lexists(path)
    if (target is None and not exists) or (os.path.islink(path) and os.readlink(path) == target):
        return None
    note = f"{path} is protected, so it was put back as it was."
    while os.path.realpath(os.path.dirname(path)) != os.path.dirname(path):  # A new link leads there: move only that.
        path, target = os.path.dirname(path), None
    if exists:
        aside = f"{path}.blocked-{os.urandom(3).hex()}"
        os.rename(path, aside)
        note += f" What had appeared is now {aside}."
    if target is not None:
        os.symlink(target, path)
    return note
