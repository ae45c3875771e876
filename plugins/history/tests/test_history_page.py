import re

from hostbus_script import ScriptedModel
from hostbus_web.testing import browser_tab, serve_console


async def test_a_person_searches_follows_a_hit_and_turns_the_page(hostbus_home, tmp_path):
    (preset := hostbus_home / "p.yaml").write_text("plugins: {history: true}")
    async with serve_console(preset, tmp_path) as web:
        session = await web.host.session("nightly")
        await session.run("<b>数据库</b> is slow", model=ScriptedModel(["word " * 9000 + "THE END"]))

        assert "nightly" in await web.text("/history")
        assert "since is a date such as" in await web.text("/history?since=soon")
        async with browser_tab(web.url) as tab:
            await tab.goto("/history")
            await tab.get_by_label("Words").fill("数据")
            await tab.get_by_role("button", name="Search").click()
            await tab.get_by_role("cell", name="prompt").wait_for()
            assert "<b>数据库</b> is slow" in await tab.inner_text("main")
            await tab.get_by_role("link", name="nightly").click()
            for address in (r"offset=0", r"offset=[1-9]"):
                await tab.get_by_role("link", name="Next page").click()
                await tab.wait_for_url(re.compile(address))

            assert "THE END" in await tab.inner_text("main")
