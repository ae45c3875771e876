"""The page of schedules, through a real console."""

import time

from hostbus_schedules.scheduler import Scheduler
from hostbus_web.testing import serve_console


async def test_a_person_adds_a_schedule_reads_its_firing_and_pauses_and_removes_it(hostbus_home, tmp_path):
    preset = hostbus_home / "p.yaml"
    preset.write_text("{extends: coding, plugins: {schedules: true}}")
    form = {"name": "n", "cron": "* * * * *", "tool": "bash", "arguments": """{"command": "echo '<b>'$((6*7))"}"""}

    async with serve_console(preset, tmp_path) as console:
        assert "not a cron line" in (await console.act("schedules/add", **form | {"cron": "often"}))["error"]
        assert "not valid JSON" in (await console.act("schedules/add", **form | {"arguments": "ls"}))["error"]
        assert "No schedules yet" in await console.text("/schedules")
        assert (await console.act("schedules/add", **form))["go"] == "/schedules?id=n"
        assert "Nothing fires until" in await console.text("/schedules")

        async with Scheduler(console.host.store) as scheduler:
            await scheduler.tick(time.time() + 60)
            await scheduler.settled()
        assert "<b>42" in await console.text("/schedules?id=n")

        await console.act("schedules/pause", id="n")
        assert "paused" in await console.text("/schedules")
        await console.act("schedules/resume", id="n")
        assert "active" in await console.text("/schedules")
        await console.act("schedules/remove", id="n")
        assert "No schedules yet" in await console.text("/schedules")
