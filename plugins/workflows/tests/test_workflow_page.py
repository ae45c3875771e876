"""The page of runs, through a real console."""

import json

import pytest

from hostbus.testing import eventually
from hostbus_approvals import decide, waiting
from hostbus_web.testing import serve_console
from hostbus_workflows import records


async def test_a_run_shows_its_steps_as_text_and_is_resumed(open_session, hostbus_home, tmp_path):
    preset = hostbus_home / "p.yaml"
    preset.write_text("{extends: coding, plugins: {workflows: true, policy: {ask: ['bash(touch *)']}}}")
    steps = {"build": {"run": "echo '<b>built</b>'"}, "ship": {"run": "touch shipped", "needs": "build"}}
    session = await open_session(preset, session="s")
    await session.call("workflow", {"source": json.dumps({"name": "release", "steps": steps})}, key="k")
    store = session.host.store
    await store.flush()

    async with serve_console(preset, tmp_path) as console:
        assert "k release waiting 1 of 2" in await console.text("/workflows")
        shown = await console.text("/workflows?session=s&id=k")
        assert "ship bash waiting build" in shown
        assert "<b>built</b>" in shown

        await decide(store, (await waiting(store))[0].id, True)
        assert (await console.act("workflows/resume", session="s", id="k"))["message"] == "Resumed."
        await eventually(lambda: records.newest(store, 1)[0]["state"] == "succeeded")

        assert (tmp_path / "shipped").exists()
        assert "Resume" not in await console.text("/workflows?session=s&id=k")
        with pytest.raises(AssertionError, match="There is no run"):
            await console.text("/workflows?session=s&id=none")
