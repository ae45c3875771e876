"""The Python that a kernel runs in, and the folders that it needs to see."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
lazy import shutil

_MAX_LINKS = 40


def find_python(setting: str | None, workspace: Path) -> Path | None:
    """A path from the workspace, or a name on the PATH. Links stay, since a virtual environment is known by one."""
    if setting is None:
        return Path(sys.executable)
    found = shutil.which(workspace / Path(setting).expanduser() if os.sep in setting else setting)
    return Path(found).absolute() if found else None


def installations(python: Path) -> set[Path]:
    """The virtual environment and the installation behind *python*, found without running it.

    A cell may have written its links and its pyvenv.cfg, so a folder counts only if it is one of the two.
    """
    return {
        root for root in _candidates(python) if (root / "pyvenv.cfg").is_file() or any(root.glob("lib*/python3*/os.py"))
    }


def _candidates(python: Path) -> Iterator[Path]:
    for _ in range(_MAX_LINKS):
        root = python.parent.parent
        yield root
        if (settings := root / "pyvenv.cfg").is_file():
            with suppress(OSError):
                for line in settings.read_text(encoding="utf-8-sig", errors="replace").splitlines():
                    name, _, value = map(str.strip, line.partition("="))
                    if name.lower() == "home":
                        yield Path(value).parent
        if not python.is_symlink():
            return
        python = python.parent / python.readlink()
