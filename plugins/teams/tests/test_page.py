from hostbus_script import use
from hostbus_web.testing import serve_console

from ...subagents.tests.cast import Cast, console_settings, shows


async def test_the_page_lists_posts_runs_pauses_resumes_asks_and_closes(hostbus_home, tmp_path):
    cast = Cast(ann=[[use("gated", {"name": "a"})], "<b>a1</b>", "the secret"], bob=["b1"])
    preset, gates, plugins = console_settings(hostbus_home, cast)
    members = [{"name": name, "role": "Work."} for name in ("ann", "bob")]
    own, path = {"session": "main", "name": "t"}, "/teams?session=main&name=t"
    async with serve_console(preset, tmp_path, plugins=plugins) as web:
        assert "No teams yet" in await web.text("/teams")
        await (await web.host.session("main")).call("team_create", {"name": "t", "brief": "Ship.", "members": members})

        await web.act("teams/post", text="go on", **own)
        await web.act("teams/run", rounds=1, **own)
        await gates.entered("a")
        assert "t running 1 2" in await web.text("/teams")
        await web.act("teams/pause", **own)
        gates.open("a")
        await shows(web, path, "<b>a1</b>")
        await shows(web, (await web.act("teams/ask", member="ann", message="psst", **own))["go"], "the secret")
        await web.act("teams/run", rounds=0, **own)
        text = await shows(web, path, "b1")

        assert ("go on" in text, "secret" in text) == (True, False)
        assert (await web.act("teams/close", **own))["message"] == "t is closed."
        assert "closed" in (await web.act("teams/post", text="more", **own))["error"]
