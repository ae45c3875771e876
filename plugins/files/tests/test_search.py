import asyncio
import os
import subprocess
import sysconfig
from contextlib import suppress

import pytest

from hostbus.testing import eventually, require_program


@pytest.fixture(autouse=True)
def ripgrep():
    require_program("rg")


@pytest.fixture
def lay(tmp_path):
    def lay_files(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())

    return lay_files


@pytest.mark.parametrize("is_repository", [True, False])
async def test_no_glob_overrules_an_ignore_file(tools, tmp_path, lay, is_repository):
    names = ["a.py", "src/b.py", "src/c.js", "src/made.py", "build/d.py", ".github/e.yml", ".env"]
    lay(dict.fromkeys(names, "hit\n") | {".gitignore": "build/\nmade.py\n"})
    if is_repository:
        subprocess.run([require_program("git"), "init", "-q"], cwd=tmp_path, check=True)
    found = {
        "*.py": "a.py\nsrc/b.py",
        "**/*": "a.py\nsrc/b.py\nsrc/c.js",
        "src/*.{js,py}": "src/b.py\nsrc/c.js",
        "./*.py": "a.py",
        f"{tmp_path}/src/*.js": "src/c.js",
        "!*.py": "src/c.js",
        ".github/**": ".github/e.yml",
    }

    for pattern, files in found.items():
        assert await tools.glob(pattern=pattern) == files
        assert await tools.grep(pattern="hit", glob=pattern, output="files") == files
    assert await tools.glob(pattern="*.py", path="src") == "src/b.py"
    assert await tools.glob(pattern="*", hidden=True, limit=4) == (
        ".env\n.github/e.yml\n.gitignore\na.py\n[There is more. Narrow the search, or go on with offset=4.]"
    )


async def test_grep_has_ripgreps_options(tools, lay):
    lay({"a": "one\nTwo (2)\nthree\n--help\n", "b": "two\ntwo\n"})

    assert await tools.grep(pattern="two", ignore_case=True, output="counts") == "a:1\nb:2"
    assert await tools.grep(pattern="(2)", literal=True, context=1) == "a-1-one\na:2:Two (2)\na-3-three"
    assert await tools.grep(pattern=r"one\nTwo", multiline=True) == "a:1:one\na:2:Two (2)"
    assert await tools.grep(pattern="--help", path="a") == "a:4:--help"


async def test_grep_reads_files_as_people_save_them(tools, tmp_path, lay):
    saved = {"bom": b"\xef\xbb\xbfhit", "crlf": b"hit\r\n", "utf16": "hit\r\n".encode("utf-16"), "binary": b"\0\nhit\n"}
    lay(saved | {"latin": b"hit \xe9 hit\n", "long": "hit" * 1_000_000, "odd\nname": "hit", "x\udcff": "hit"})
    os.mkfifo(tmp_path / "pipe")

    lines = (await tools.grep(pattern="^hit$|^hit.*hit$|^hit ")).split("\n")

    assert len(lines.pop(3)) < 600
    assert lines == [
        *("bom:1:hit", "crlf:1:hit", "latin:1:hit \ufffd hit"),
        *('"odd\\nname":1:hit', "utf16:1:hit", "x\ufffd:1:hit"),
    ]


async def test_pages_are_bounded_and_add_up_to_every_match(tools, lay):
    lay({f"{number:03}": f"{'hit' * 100}\n" * 3 for number in range(120)})
    lines = []

    while (page := await tools.grep(pattern="hit", offset=len(lines), limit=10**6)).endswith("]"):
        assert len(page.encode()) <= 50_000
        lines += page.split("\n")[:-1]
        assert page.endswith(f"offset={len(lines)}.]")

    assert lines + page.split("\n") == [f"{n:03}:{line}:{'hit' * 100}" for n in range(120) for line in (1, 2, 3)]


async def test_a_bad_search_says_what_is_wrong(tools, lay, home):
    lay({"a": "x"})

    assert "unclosed group" in (await tools.failure("grep", pattern="(")).message
    assert "unclosed" in (await tools.failure("glob", pattern="{a")).message
    assert "NUL" in (await tools.failure("grep", pattern="\0")).message
    assert "`path`" in (await tools.failure("glob", pattern=f"{home}/*")).message
    assert "is a file" in (await tools.failure("glob", pattern="*", path="a")).message
    assert (await tools.failure("grep", pattern="x", path="absent")).code == "NOT_FOUND"


def open_if_read(pipe):
    with suppress(OSError):
        return os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)
    return None


async def test_cancelling_a_search_ends_ripgrep(tools, tmp_path):
    os.mkfifo(pipe := tmp_path / ".ignore")  # ripgrep waits on it for as long as we hold it open.
    search = asyncio.create_task(tools.grep(pattern="x"))
    with os.fdopen(await eventually(lambda: open_if_read(pipe)), "wb", buffering=0) as held:
        search.cancel()
        await asyncio.wait([search])

        with pytest.raises(BrokenPipeError):
            held.write(b"x")


async def test_a_search_that_hangs_is_stopped(open_tools, tmp_path):
    os.mkfifo(tmp_path / ".ignore")
    tools = await open_tools(files={"search_timeout": 0.2})

    assert (await tools.failure("glob", pattern="*")).code == "TIMEOUT"
    assert open_if_read(tmp_path / ".ignore") is None


async def test_without_ripgrep_the_remedy_is_named_and_a_copy_in_the_workspace_is_not_run(
    tools, tmp_path, lay, monkeypatch, home
):
    doctor = tools.session.host.hooks["hostbus_doctor"]
    assert await doctor.all(host=tools.session.host) == [[]]
    lay({"bin/rg": "#!/bin/sh\n"})
    (tmp_path / "bin/rg").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(sysconfig, "get_path", lambda name: str(home))

    error = await tools.failure("grep", pattern="x")

    assert "apt install ripgrep" in error.message
    assert await doctor.all(host=tools.session.host) == [[error.message]]


async def test_ripgrep_in_another_writable_folder_is_passed_over(open_tools, lay, home, monkeypatch):
    lay({"a": "hit\n"})
    (planted := home / "rg").write_text("#!/bin/sh\n")
    planted.chmod(0o755)
    monkeypatch.setenv("PATH", str(home), prepend=":")
    tools = await open_tools(sandbox={"writable": [str(home)]})

    assert await tools.grep(pattern="hit") == "a:1:hit"


async def test_files_in_the_sessions_tmp_are_named_as_commands_know_them(tools, tmp_path):
    path = f"/tmp/{tmp_path.name}.py"

    assert await tools.write(file_path=path, content="hit") == f"Created {path}: 3 bytes."
    assert await tools.glob(pattern="*.py", path="/tmp") == path
    assert await tools.grep(pattern="hit", path="/tmp") == f"{path}:1:hit"
