"""The installed entry points, scanned once."""

from functools import cache

import importlib_metadata


@cache
def _scan() -> importlib_metadata.EntryPoints:
    return importlib_metadata.entry_points()


def installed(group: str) -> dict[str, list[importlib_metadata.EntryPoint]]:
    """The entry points of *group* by name. A name has several if packages clash over it."""
    by_name: dict[str, list[importlib_metadata.EntryPoint]] = {}
    for entry in sorted(_scan().select(group=group), key=lambda entry: entry.name):
        by_name.setdefault(entry.name, []).append(entry)
    return by_name
