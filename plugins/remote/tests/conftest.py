import os
from contextlib import ExitStack
from importlib.util import find_spec

import pytest

from .machines import SITE, Machine, lacking, preset
from .temporal_server import HOW_TO_INSTALL, Server, find_program


@pytest.fixture(scope="session")
def installed():
    if not find_spec("temporalio"):
        lacking("The extra `remote` is not installed.")
    if not find_program():
        lacking(HOW_TO_INSTALL)


@pytest.fixture(scope="session")
def server(installed, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("temporal")) as running:
        yield running


@pytest.fixture(scope="session")
def big(server, tmp_path_factory):
    """The node `big`, which has a second root, and rules of its own."""
    folder = tmp_path_factory.mktemp("big")
    rules = {"default": "allow", "deny": ["bash(sudo *)", "read(*.private)"]}
    remote = {"routes": {"bash": "big"}}  # Which it must not follow.
    with Machine(folder, server.address, policy=rules, sandbox={"hidden": ["vault"]}, remote=remote) as machine:
        (folder / "second").mkdir()
        yield machine.serve("big", "--root", folder / "second").wait_until_serving()


@pytest.fixture
def machine(tmp_path_factory):
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(
            Machine(tmp_path_factory.mktemp("machine"), *arguments, **options)
        )


@pytest.fixture
def no_temporal_settings(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(tmp_path / "absent.toml"))


@pytest.fixture
def caller(server, no_temporal_settings, open_session, monkeypatch):
    """`await caller(routes=...)` opens a session in this process, with those settings for `remote`."""
    monkeypatch.setenv("TEMPORAL_ADDRESS", server.address)
    monkeypatch.syspath_prepend(SITE)
    import remote_trial

    async def open_one(*, plugins=frozendict(), extras=(), session=None, **remote):
        settings = preset(remote=remote or True, **plugins)
        del settings["plugins"]["remote-trial"]
        return await open_session(settings, plugins=[remote_trial, *extras], session=session)

    return open_one
