import json
from contextlib import asynccontextmanager

import pytest

import hostbus
from hostbus.testing import require_program


@pytest.fixture
def opened(hostbus_home, tmp_path):
    """`async with opened(**settings) as session` is one life of a host, on the session `s`."""
    require_program("bwrap")

    @asynccontextmanager
    async def open_one(*plugins, preset=frozendict(), sandbox=True, **settings):
        path = hostbus_home / "trial.yaml"
        chosen = {"kernel": settings or True, "sandbox": sandbox}
        path.write_text(json.dumps({"extends": "code", "plugins": chosen, **preset}))
        async with hostbus.open_host(path, workspace=tmp_path, plugins=plugins) as host:
            yield await host.session("s")

    return open_one


@pytest.fixture
def run():
    """`await run(session, code)` gives what eval returned, and `await run.value(...)` the value of a good cell."""

    async def run(session, code, **arguments):
        result = await session.call("eval", {"code": code, **arguments})
        assert result.ok, result
        return result.value

    async def value(session, code):
        cell = await run(session, code)
        assert cell.keys() == {"output", "value"}, cell
        return cell["value"]

    run.value = value
    return run
