"""Starting one of our own scripts outside the sandbox, where it must load nothing that a command could have written."""

import inspect
import os
import sys
from pathlib import Path

from .guards import restore


def script_outside(script: str | Path) -> tuple[list[str], dict[str, str]]:
    """The command and the whole environment for *script*. Its first argument is the file that defines `restore`."""
    command = [sys.executable, "-I", "-S", "-X", f"utf8={sys.flags.utf8_mode}", str(script), inspect.getfile(restore)]
    return command, _loader_settings()


def _loader_settings() -> dict[str, str]:
    """What some builds of Python need to start, and to spell paths as the host does."""
    settings = {name: os.environ[name] for name in ("LANG", "LC_ALL", "LC_CTYPE") if name in os.environ}
    libraries = os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    own = [folder for folder in libraries if Path(folder).is_relative_to(sys.base_prefix)]  # Not the workspace's.
    return settings | ({"LD_LIBRARY_PATH": os.pathsep.join(own)} if own else {})
