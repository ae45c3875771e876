"""The boundary holds alike for commands and for the file tools' `refusal`."""

import asyncio
import os
import random
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import hostbus
from hostbus.testing import require_program
from hostbus_sandbox import Launch, boundary_of, restore, sandbox_of
from hostbus_sandbox.paths import Resolver
from kit import plugin

PYTHON = shlex.quote(os.path.realpath(sys.executable))


@pytest.fixture(autouse=True)
def user_home(tmp_path_factory, monkeypatch):
    home = tmp_path_factory.mktemp("user")
    (home / ".gitconfig").write_text('[user]\nname = Tester\nemail = t@example.test\n[protocol "file"]\nallow = always')
    monkeypatch.setenv("HOME", str(home))
    for name in ("XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_AUTHOR_NAME"):
        monkeypatch.delenv(name, raising=False)
    return home


@pytest.fixture
def outside(tmp_path_factory):
    return tmp_path_factory.mktemp("outside")


@pytest.fixture
def sandboxed(open_session, user_home, outside):
    """The two folders lie in the machine's /tmp, so they are named readable, as the rest of a disk is."""
    require_program("bwrap")

    async def open_one(plugins=(), **settings):
        settings = {"readable": [str(user_home), str(outside)]} | settings
        return await open_session({"plugins": {"bus": True, "sandbox": settings, "shell": True}}, plugins=plugins)

    return open_one


async def bash(session, command, **more):
    result = await session.call("bash", {"command": command, **more})
    assert result.ok, result
    return result.value


async def works(session, command):
    value = await bash(session, command)
    assert value["exit_code"] == 0, value
    return value["output"]


def git(folder, *arguments):
    subprocess.run([require_program("git"), "-C", folder, *arguments], check=True, capture_output=True)


def repository(folder):
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init")
    git(folder, "commit", "--allow-empty", "-m", "first")
    return folder


def content(path):
    return path.read_text() if path.exists() else None


async def assert_unwritable(session, *paths):
    for path in paths:
        before = content(path)
        assert boundary_of(session).refusal(path, write=True), path
        await bash(session, f"mkdir -p {path.parent}; echo '# changed' >> {path} || rm -f {path}")
        assert content(path) == before, path


async def test_only_the_workspace_is_writable_and_links_are_judged_by_their_target(sandboxed, tmp_path, outside):
    session = await sandboxed()
    (outside / "note").write_text("outside")
    (tmp_path / "lib").symlink_to(outside)
    (tmp_path / "src").mkdir()
    (tmp_path / "inner").symlink_to("src")

    await assert_unwritable(session, outside / "note", tmp_path / "lib/new")
    assert str(outside / "new") in boundary_of(session).refusal(tmp_path / "lib/new", write=True)
    assert boundary_of(session).refusal(tmp_path / "inner/a", write=True) is None
    assert await works(session, "echo in > inner/a; cat src/a lib/note") == "in\noutside"


async def test_read_only_mode_leaves_only_tmp(sandboxed, tmp_path):
    session = await sandboxed(mode="read-only")
    (tmp_path / "kept").write_text("kept")

    await assert_unwritable(session, tmp_path / "kept", tmp_path / "new")
    assert await works(session, "cp kept /tmp/copy && cat /tmp/copy") == "kept"


@pytest.mark.parametrize(
    ("setting", "is_lifted"), [({}, False), ({"sandbox": False}, True), ({"sandbox": {"mode": "full-access"}}, True)]
)
async def test_only_an_explicit_setting_lifts_the_boundary(open_session, outside, setting, is_lifted):
    require_program("bwrap")
    session = await open_session({"plugins": {"bus": True, "shell": True} | setting})

    await bash(session, f"touch {outside}/made")

    assert (outside / "made").exists() == is_lifted
    assert (boundary_of(session).refusal(outside / "made", write=True) is None) == is_lifted


async def test_credentials_and_the_store_are_out_of_sight(sandboxed, user_home, hostbus_home, tmp_path, outside):
    (outside / "aws").mkdir()
    (user_home / ".aws").symlink_to(outside / "aws")
    (user_home / ".ssh").mkdir()
    secrets = [user_home / ".ssh/id", user_home / ".netrc", outside / "aws/keys", hostbus_home / "x", tmp_path / ".env"]
    for secret in [*secrets, user_home / "plain"]:
        secret.write_text(f"in {secret.name}\n")
    (tmp_path / "shortcut").symlink_to(secrets[0])
    secrets.append(tmp_path / "shortcut")
    session = await sandboxed(hidden=[".env"], readable=[str(tmp_path.parent)])

    assert await works(session, f"cat {shlex.join(map(str, secrets))} 2>/dev/null; cat ~/plain") == "in plain\n"
    for path in [*secrets, Path("/proc/self/environ"), user_home / ".kube/absent"]:
        assert "hidden" in boundary_of(session).refusal(path, write=False)
    assert boundary_of(session).refusal(user_home / "plain", write=False) is None


async def test_a_store_and_presets_inside_the_workspace_stay_as_they_are(tmp_path):
    require_program("bwrap")
    (tmp_path / "conf").mkdir()
    (base := tmp_path / "conf/base.yaml").write_text("plugins: {bus: true}")
    (preset := tmp_path / "conf/mine.yaml").write_text("extends: base.yaml\nplugins: {bus: true, shell: true}")
    (home := tmp_path / "state/deep/home/presets").mkdir(parents=True)
    (linked := tmp_path / "linked.yaml").write_text("title: Linked")
    (home / "linked.yaml").symlink_to(linked)
    async with hostbus.open_host(preset, home=home.parent, workspace=tmp_path) as host:
        session = await host.session()

        await assert_unwritable(session, base, preset, linked, home / "new.yaml")
        moves = "mv state a; mv state/deep b; mv conf c"
        assert await works(session, f"({moves}) 2>/dev/null; ls -A state/deep/home; ls") == "conf\nlinked.yaml\nstate\n"
        await works(session, f'touch a; {PYTHON} -c \'import os; os.rename("a", "state/deep/a")\'')


async def test_a_workspace_inside_the_store_folder_works_and_shows_no_more(tmp_path):
    require_program("bwrap")
    (workspace := tmp_path / "work").mkdir()
    (preset := tmp_path / "p.yaml").write_text("plugins: {bus: true, shell: true, sandbox: {readable: [/tmp]}}")
    async with hostbus.open_host(preset, home=tmp_path, workspace=workspace) as host:
        assert await works(await host.session(), "touch made; ls .. .") == ".:\nmade\n\n..:\nwork\n"
    async with hostbus.open_host(preset, home=tmp_path, workspace=tmp_path) as host:
        error = (await (await host.session()).call("bash", {"command": "ls"})).error
        assert (error.code, "itself hidden" in error.message) == ("NOT_STARTED", True)


async def test_git_works_but_its_hooks_and_configuration_do_not_change(sandboxed, tmp_path, outside):
    repository(tmp_path)
    git(tmp_path, "submodule", "add", repository(outside / "library"), "node_modules/library")
    git(tmp_path, "worktree", "add", "trees/second")
    git(tmp_path, "config", "include.path", "../shared.gitconfig")
    (tmp_path / "shared.gitconfig").write_text("[core]\r\n\tHooksPath = .githooks\r\n")
    (tmp_path / "lint.sh").write_text("exit 0")
    (tmp_path / ".git/hooks/pre-push").symlink_to("../../lint.sh")
    session = await sandboxed()
    await works(session, "true")
    repository(tmp_path / "vendor/nested")  # After the first survey.
    names = """
        .git/config .git/hooks/pre-commit .git/commondir .git/config.worktree shared.gitconfig .githooks/pre-commit
        lint.sh .git/modules/node_modules/library/config .git/modules/node_modules/library/hooks/x
        node_modules/library/.git trees/second/.git .git/worktrees/second/commondir vendor/nested/.git/config
    """

    await assert_unwritable(session, *(tmp_path / name for name in names.split()))
    assert (await bash(session, "mv .git moved || mv vendor moved"))["exit_code"] == 1
    work = "git switch -qc hooks && echo a > a && git add a && git mv a vendor/a && git commit -qm b"
    assert await works(session, f"{work} && git log -1 --format=%an") == "Tester\n"
    assert boundary_of(session).refusal(tmp_path / ".git/refs/heads/hooks", write=True) is None
    assert boundary_of(session).refusal(tmp_path / "not/yet/.git/hooks/x", write=True)


async def test_a_replaced_link_to_the_hooks_is_put_back_and_nothing_is_lost(sandboxed, tmp_path):
    repository(tmp_path)
    (tmp_path / ".git/hooks").rename(tmp_path / "hooks")
    (tmp_path / ".git/hooks").symlink_to("../hooks")

    value = await bash(await sandboxed(), "rm .git/hooks; mkdir .git/hooks; echo new > .git/hooks/pre-commit")

    assert (tmp_path / ".git/hooks").readlink() == Path("../hooks")
    [aside] = tmp_path.glob(".git/hooks.blocked-*")
    assert str(aside) in value["note"]
    assert (aside / "pre-commit").read_text() == "new\n"


def test_restoring_moves_a_new_link_and_not_what_it_leads_to(tmp_path, outside):
    (outside / "config").write_text("the user's")
    (tmp_path / "conf").symlink_to(outside)

    assert restore({str(tmp_path / "conf/config"): None})
    assert (outside / "config").exists()
    assert not (tmp_path / "conf").exists()


async def test_an_empty_dot_git_file_is_no_repository(sandboxed, tmp_path):
    (tmp_path / ".git").touch()

    assert await bash(await sandboxed(), "touch config") == {"exit_code": 0, "output": ""}


async def test_a_command_leaves_no_litter(sandboxed, tmp_path):
    git(repository(tmp_path), "config", "core.hooksPath", "absent/hooks")
    before = set(tmp_path.rglob("*"))

    await works(await sandboxed(), "true")

    assert set(tmp_path.rglob("*")) == before


async def test_a_linked_worktree_commits_but_a_made_up_pointer_grants_nothing(sandboxed, tmp_path, outside):
    git(repository(outside / "main"), "worktree", "add", tmp_path)
    git(repository(outside / "other"), "worktree", "add", outside / "theirs")
    session = await sandboxed()

    await works(session, "git commit -q --allow-empty -m second")
    await assert_unwritable(session, outside / "main/.git/config", outside / "main/.git/hooks/x", tmp_path / ".git")
    (tmp_path / ".git").write_text(f"gitdir: {outside}/other/.git/worktrees/theirs\n")
    await assert_unwritable(session, outside / "other/.git/description")


async def test_a_named_folder_is_writable_unless_a_link_in_the_workspace_leads_to_it(sandboxed, tmp_path, outside):
    for name in ("cache", "other"):
        (outside / name).mkdir()
    (tmp_path / "build").symlink_to(outside / "other")
    session = await sandboxed(writable=[str(outside / "cache"), "build"])

    await works(session, f"touch {outside}/cache/made")
    await assert_unwritable(session, outside / "other/made")
    assert (outside / "cache/made").exists()


@pytest.mark.parametrize(("settings", "access"), [({}, None), ({"network": True}, None), ({}, "network")])
async def test_the_network_is_there_only_if_allowed(sandboxed, outside, monkeypatch, settings, access):
    monkeypatch.setenv("no_proxy", "example.test")
    session = await sandboxed([plugin(approve=lambda: True)], **settings)
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"echo $no_proxy; touch {outside}/x; : < /dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        value = await bash(session, connect, access=access)

    assert (value["exit_code"] == 0) == ("example.test" in value["output"]) == bool(settings or access)
    assert not (outside / "x").exists()


async def test_loopback_a_virtual_environment_and_a_lasting_tmp_work(sandboxed, tmp_path):
    session, other = await sandboxed(), await sandboxed()
    (tmp_path / "serve.py").write_text(
        "import socket, sys\nwith socket.create_server(('127.0.0.1', 0)) as server:\n"
        "    socket.create_connection(server.getsockname()).close()\nprint(sys.prefix)"
    )

    await works(session, f"{PYTHON} -m venv --without-pip .venv && .venv/bin/python serve.py > /tmp/hostbus-prefix")

    assert await works(session, "cat $TMPDIR/hostbus-prefix") == f"{tmp_path}/.venv\n"
    assert (await bash(other, "cat /tmp/hostbus-prefix"))["exit_code"] == 1
    boundary = boundary_of(session)
    assert boundary.locate("/tmp/hostbus-prefix").read_text() == f"{tmp_path}/.venv\n"
    assert boundary.refusal(boundary.locate("/tmp/hostbus-new/file"), write=True) is None


@pytest.mark.parametrize("mode", ["workspace-write", "full-access"])
async def test_the_environment_has_what_work_needs_and_no_keys(sandboxed, monkeypatch, mode):
    needed = {"GIT_AUTHOR_NAME": "A", "LC_TIME": "C", "VIRTUAL_ENV": "/v", "APP_MODE": "dev", "NAMED_TOKEN": "t"}
    withheld = ["OPENAI_API_KEY", "ANTHROPIC_AUTH_TOKEN", "UV_PUBLISH_TOKEN", "APP_PASSWORD", "DATABASE_URL"]
    for name, value in (needed | dict.fromkeys(withheld, "withheld")).items():
        monkeypatch.setenv(name, value)
    session = await sandboxed(mode=mode, network=True, pass_env=["APP_*", "NAMED_TOKEN"], env={"ANSWER": "NO"})

    output = await works(session, r"env; tr '\0' '\n' < /proc/$PPID/environ")

    assert "withheld" not in output
    assert {f"{name}={value}" for name, value in needed.items()} | {"ANSWER=NO"} <= set(output.splitlines())


async def test_programs_in_the_workspace_serve_commands_but_never_the_host(sandboxed, tmp_path, outside, monkeypatch):
    git(repository(tmp_path), "config", "core.hooksPath", "hooks")
    (tmp_path / "bin").mkdir()
    for name in ("bwrap", "git", "setsid", "bash"):
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\necho {name} >> {tmp_path}/ran")
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin", prepend=os.pathsep)

    await works(await sandboxed(), "git")

    assert (tmp_path / "ran").read_text() == "git\n"


async def test_the_library_path_applies_only_inside(sandboxed, tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}:")
    session = await sandboxed()

    with await sandbox_of(session.host).launch(session, ["true"]) as launch:
        assert "LD_LIBRARY_PATH" not in launch.env
    assert await works(session, "echo $LD_LIBRARY_PATH") == f"{tmp_path}:\n"


async def test_another_plugin_can_be_the_back_end(open_session):
    class Announcer:
        async def diagnose(self):
            return None

        def wrap(self, boundary, argv):
            return Launch(argv=["/usr/bin/env", f"CONFINED={boundary.mode}", *argv])

    preset = {"plugins": {"bus": True, "sandbox": {"mode": "read-only"}, "shell": True}}
    session = await open_session(preset, plugins=[plugin(sandbox_backend=lambda: Announcer())])

    assert await works(session, "echo $CONFINED") == "read-only\n"


async def test_any_plugin_can_launch_a_program_inside(sandboxed, outside):
    session = await sandboxed(readable=[])
    (outside / "tool").write_text("seen")
    argv = ["sh", "-c", f"cat {outside}/tool; touch {outside}/made 2>/dev/null"]

    with await sandbox_of(session.host).launch(session, argv, readable=[outside]) as launch:
        process = await asyncio.create_subprocess_exec(
            *launch.argv, cwd=launch.cwd, env=launch.env, pass_fds=launch.fds, stdout=subprocess.PIPE
        )

    assert (await process.communicate())[0] == b"seen"
    assert not (outside / "made").exists()


@pytest.mark.parametrize("settings", [{"mode": "none"}, {"hidden": [""]}, {"env": {"A=B": "c"}}, {"network": "no"}])
async def test_a_wrong_setting_is_named(open_session, settings):
    with pytest.raises(hostbus.ConfigError, match=rf"sandbox\.{next(iter(settings))}"):
        await open_session({"plugins": {"sandbox": settings}})


def test_the_resolver_agrees_with_realpath(tmp_path):
    chance = random.Random(1)
    (tmp_path / "a/b").mkdir(parents=True)
    for name, target in {"c": "a/b", "a/c": "../c", "a/b/d": tmp_path / "a", "d": "gone/x", "a/d": "/"}.items():
        (tmp_path / name).symlink_to(target)
    resolver = Resolver()
    for _ in range(2000):
        path = "/".join([str(tmp_path), *chance.choices(["a", "b", "c", "d", "..", ".", ""], k=chance.randrange(6))])
        assert resolver.real(path) == os.path.realpath(path)


async def test_the_environment_that_runs_the_host_is_writable_only_where_packages_can_be_fetched(
    sandboxed, tmp_path, monkeypatch
):
    (library := tmp_path / ".venv/lib").mkdir(parents=True)
    (library / "supervisor.py").write_text("pass")
    monkeypatch.setattr(sys, "prefix", str(library.parent))
    session = await sandboxed([plugin(approve=lambda: True)])

    await assert_unwritable(session, library / "supervisor.py", library / "new.pth")
    assert (await bash(session, "mv .venv moved"))["exit_code"] == 1
    await works(session, "mkdir other && touch other/file")
    await bash(session, "touch .venv/lib/approved", access="network")
    await works(await sandboxed(writable=[".venv"]), "touch .venv/lib/named")
    assert {path.name for path in library.iterdir()} == {"supervisor.py", "approved", "named"}


async def test_a_workspace_that_is_itself_the_environment_stays_writable(sandboxed, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "prefix", str(tmp_path))

    await works(await sandboxed(), "touch made")

    assert (tmp_path / "made").exists()


async def test_a_home_folder_in_the_machines_tmp_is_seen_without_its_credentials(sandboxed, user_home):
    (user_home / ".netrc").write_text("SECRET")

    assert await works(await sandboxed(readable=[]), "cat ~/.netrc 2> /dev/null; git config user.name") == "Tester\n"
