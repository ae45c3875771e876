"""The hook through which a package ships skills."""

# mypy: disable-error-code="empty-body"

from collections.abc import Iterable
from pathlib import Path

from hostbus import hookspec


@hookspec
def hostbus_skill_folders() -> Iterable[Path]:
    """Return folders that hold skills, each in a folder of its own. The user's skill of the same name wins."""
