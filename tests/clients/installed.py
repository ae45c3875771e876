"""Where `setup` puts the real clients."""

import os
from pathlib import Path

import pytest

FOLDER = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hostbus" / "clients"


def client_program(name):
    """The path of an installed client. Without it the test skips, or fails if `CI` is set."""
    wanted, installed = Path(__file__).with_name("package.json"), FOLDER / "installed.json"
    if not installed.exists() or installed.read_bytes() != wanted.read_bytes():
        reason = f"{name} is not set up, or is out of date: run tests/clients/setup"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return str(FOLDER / "node_modules" / ".bin" / name)
