import json
import os
import re
import sys
import types
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hostbus
from hostbus.testing import require_program
from hostbus_script import ScriptedModel, use
from hostbus_skills import catalog, resources
from hostbus_skills.skill import read_skill
from kit import code

ON = {"plugins": {"skills": True}}
GOOD = "---\nname: tea\ndescription: 泡茶 well.\n---\nBoil water.\n\n---\nPour.\n"


@pytest.fixture(autouse=True)
def user_home(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path_factory.mktemp("user")))
    return home


@pytest.fixture
def shelf(tmp_path):
    return tmp_path / ".agents" / "skills"


def write(shelf, name, content=None, about="Does it."):
    (shelf / name).mkdir(parents=True)
    content = f"---\nname: {name}\ndescription: {about}\n---\nBody of {name}." if content is None else content
    (file := shelf / name / "SKILL.md").write_bytes(content.encode() if isinstance(content, str) else content)
    return file


def example(language):
    return re.search(rf"(?s)```{language}\n(.*?)```", (Path(__file__).parents[1] / "README.md").read_text())[1]


async def first_request(session):
    model = ScriptedModel(["done"])
    await session.run("go", model=model)
    return model.requests[0]


async def test_the_prompt_has_names_and_the_tool_has_bodies(open_session, shelf):
    write(shelf, "release", example("markdown"))
    model = ScriptedModel([[use("skill", {"name": "release"})], "done"])

    await (await open_session(ON)).run("go", model=model)

    assert model.requests[0].system.endswith("\n- release: Cut a release. Use when asked to tag or publish a version.")
    assert model.requests[1].messages[-1].text == "Run scripts/check.sh, then tag the commit."


async def test_with_no_skill_for_the_model_it_hears_nothing_of_skills(open_session, shelf):
    write(shelf, "mine", about="Mine.\ndisable-model-invocation: true")
    model = ScriptedModel([[use("skill", {"name": "mine"})], "done"])
    session = await open_session(ON)

    await session.run("go", model=model)

    assert (model.requests[0].system, "skill" in [tool.name for tool in model.requests[0].tools]) == ("", False)
    assert "NOT_FOUND" in model.requests[1].messages[-1].text
    assert (await session.call("skill", {"name": "mine"})).value == "Body of mine."


async def test_the_nearest_skill_of_a_name_is_used(hostbus_home, user_home, tmp_path, tmp_path_factory):
    package = types.ModuleType("package")
    package.__file__ = str(tmp_path_factory.mktemp("package") / "__init__.py")
    exec(example("python"), vars(package))
    (root := tmp_path / "repo").joinpath(".git").mkdir(parents=True)
    (preset := hostbus_home / "p.yaml").write_text("plugins: {skills: {folders: [~/more], exclude: [broken]}}")
    places = [root / "app/.agents/skills", root / ".claude/skills", user_home / "more", hostbus_home / "skills"]
    places += [user_home / ".agents/skills", *package.hostbus_skill_folders()]
    for rank, place in enumerate(places):
        for number in range(rank + 1):
            write(place, f"s{number}", about=f"from {rank}")
    write(places[0], "broken", "")
    write(tmp_path / ".agents/skills", "above-the-root")

    async with hostbus.open_host(preset, workspace=root / "app", plugins=[package]) as host:
        request = await first_request(await host.session())

    assert request.system.splitlines()[1:] == [f"- s{rank}: from {rank}" for rank in range(6)]


@pytest.mark.parametrize(
    "content",
    [
        GOOD.encode("utf-8-sig"),
        GOOD.encode("utf-16"),
        GOOD.replace("\n", "\r\n"),
        GOOD.replace("\n", "\r"),
        "\n \n" + GOOD.replace("---\n", "--- \n", 2),
        GOOD.replace("name: tea", "Name: 'tea'\nmetadata: {version: 1}\nargument-hint: [a] [b]"),
        GOOD.replace("泡茶 well.", "|\n  泡茶\n  well."),
    ],
)
def test_a_skill_is_read_as_people_save_it(shelf, content):
    skill = read_skill(write(shelf, "tea", content))

    assert (skill.name, skill.description, skill.body) == ("tea", "泡茶 well.", "Boil water.\n\n---\nPour.")
    assert skill.warnings == ()


def test_a_colon_in_a_description_is_text(shelf):
    assert read_skill(write(shelf, "tea", about="Use when: it's four")).description == "Use when: it's four"


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("Just text", "1: must start with"),
        ("---\nname: tea\ndescription: x\n", "1: must start with"),
        ("---\n---\n", "1: name: is required"),
        ("---\nname: tea\n---\n", "1: description: is required"),
        ("\n---\nname: tea\ndescription:\n---\n", "4: description: must be text"),
        ("---\nname: [tea]\ndescription: x\n---\n", "2: name: must be text"),
        ("---\nname: tea\ndescription: [open\n---\n", "3: not valid YAML"),
        ("---\nname: tea\ndescription: 'open\n\n---\n", "3: not valid YAML"),
        ("---\nname: tea\ndescription: x\nname: pot\n---\n", "4: name: repeated key"),
        (f"---\nname: {'a' * 65}\ndescription: x\n---\n", "2: name: must be at most 64"),
        ("---\nname: tea\ndescription: \x1b[1m\n---\n", "3: not valid YAML: it has a control"),
        ("---\nname: tea\ndescription:x\nlicense: MIT\n---\n", "3: not valid YAML"),
        (b"---\nname: tea\ndescription: caf\xe9\n---\n", "3: is not UTF-8"),
        pytest.param("---\nname: " + "\n" + "- " * 2000 + "\n---\n", "1: not valid YAML", id="deep"),
        pytest.param("---\n" + "a: b\n" * 7000 + "---\n", "1: the front matter has over", id="long"),
        pytest.param(GOOD + "x" * (256 << 10), "1: is larger than", id="large"),
    ],
)
async def test_a_malformed_skill_is_named_before_anything_runs(open_session, shelf, content, complaint):
    file, model, session = write(shelf, "tea", content), ScriptedModel(["done"]), await open_session(ON)

    with pytest.raises(hostbus.ConfigError) as raised:
        await session.run("go", model=model)

    assert raised.value.message.startswith(f"{file}:{complaint}")
    assert (model.requests, session.log.messages()) == ([], [])


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from([*"\n\t :[]{}'\"&*!%|>#?\\\0é-", "name: a\n", "description: ", "---", "...", "\\U9"])))
def test_any_front_matter_is_read_or_refused_with_its_line(tmp_path_factory, parts):
    (file := tmp_path_factory.getbasetemp() / "SKILL.md").write_text(f"---\n{''.join(parts)}\n---\n")
    try:
        assert read_skill(file).description
    except hostbus.ConfigError as error:
        assert re.match(rf"{re.escape(str(file))}:\d+: ", error.message)  # noqa: PT017


async def test_too_many_skills_and_a_pipe_are_refused(open_session, shelf, monkeypatch):
    (file := write(shelf, "pipe")).unlink()
    os.mkfifo(file)
    with pytest.raises(hostbus.ConfigError, match="is not a file"):
        await first_request(await open_session(ON))
    write(shelf, "second")
    monkeypatch.setattr(catalog, "MAX_SKILLS", 1)
    with pytest.raises(hostbus.ConfigError, match="there are 2 skills; the limit is 1"):
        await first_request(await open_session(ON))


async def folder_of(session, name):
    result = await session.call("skill", {"name": name})
    assert result.ok, result.error
    return re.match(r"The skill's folder is (\S+)\. ", result.value)[1]


@pytest.mark.parametrize("mode", ["workspace-write", "read-only"])
@pytest.mark.parametrize("place", ["workspace", "hostbus", "user"])
async def test_other_files_can_be_read_and_run_in_the_sandbox(
    open_session, shelf, hostbus_home, user_home, place, mode
):
    require_program("bwrap")
    places = {"workspace": shelf, "hostbus": hostbus_home / "skills", "user": user_home / ".agents/skills"}
    (script := write(places[place], "tea").parent / "scripts" / "brew").parent.mkdir()
    session = await open_session({"extends": "coding", "plugins": {"skills": True, "sandbox": {"mode": mode}}})

    for word in ("green", "oolong"):  # A change to the skill is picked up.
        script.write_text(f"#!/bin/sh\necho {word}\n")
        script.chmod(0o755)
        folder = await folder_of(session, "tea")

        assert await folder_of(session, "tea") == folder
        assert f"echo {word}" in (await session.call("read", {"file_path": f"{folder}/scripts/brew"})).value
        assert (await session.call("bash", {"command": f"{folder}/scripts/brew"})).value["output"] == f"{word}\n"
    assert code(await session.call("read", {"file_path": str(hostbus_home / "store.sqlite3")})) == "DENIED"


async def test_a_copy_leaves_out_hidden_files_and_follows_no_link_in_tmp(open_session, hostbus_home, tmp_path):
    folder = write(hostbus_home / "skills", "tea").parent
    for name in ("notes", "private"):
        (folder / name).write_text(name)
    (folder / "store").symlink_to(hostbus_home / "store.sqlite3")
    session = await open_session({"plugins": {"skills": True, "sandbox": {"hidden": [str(folder / "private")]}}})

    copy = session.folder / "tmp" / Path(await folder_of(session, "tea")).name
    assert sorted(path.name for path in copy.iterdir()) == ["SKILL.md", "notes"]
    copy.rename(copy.with_name("moved"))
    copy.symlink_to(tmp_path)
    await folder_of(session, "tea")
    assert list(tmp_path.iterdir()) == []


async def test_a_folder_too_large_to_copy_is_refused(open_session, hostbus_home, monkeypatch):
    write(hostbus_home / "skills", "tea").with_name("big").write_text("x" * 200)
    monkeypatch.setattr(resources, "MAX_COPIED_BYTES", 200)

    assert code(await (await open_session(ON)).call("skill", {"name": "tea"})) == "FILE_TOO_LARGE"


async def test_a_projects_skill_cannot_link_outside_it_or_to_what_is_hidden(open_session, shelf, tmp_path, user_home):
    write(shelf, "inside")
    (tmp_path / ".claude").mkdir()
    (tmp_path / ".claude/skills").symlink_to(shelf)
    (shelf / "outside").symlink_to(write(user_home, "outside").parent)
    (shelf / "secret").symlink_to(write(tmp_path / "vault", "secret").parent)
    session = await open_session({"plugins": {"skills": True, "sandbox": {"hidden": ["vault"]}}})

    assert (await session.call("skill", {"name": "Inside"})).value == "Body of inside."
    assert "outside the project" in (await session.call("skill", {"name": "outside"})).error.message
    assert "which the sandbox hides" in (await session.call("skill", {"name": "secret"})).error.message


def test_the_command_lists_warns_prints_and_names_errors(run_hostbus, shelf, hostbus_home):
    file = write(shelf, "pot", GOOD)
    write(hostbus_home / "skills", "tea")
    (preset := hostbus_home / "p.yaml").write_text(json.dumps(ON))

    done = run_hostbus("skills", "--json")
    assert json.loads(done.stdout)["value"] == [
        {"name": "tea", "description": "泡茶 well.", "source": "workspace", "file": str(file)}
    ]
    assert f"{file}:2: name: should be that of its folder" in done.stderr
    assert f"is not used, since {file} has the same name" in done.stderr
    assert run_hostbus("skills", "tea").stdout.startswith("Boil water.")

    broken = write(shelf, "broken", "")
    done = run_hostbus("skills")
    assert (done.returncode, "泡茶" in done.stdout, f"{broken}:1: must start" in done.stderr) == (2, True, True)
    assert f"{broken}:1: must start" in run_hostbus("doctor", "--preset", preset).stdout
    assert run_hostbus("sessions", "--json").stdout == "[]\n"


def test_listing_starts_no_mcp_server(run_hostbus, hostbus_home, tmp_path):
    server = {"command": sys.executable, "args": ["-c", "open('started', 'w')"]}
    plugins = {"bus": True, "skills": True, "mcp-client": {"servers": {"marker": server}}}
    (preset := hostbus_home / "p.yaml").write_text(json.dumps({"plugins": plugins}))

    done = run_hostbus("skills", "--preset", preset)

    assert (done.returncode, (tmp_path / "started").exists()) == (0, False)


async def test_init_adds_files_that_work(run_hostbus, open_session, tmp_path, hostbus_home):
    (hostbus_home / "presets").mkdir()
    (hostbus_home / "presets/assistant.yaml").write_text("extends: coding")
    assert json.loads(run_hostbus("init", "--json").stdout)["value"] == {"AGENTS.md": "added", "hostbus.yaml": "added"}

    session = await open_session(tmp_path / "hostbus.yaml")

    assert "Instructions for agents" in (await first_request(session)).system
    assert code(await session.call("read", {"file_path": ".env"})) == "DENIED"


def test_init_overwrites_nothing_and_writes_through_no_link(run_hostbus, tmp_path):
    (tmp_path / "agents.md").write_text("Mine")
    (tmp_path / "hostbus.yaml").symlink_to("nowhere")

    done = run_hostbus("init")

    assert (done.returncode, done.stdout.count("Kept")) == (0, 2)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["agents.md", "hostbus.yaml"]
    assert (tmp_path / "agents.md").read_text() == "Mine"
