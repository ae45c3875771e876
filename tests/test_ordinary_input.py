"""Files and arguments work as people save and type them, in folders with any name."""

import json
import sysconfig
from pathlib import Path

import pytest

from hostbus import read_yaml

TEXT = "Grüße, 萧何, مرحبا 👩‍🔬"
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16"]


@pytest.fixture
def odd(cli):
    """`cli` in a workspace and a home whose names have spaces, quotes and other scripts."""
    cli.workspace /= "My Files (l'été) [文] $x"
    cli.workspace.mkdir()
    cli.env["HOSTBUS_HOME"] = str(cli.home / "My Data #1 100% 文?")
    return cli


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_turn_runs_from_files_as_windows_saves_them(odd, encoding):
    calls = [{"tool": "write", "arguments": {"file_path": "a b/文 c.txt", "content": TEXT}}]
    files = {
        "base 文.YML": "extends: coding\n",
        "my preset.yaml": f"# {TEXT}\n\nextends :   base 文.YML  \nmodel: script:my replies.json\n",
        "my replies.json": json.dumps([{"calls": calls}, {"text": TEXT}], indent="\t"),
        "prompt": TEXT,
    }
    for name, text in files.items():
        (odd.workspace / name).write_text(text, encoding, newline="\r\n")

    with (odd.workspace / "prompt").open() as stdin:
        answer = odd.json("run", "-", "--preset", "my preset.yaml", stdin=stdin)

    assert answer["value"] == (odd.workspace / "a b/文 c.txt").read_text() == TEXT
    log = [json.loads(line) for line in odd.run("sessions", "export", answer["session"]).stdout.splitlines()]
    assert [entry["text"] for entry in log if entry["kind"] == "prompt"] == [TEXT]


def test_commands_and_searches_work_in_such_a_folder(odd):
    def call(*words):
        return odd.json("call", *words, "--preset", "coding")["value"]

    assert call("bash", f"command=echo '{TEXT}' a=b > 'my 文.txt'; pwd")["output"] == f"{odd.workspace}\n"
    assert call("grep", ' {\r\n\t"pattern" : "\\u8427何"\r\n} ') == f"my 文.txt:1:{TEXT} a=b"
    assert call("read", "file_path=my 文.txt", "limit= 1 ") == f"1\t{TEXT} a=b"


@pytest.mark.parametrize("ensure_ascii", [True, False])
def test_a_json_file_means_the_same_to_the_yaml_reader(tmp_path, ensure_ascii):
    value = {TEXT: [TEXT, 'a/b\\c\t"d"', "no", "1", 1e-7, 1e22, -1, None, {}]}
    (tmp_path / "a.json").write_text(json.dumps(value, ensure_ascii=ensure_ascii, separators=(",", ":")))

    assert read_yaml(tmp_path / "a.json").value == value


def test_an_anchor_may_be_used_again():
    assert read_yaml("a.yaml", text="[&a 1, *a, &a 2, *a]").value == [1, 1, 2, 2]


@pytest.mark.parametrize("name", ["email/message.py", "html/entities.py", "venv/scripts/common/Activate.ps1"])
async def test_real_source_is_read_whole_and_an_edit_changes_nothing_else(open_session, tmp_path, name):
    original = Path(sysconfig.get_path("stdlib"), name).read_bytes()
    (tmp_path / "source").write_bytes(original)
    session, shown, file = await open_session({"plugins": {"files": True}}), [], {"file_path": "source"}

    while not (page := (await session.call("read", file | {"offset": len(shown) + 1})).value).startswith("["):
        shown += [line.partition("\t")[2] for line in page.split("\n") if not line.startswith("[")]
    passage = "\n".join(shown[20:60])
    assert (await session.call("edit", file | {"old_string": passage, "new_string": f"{passage}✅"})).ok

    assert shown == [line.decode() for line in original.splitlines()]
    lines = original.splitlines(keepends=True)
    lines[59] = lines[59].replace(shown[59].encode(), f"{shown[59]}✅".encode(), 1)
    assert (tmp_path / "source").read_bytes() == b"".join(lines)
