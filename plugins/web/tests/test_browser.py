"""A person at a real `hostbus web`, in Chromium."""

import re

import pytest
from playwright.async_api import expect

from hostbus.testing import eventually, require_program
from hostbus_web.testing import browser_tab

from .desk import PATIENCE_SECONDS, gated_command

expect.set_options(timeout=PATIENCE_SECONDS * 1000)


@pytest.fixture
async def tab(desk):
    """Signed in. No script of the console may raise, and nothing may break its content security policy."""
    require_program("bwrap")
    desk.configure({"policy": {"ask": ["bash(touch *)", "write"]}}, extends="coding")
    faults = []
    async with browser_tab(desk.serve().url) as page:
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        page.on("dialog", lambda dialog: dialog.accept())
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        yield page
    assert faults == []


def button(tab, name):
    return tab.get_by_role("button", name=name, exact=True)


async def shows(tab, text, where="main"):
    await expect(tab.locator(where)).to_contain_text(text)


async def start_job(tab, command):
    await tab.goto("/new")
    await tab.locator("select[name=preset]").select_option("trial")
    await tab.get_by_label("Tool").fill("bash")
    await tab.get_by_label("Arguments").fill(f'{{"command": "{command}"}}')
    await button(tab, "Start the job").click()


async def start_session(tab, model):
    await tab.get_by_role("link", name="New session").click()
    await tab.locator(".card", has=tab.locator("h3", has_text="trial")).get_by_role("button").click()
    await tab.get_by_label("Models").fill(model)


async def test_a_job_is_started_watched_reloaded_approved_and_cancelled(desk, tab):
    assert tab.url == f"{desk.origin}/"

    await start_job(tab, gated_command("watched"))
    await shows(tab, "line 42", "pre.follow")
    await tab.reload()
    await shows(tab, "running", ".heading")
    desk.open_gate("watched")
    await shows(tab, "line 43", "pre.follow")
    await shows(tab, "succeeded", ".heading")
    assert desk.runs("watched") == 1

    await start_job(tab, f"touch allowed; {gated_command('cancelled')}")
    await shows(tab, "touch allowed", ".card.warn pre")
    await expect(tab).to_have_title(re.compile(r"\(1\) Jobs"))
    assert not (desk.workspace / "allowed").exists()
    await tab.reload()
    await button(tab, "Approve").click()
    await eventually(lambda: desk.runs("cancelled"), PATIENCE_SECONDS)
    await button(tab, "Cancel").click()
    await shows(tab, "cancelled", "tbody tr:first-child .badge")
    assert desk.rows("SELECT state FROM bus_requests ORDER BY number") == [("succeeded",), ("cancelled",)]


async def test_signing_in_replaces_the_browsers_key_and_a_link_does_not(desk, tab):
    await tab.evaluate("localStorage.setItem('key', 'that of an earlier token')")
    await tab.goto("about:blank")
    await tab.goto(desk.url)
    await tab.goto("/settings#key=from-a-link")

    await button(tab, "Save").click()

    await expect(tab.locator("#toast")).not_to_be_empty()
    assert await tab.inner_text("#toast") == "Saved."


async def test_a_chat_streams_and_keeps_its_draft_at_phone_width_by_keyboard(desk, tab):
    await tab.set_viewport_size({"width": 375, "height": 700})
    await start_session(tab, "halting:any")
    message = tab.get_by_label("Message")
    await message.fill("<b>A draft</b>")
    await tab.reload()
    await expect(message).to_have_value("<b>A draft</b>")

    await tab.get_by_label("Attachments").set_input_files({"name": "a.txt", "mimeType": "", "buffer": b"x" * 300})
    await message.press("Control+Enter")
    await shows(tab, "<b>A draft</b>", ".from-user")
    await shows(tab, "x" * 300, ".from-user pre")
    await shows(tab, "The first half")
    await expect(message).to_have_value("")
    await message.press_sequentially("Typed during")
    desk.open_gate("reply")
    await shows(tab, "The first half and the second.")
    await shows(tab, "1,200 tokens in, 7 out")
    await tab.keyboard.type(" an update")

    await expect(message).to_have_value("Typed during an update")
    await tab.set_viewport_size({"width": 375, "height": 450})
    await tab.goto(f"{tab.url}&tab=chat")  # A reload would put the scrolling back by itself.
    await expect(tab.locator(".message").last).to_be_in_viewport(ratio=1)
    await expect(tab.locator("header")).not_to_be_in_viewport()
    for path in (tab.url, "/jobs", "/sessions", "/new", "/settings"):
        await tab.goto(path)
        assert await tab.locator("html").evaluate("page => page.scrollWidth") == 375, path


async def test_after_a_kill_the_page_reconnects_resumes_and_resolves(desk, tab):
    write = ("write", {"file_path": "note.txt", "content": "new line\n"})
    slow = [("bash", {"command": gated_command("command")}), ("gated", {"name": "handler"})]
    await start_session(tab, desk.script([write], slow, "The end."))
    await tab.get_by_label("Message").fill("Go")
    await button(tab, "Send").click()
    await expect(tab.locator(".card.warn .added").last).to_have_text("+new line")
    await button(tab, "Approve").click()
    await eventually(lambda: desk.runs("command") and desk.runs("handler"), PATIENCE_SECONDS)
    await tab.get_by_label("Message").fill("A draft")

    desk.kill()
    await expect(tab.locator("#offline")).to_be_visible()
    desk.open_gate("command")
    desk.serve(desk.port)
    await button(tab, "Resume").click()

    await shows(tab, "The end.")
    await expect(tab.locator("#offline")).to_be_hidden()
    await expect(tab.get_by_label("Message")).to_have_value("A draft")
    await tab.locator("summary", has_text="echo ran").click()
    await shows(tab, "line 42\nline 43", "details[open]")
    assert (desk.runs("command"), desk.runs("handler")) == (1, 1)

    await tab.locator("header").get_by_role("link", name="Jobs").click()
    await shows(tab, "may or may not have taken effect", ".card.warn")
    await tab.get_by_label("What happened").select_option("failed")
    await tab.get_by_label("Note").fill("Nothing arrived.")
    await button(tab, "Resolve").click()
    await shows(tab, "resolved: failed")
    await expect(tab.locator(".card.warn")).to_have_count(0)
    await tab.get_by_role("link", name="gated").click()
    await shows(tab, "Nothing arrived.")
