from hostbus_script import use
from hostbus_web.testing import serve_console

from .cast import SECRET, Cast, console_settings, redacting, shows


async def test_the_page_lists_reads_stops_resumes_messages_and_renames(hostbus_home, tmp_path):
    cast = Cast(slow=[[use("gated", {"name": "a"})], "<b>gave up</b>", f"welcome {SECRET}"])
    preset, gates, plugins = console_settings(hostbus_home, cast)
    async with serve_console(preset, tmp_path, plugins=[*plugins, redacting("agent")]) as web:
        assert "No subagents yet" in await web.text("/subagents")
        session = await web.host.session("main")
        await session.call("agent", {"message": "slow", "name": "kid", "background": True})
        await gates.entered("a")
        child = (await session.call("agents")).value["agents"][0]["session"]
        assert "kid running" in await web.text("/subagents")

        assert (await web.act("subagents/stop", id=child))["message"] == "kid is stopped."
        await web.act("subagents/resume", id=child)
        await shows(web, f"/subagents?id={child}", "<b>gave up</b>")
        await web.act("subagents/message", id=child, message="thanks", when="now")
        await shows(web, f"/subagents?id={child}", "welcome [gone]")
        await web.act("subagents/rename", id=child, new_name="ada")

        await shows(web, "/subagents", "ada done")
        assert "not a subagent" in (await web.act("subagents/stop", id="main"))["error"]
