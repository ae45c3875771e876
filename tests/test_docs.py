"""The manual's examples run, its links lead somewhere, and it leaves out no hook, setting or command."""

import inspect
import json
import re
import subprocess
import sys
import types
from pathlib import Path

import attrs
import pytest

from hostbus import hookspecs
from hostbus.entry_points import installed
from hostbus.plugins import import_plugin
from hostbus.presets import Settings
from hostbus_script import ScriptedModel, use
from kit import plugin, send

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("plugins/*/README.md"), *ROOT.glob("examples/*/*.md")]


def text(page):
    return (ROOT / "docs" / page).read_text()


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", text(page))


def module_of(page):
    module = types.ModuleType("example")
    exec("\n".join(blocks(page, "python")), vars(module))
    return module


def test_the_handler_program_runs(tmp_path, hostbus_home):
    (tmp_path / "deploy.py").write_text(blocks("handlers.md", "python")[0])

    assert subprocess.run([sys.executable, "deploy.py"], cwd=tmp_path).returncode == 0


async def test_the_plugins_work(open_session, tmp_path):
    examples = module_of("hooks.md")
    await examples.test_a_long_write_is_refused(open_session, tmp_path)
    (tmp_path / "a").write_text("hunter2")
    session = await open_session("coding", plugins=[examples])

    assert (await session.call("add", {"a": 1, "b": 2})).value == 3
    assert (await session.call("read", {"file_path": "a"})).value == "1\t[redacted]"


async def test_the_handlers_with_side_effects_work(open_session, tmp_path):
    examples = module_of("crashes.md")
    session = await open_session({"plugins": {"bus": True}}, plugins=[plugin(examples.publish, examples.announce)])

    notes, post = (await session.call("announce", {"version": "7"})).value

    assert [(tmp_path / name).read_text() for name in (notes, post)] == ["Notes for 7", "7 is out"]
    assert await examples.find_post(types.SimpleNamespace(last_checkpoint=post, workspace=tmp_path), "7 is out") == post


async def test_the_message_gets_its_snapshot_and_the_preset_loads(open_session, tmp_path):
    message, snapshot = map(json.loads, blocks("protocol.md", "json"))
    assert (await send(await open_session("xiaohe"), message)).value == snapshot

    (tmp_path / "p.yaml").write_text(blocks("presets.md", "yaml")[0])
    assert (await open_session(tmp_path / "p.yaml")).host.tools.get("host.read")


def test_the_command_runs(tmp_path, hostbus_home):
    (tmp_path / "peek.py").write_text(blocks("../plugins/terminal/README.md", "python")[0] + "peek()")
    (tmp_path / "a").write_text("one\ntwo\n")

    printed = subprocess.check_output([sys.executable, "peek.py", "a"], cwd=tmp_path, text=True)

    assert (printed.splitlines()[0], "two" in printed) == ("1\tone", False)


async def test_the_loop_takes_a_turn_that_the_default_one_can_replay(open_session):
    examples = module_of("../plugins/agent/README.md")
    session = await open_session("xiaohe", plugins=[examples])
    model = ScriptedModel([[use("test", {"delayMs": 0, "fail": False})], "done"])

    answer, again = await session.run("go", model=model), await session.resume()

    assert (answer.text, again.text, [each.system for each in model.requests]) == ("done", "done", ["Be brief."] * 2)
    assert model.requests[1].messages[-1].ok


def ours(group):
    return [name for name, entries in installed(group).items() if entries[0].dist.name == "hostbus"]


def test_every_hook_key_command_and_preset_is_documented():
    for name, hook in vars(hookspecs).items():
        if name.startswith("hostbus_"):
            assert f"`{name}({', '.join(hook.__code__.co_varnames)})`" in text("hooks.md")
    assert [field.name for field in attrs.fields(Settings) if f"`{field.name}`" not in text("presets.md")] == []
    assert [name for name in ours("hostbus.commands") if f"`hostbus {name}" not in text("cli.md")] == []
    assert [path for path in ROOT.glob("presets/*") if f"`{path.stem}`" not in text("presets.md")] == []


@pytest.mark.parametrize("name", ours("hostbus"))
def test_every_setting_is_documented(name):
    page = {"bus": "protocol.md"}.get(name, f"../plugins/{name}/README.md")
    target, manual = import_plugin(name), text(page)
    settings = inspect.signature(target).parameters if inspect.isclass(target) else []

    assert [setting for setting in settings if f"`{setting}`" not in manual] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text())
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
