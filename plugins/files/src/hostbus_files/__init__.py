"""Tools for the files of the workspace."""

from hostbus import Tool, hookimpl

from .reading import read


@hookimpl
def hostbus_register_tools() -> list[Tool]:
    return [read]
