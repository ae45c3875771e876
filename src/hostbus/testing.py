"""The pytest kit: test a plugin through a real host, on a store and a workspace that belong to the test.

pytest loads it by itself. Install `hostbus[testing]`, and set `asyncio_mode = "auto"`.
"""

import os
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any
lazy import asyncio
lazy import json
lazy import shutil

import pytest

lazy from .host import open_host
lazy from .session import Session

type PresetChoice = str | Path | Mapping[str, Any]


def _async_fixture(function: Callable[..., Any]) -> Any:
    """Every pytest that shares an environment with hostbus loads this module, with or without pytest-asyncio."""
    if find_spec("pytest_asyncio") is None:
        return pytest.fixture(function)
    import pytest_asyncio

    return pytest_asyncio.fixture(function)


@pytest.fixture
def hostbus_home(tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch) -> Path:
    """An empty HOSTBUS_HOME, outside the workspace."""
    home = tmp_path_factory.mktemp("hostbus-home")
    monkeypatch.setenv("HOSTBUS_HOME", str(home))
    return home


@_async_fixture
async def open_session(hostbus_home: Path, tmp_path: Path) -> AsyncIterator[Callable[..., Awaitable[Session]]]:
    """`await open_session(preset, plugins=[...], session="name")` opens a host whose workspace is `tmp_path`.

    The preset is a name, a path or a mapping. Each call opens another host on the same store, and all of them close
    when the test ends.
    """
    written: list[str] = []

    async def open_one(preset: PresetChoice, *, plugins: Sequence[object] = (), session: str | None = None) -> Session:
        if isinstance(preset, Mapping):
            if (text := json.dumps(preset)) not in written:
                written.append(text)
            preset = hostbus_home / f"preset-{written.index(text)}.yaml"
            preset.write_text(text)
        host = await hosts.enter_async_context(
            open_host(preset, home=hostbus_home, workspace=tmp_path, plugins=plugins)
        )
        return await host.session(session)

    async with AsyncExitStack() as hosts:
        yield open_one


@pytest.fixture
def run_hostbus(hostbus_home: Path, tmp_path: Path) -> Callable[..., subprocess.CompletedProcess[str]]:
    """`run_hostbus("call", "read", "file_path=a")` runs the command in `tmp_path`, with `stdin` as its input."""

    def run(*arguments: object, stdin: str = "") -> subprocess.CompletedProcess[str]:
        command = [sys.executable, "-P", "-m", "hostbus", *map(str, arguments)]
        return subprocess.run(command, cwd=tmp_path, input=stdin, capture_output=True, encoding="utf-8", timeout=120)

    return run


async def eventually[T](condition: Callable[[], T], timeout: float = 30) -> T:
    """Wait until *condition* returns something true, and return that."""
    async with asyncio.timeout(timeout):
        while not (value := condition()):
            await asyncio.sleep(0.005)
    return value


def require_program(name: str) -> str:
    """The path of a program that a test needs. Without it the test skips, or fails if `CI` is set."""
    if path := shutil.which(name):
        return path
    reason = f"{name} is not installed"
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)
