import asyncio
import codecs
import json
import os
import random
import resource
from pathlib import Path

import pytest

from hostbus import Ask
from hostbus_files import diffs, history
from kit import plugin


async def anchors_of(tools, name="a"):
    return [line.partition("\t")[0] for line in (await tools.read(file_path=name, anchors=True)).split("\n")]


async def test_lf_text_edits_a_bom_and_crlf_file_and_every_other_byte_stays(tools, tmp_path):
    file = tmp_path / "a"
    file.write_bytes(codecs.BOM_UTF8 + b"one\r\ntwo\r\nthree\r\nlone\ncaf\xe9\r\nend")
    file.chmod(0o751)

    await tools.edit(file_path="a", old_string="two\nthree", new_string="2\n3\n3.5")

    assert file.read_bytes() == codecs.BOM_UTF8 + b"one\r\n2\r\n3\r\n3.5\r\nlone\ncaf\xe9\r\nend"
    assert file.stat().st_mode & 0o7777 == 0o751
    assert [each.name for each in tmp_path.iterdir()] == ["a"]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
async def test_edit_write_and_undo_keep_the_form_of_a_file(tools, tmp_path, encoding, ending):
    def saved(text):
        return f"\ufeff{text}".replace("\n", ending).encode(encoding)

    file = tmp_path / "a"
    file.write_bytes(saved("é\n😀\nend"))

    await tools.edit(file_path="a", old_string="é\n😀", new_string="三\n\n😀")
    assert file.read_bytes() == saved("三\n\n😀\nend")
    await tools.edit(file_path="a", first_anchor=(await anchors_of(tools))[3], new_string="x\ny")
    assert file.read_bytes() == saved("三\n\n😀\nx\ny")
    await tools.write(file_path="a", content="new\n")
    assert file.read_bytes() == saved("new\n")
    await tools.write(file_path="a", content="new\n", verbatim=True)
    assert file.read_bytes() == b"new\n"
    for _ in range(4):
        await tools.undo_edit(file_path="a")
    assert file.read_bytes() == saved("é\n😀\nend")


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ({"old_string": "absent"}, "NO_MATCH"),
        ({"old_string": "caf\ufffd"}, "NO_MATCH"),
        ({"old_string": "same"}, "MANY_MATCHES"),
        ({"old_string": "xx"}, "MANY_MATCHES"),
        ({"old_string": ""}, "INVALID_INPUT"),
        ({"old_string": "xxx", "first_anchor": "1#0000"}, "INVALID_INPUT"),
        ({"first_anchor": "1"}, "INVALID_INPUT"),
        ({"first_anchor": "1#0000"}, "STALE_ANCHOR"),
        ({"first_anchor": "99#0000"}, "STALE_ANCHOR"),
        ({"old_string": "xxx", "new_string": "caf\ufffd"}, "NOT_TEXT"),
    ],
)
async def test_a_bad_edit_changes_nothing(tools, tmp_path, arguments, code):
    content = b"same\nsame\nxxx\ncaf\xe9\n"
    (tmp_path / "a").write_bytes(content)

    error = await tools.failure("edit", **{"file_path": "a", "new_string": "new", **arguments})

    assert error.code == code
    assert (tmp_path / "a").read_bytes() == content


async def test_an_edit_that_would_outgrow_the_limit_is_refused_before_it_is_built(tools, tmp_path):
    (tmp_path / "a").write_text("x" * 100_000)

    error = await tools.failure("edit", file_path="a", old_string="x", new_string="y" * 100_000, replace_all=True)

    assert error.code == "FILE_TOO_LARGE"


async def test_anchors_replace_and_delete_lines_from_the_bottom_up(tools, tmp_path):
    (tmp_path / "a").write_text("a\nb\nc\nd\ne\n")
    a, b, c, _, e = await anchors_of(tools)

    await tools.edit(file_path="a", first_anchor=e, new_string="E\nF\n")
    await tools.edit(file_path="a", first_anchor=b, last_anchor=c, new_string="BC")
    await tools.edit(file_path="a", first_anchor=a, new_string="")

    assert (tmp_path / "a").read_text() == "BC\nd\nE\nF\n"


async def test_an_anchor_does_not_fit_a_like_line_that_moved_into_its_place(tools, tmp_path):
    (tmp_path / "a").write_text("first\n}\n}\n}\n")
    first, _, third, _ = await anchors_of(tools)
    await tools.edit(file_path="a", first_anchor=first, new_string="")

    assert (await tools.failure("edit", file_path="a", first_anchor=third, new_string="x")).code == "STALE_ANCHOR"


def test_reads_and_undos_hold_from_one_process_to_the_next(run_hostbus, hostbus_home, home, tmp_path):
    (preset := hostbus_home / "files.yaml").write_text("plugins: {files: true}")

    def call(tool, **arguments):
        done = run_hostbus("call", tool, json.dumps({"file_path": "a", **arguments}), "--json", "--preset", preset)
        return json.loads(done.stdout).get("error", {}).get("code")

    (file := tmp_path / "a").write_text("one 1")
    assert call("edit", old_string="one", new_string="two") is None
    file.write_text("two 2")
    assert call("edit", old_string="two", new_string="six") == "FILE_CHANGED"
    assert call("read") is None
    assert call("edit", old_string="two", new_string="six") is None
    assert call("undo_edit") is None
    assert file.read_text() == "two 2"


async def test_only_a_change_of_content_makes_a_read_stale(tools, open_tools, tmp_path):
    (file := tmp_path / "a").write_text("one")
    await tools.read(file_path="a")
    file.write_text("one")
    await tools.edit(file_path="a", old_string="one", new_string="two")
    times = file.stat()
    file.write_text("twO")
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))

    assert (await tools.failure("edit", file_path="a", old_string="tw", new_string="x")).code == "FILE_CHANGED"
    assert (await tools.failure("write", file_path="a", content="x")).code == "FILE_CHANGED"
    assert (await tools.failure("undo_edit", file_path="a")).code == "NOTHING_TO_UNDO"
    await (await open_tools()).edit(file_path="a", old_string="tw", new_string="n")
    assert file.read_text() == "nO"


async def test_undo_goes_back_to_before_the_file_existed(tools, tmp_path):
    await tools.write(file_path="deep/er/a", content="")
    await tools.write(file_path="deep/er/a", content="one")

    await tools.undo_edit(file_path="deep/er/a")
    assert (tmp_path / "deep/er/a").read_text() == ""
    await tools.undo_edit(file_path="deep/er/a")
    assert not (tmp_path / "deep/er/a").exists()
    assert (await tools.failure("undo_edit", file_path="deep/er/a")).code == "NOTHING_TO_UNDO"


async def test_undo_storage_is_bounded_by_count_and_by_size(tools, tmp_path, monkeypatch):
    monkeypatch.setattr(history, "MAX_UNDOS", 3)
    monkeypatch.setattr(history, "MAX_UNDO_BYTES", 2500)
    monkeypatch.setattr(history, "MAX_REPLACED_BYTES", 1000)
    for number in range(6):
        await tools.write(file_path="a", content=str(number))
    assert [(await tools.session.call("undo_edit", {"file_path": "a"})).ok for _ in range(4)] == [True] * 3 + [False]
    assert (tmp_path / "a").read_text() == "2"

    for name, size in {"b": 1000, "c": 1000, "d": 1000, "e": 1001}.items():
        (tmp_path / name).write_bytes(b"\0" + random.Random(name).randbytes(size - 1))
        assert ("too large for undo" in await tools.write(file_path=name, content="")) == (name == "e")
    undone = [name for name in "bcde" if (await tools.session.call("undo_edit", {"file_path": name})).ok]
    assert undone == ["c", "d"]


async def test_edits_that_arrive_together_are_all_made(tools, tmp_path):
    (tmp_path / "a").write_text("".join(f"<{number}>" for number in range(10)))

    await asyncio.gather(*(tools.edit(file_path="a", old_string=f"<{n}>", new_string=f"{n}") for n in range(10)))

    assert (tmp_path / "a").read_text() == "0123456789"


async def test_racing_hosts_never_lose_an_edit_that_they_reported(open_tools, tmp_path):
    (tmp_path / "a").write_text("".join(f"<{number}>" for number in range(6)))
    sessions = [(await open_tools()).session for _ in range(6)]

    results = await asyncio.gather(
        *(
            session.call("edit", {"file_path": "a", "old_string": f"<{number}>", "new_string": ""})
            for number, session in enumerate(sessions)
        )
    )

    assert (tmp_path / "a").read_text() == "".join(f"<{n}>" for n, result in enumerate(results) if not result.ok)
    assert {result.error.code for result in results if result.error} <= {"FILE_CHANGED"}


async def test_a_write_that_runs_out_of_room_leaves_the_old_file(tools, tmp_path):
    (tmp_path / "a").write_text("x" * 100)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8 << 20, limits[1]))
    try:
        error = await tools.failure("edit", file_path="a", old_string="x", new_string="y" * 100_000, replace_all=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert error.code == "FILE_UNAVAILABLE"
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"a": "x" * 100}


async def test_a_files_rights_are_kept_and_obeyed(tools, tmp_path):
    (file := tmp_path / "a").write_text("one")
    file.chmod(0o444)
    if os.geteuid() == 0:
        os.chown(file, 1234, 5678)
        await tools.write(file_path="a", content="two")
        assert (file.stat().st_uid, file.stat().st_gid, file.stat().st_mode & 0o777) == (1234, 5678, 0o444)
    else:
        assert "read-only" in (await tools.failure("write", file_path="a", content="two")).message
        assert file.read_text() == "one"


async def test_the_preview_is_a_unified_diff_and_changes_nothing(open_tools, tmp_path):
    previews = []
    (file := tmp_path / "a").write_text(content := "".join(f"{number}\n" for number in range(1, 21)))

    async def approve(call):
        previews.append(await call.session.host.hooks["hostbus_preview"].first(call=call))

    tools = await open_tools(
        plugin(pre_execute=lambda call: Ask("why") if call.tool != "read" else None, approve=approve)
    )
    await tools.failure("edit", file_path="a", old_string="10\n", new_string="ten\n")
    await tools.failure("write", file_path="b", content="new\0")
    await tools.failure("undo_edit", file_path="a")

    assert previews[0] == f"--- {file}\n+++ {file}\n@@ -7,7 +7,7 @@\n 7\n 8\n 9\n-10\n+ten\n 11\n 12\n 13\n"
    assert previews[1] == f"--- /dev/null\n+++ {tmp_path}/b\n@@ -0,0 +1,1 @@\n+new\0\n\\ No newline at end of file\n"
    assert "would fail" in previews[2]
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {"a": content}


def test_a_huge_line_cannot_push_a_change_out_of_the_preview():
    padding = b"x" * 3_000_000

    diff = diffs.unified(Path("a"), padding + b"old" + padding, padding + b"new" + padding)

    assert "xnewx" in diff
    assert len(diff) < 50_000
