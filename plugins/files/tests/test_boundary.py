import pytest

from hostbus import Ask
from hostbus.testing import require_program
from kit import plugin


@pytest.fixture
def outside(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outside")
    (folder / "a").write_text("old")
    return folder


async def test_a_link_out_of_the_workspace_is_refused_with_its_real_path(open_tools, tmp_path, outside):
    tools = await open_tools(plugin(approve=lambda: True))
    (tmp_path / "lib").symlink_to(outside)
    (tmp_path / "dangling").symlink_to(outside / "new")

    for name, real in {"lib/a": "a", "lib/new": "new", "dangling": "new", f"lib/../{outside.name}/a": "a"}.items():
        error = await tools.failure("write", file_path=name, content="new")
        assert error.code == "DENIED"
        assert str(outside / real) in error.message
    assert {file.name: file.read_text() for file in outside.iterdir()} == {"a": "old"}


async def test_a_link_that_stays_inside_works_and_stays_a_link(tools, tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "lib").symlink_to("src")
    (tmp_path / "short").symlink_to("lib/a")

    await tools.write(file_path="lib/a", content="one")
    await tools.edit(file_path="short", old_string="one", new_string="two")

    assert (tmp_path / "src/a").read_text() == "two"
    assert (tmp_path / "short").is_symlink()


async def test_a_write_outside_needs_an_approver(tools, open_tools, outside):
    reasons = []
    arguments = {"file_path": str(outside / "a"), "content": "new"}

    assert (await tools.failure("write", **arguments)).code == "DENIED"
    assert (outside / "a").read_text() == "old"
    await (await open_tools(plugin(approve=lambda reason: reasons.append(reason) or True))).write(**arguments)

    assert (outside / "a").read_text() == "new"
    assert str(outside / "a") in reasons[0]


async def test_git_hooks_and_a_read_only_sandbox_are_not_written(tools, open_tools, tmp_path):
    confined = await open_tools(plugin(approve=lambda: True), sandbox={"mode": "read-only"})

    assert "protected" in (await tools.failure("write", file_path=".git/hooks/pre-commit", content="")).message
    assert "read-only" in (await confined.failure("write", file_path="a", content="")).message
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("swapped", ["lib", "lib/key"])
@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("write", {"file_path": "lib/key", "content": "new"}),
        ("edit", {"file_path": "lib/key", "old_string": "key", "new_string": "new"}),
        ("read", {"file_path": "lib/key"}),
        ("grep", {"path": "lib", "pattern": "SECRET"}),
    ],
)
async def test_a_link_swapped_in_after_the_verdict_is_not_followed(
    open_tools, tmp_path, home, swapped, tool, arguments
):
    require_program("rg")
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/key").write_text("plain key")

    def swap():
        (tmp_path / swapped).rename(tmp_path / "moved")
        (tmp_path / swapped).symlink_to(home / swapped.replace("lib", ".ssh"))
        return True

    tools = await open_tools(plugin(pre_execute=lambda call: None if call.parent else Ask("why"), approve=swap))
    result = await tools.session.call(tool, arguments)

    assert (tmp_path / swapped).is_symlink()
    assert "SECRET" not in str(result)
    assert (home / ".ssh/key").read_text() == "SECRET key\n"


async def test_hidden_places_are_refused_by_every_name_and_tool(open_tools, tmp_path, home, hostbus_home):
    tools = await open_tools(plugin(approve=lambda: True))
    (tmp_path / "link").symlink_to(home / ".ssh")
    key = f"{home}/.ssh/key"
    names = [key, "~/.ssh/key", "link/key", f"/proc/self/root{key}", "/proc/self/environ", "/dev/zero"]

    for name in [*names, f"{hostbus_home}/store.sqlite3"]:
        for error in [
            await tools.failure("read", file_path=name),
            await tools.failure("write", file_path=name, content=""),
            await tools.failure("grep", path=name, pattern="."),
            await tools.failure("glob", path=name.rpartition("/")[0], pattern="*"),
        ]:
            assert "hidden by the sandbox" in error.message


async def test_a_search_above_a_hidden_folder_leaves_it_out(tools, home):
    require_program("rg")
    (home / "notes").write_text("SECRET santa\n")
    (home / "link").symlink_to(".ssh")

    assert await tools.grep(pattern="SECRET", path="~", hidden=True) == f"{home}/notes:1:SECRET santa"
    assert await tools.glob(pattern="**", path="~", hidden=True) == f"{home}/notes"


@pytest.mark.parametrize("rule", ["deny", "ask"])
async def test_grep_gives_no_sign_of_a_file_that_read_may_not_have(open_tools, tmp_path, rule):
    require_program("rg")
    asked = []
    tools = await open_tools(
        plugin(approve=lambda: asked.append(1)), policy={"default": "allow", rule: ["read(*.env)"]}
    )
    (tmp_path / "prod.env").write_text("KEY=SECRET\n")
    (tmp_path / "app.py").write_text("KEY\n")

    assert await tools.grep(pattern="KEY") == "app.py:1:KEY"
    for output in ("lines", "files", "counts"):
        assert await tools.grep(pattern="SECRET", output=output) == await tools.grep(pattern="wrong", output=output)
    assert not asked
    assert (await tools.failure("grep", pattern="KEY", path="prod.env")).code == "DENIED"


async def test_edit_cannot_probe_a_file_that_read_is_denied(open_tools, tmp_path):
    tools = await open_tools(policy={"default": "allow", "deny": ["read(*.env)"]})
    (tmp_path / "prod.env").write_text("KEY=SECRET\n")

    assert (await tools.failure("edit", file_path="prod.env", old_string="KEY=S", new_string="")).code == "DENIED"


async def test_where_all_reading_asks_grep_asks_once_and_denials_still_hold(open_tools, tmp_path):
    require_program("rg")
    asked = []
    approver = plugin(approve=lambda: asked.append(1) or True)
    tools = await open_tools(approver, policy={"allow": ["grep"], "deny": ["read(*.env)"]})
    for name in ("a", "b", "c.env"):
        (tmp_path / name).write_text("KEY\n")

    assert await tools.grep(pattern="KEY", output="files") == "a\nb"
    assert len(asked) == 1
