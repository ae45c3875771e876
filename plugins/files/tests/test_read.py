import codecs
import os
import re
import socket

import pytest

TEXT = "één\n\n\t三\nlast"
LINES = "1\téén\n2\t\n3\t\t三\n4\tlast"


@pytest.mark.parametrize("final", ["", "\n"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
async def test_a_file_reads_the_same_however_it_was_saved(tools, tmp_path, encoding, ending, final):
    (tmp_path / "a").write_bytes((TEXT + final).replace("\n", ending).encode(encoding))

    assert await tools.read(file_path="a") == LINES
    assert await tools.read(file_path="a", offset=4) == "4\tlast"
    assert await tools.read(file_path="a", offset=5) == "[The file ends at line 4.]"


async def test_invalid_bytes_and_other_separators_stay_in_their_line(tools, tmp_path):
    (tmp_path / "a").write_bytes(b"caf\xe9\nx\x0cy\xe2\x80\xa8z\r1\n")

    assert await tools.read(file_path="a") == "1\tcaf\ufffd\n2\tx\x0cy\u2028z\r1"


async def test_a_limit_gives_that_many_lines_and_the_way_on(tools, tmp_path):
    (tmp_path / "a").write_text("".join(f"line {number:<110}\n" for number in range(1, 10_001)))

    *lines, note = (await tools.read(file_path="a", offset=5000, limit=100)).split("\n")

    assert lines == [f"{number}\tline {number:<110}" for number in range(5000, 5100)]
    assert note == "[There is more. Read on with offset=5100.]"
    assert "[" not in await tools.read(file_path="a", offset=9901, limit=100)


@pytest.mark.parametrize(
    "lines",
    [
        [b"word " * 20] * 3000,
        [b"first", "三€x".encode() * 20_000, b"last"],
        [b"\xff" * 40_000, b"last"],
        [b"x" * size for size in (15_998, 15_999, 16_000, 16_001, 16_002, 32_000)],
    ],
    ids=["many", "wide", "invalid", "at the edge"],
)
@pytest.mark.parametrize("ending", [b"\n", b"\r\n"])
async def test_following_the_notes_gives_the_whole_file_in_bounded_pages(tools, tmp_path, lines, ending):
    (tmp_path / "a").write_bytes(ending.join(lines))
    found, way_on = {}, {"offset": 1}

    while way_on:
        page = await tools.read(file_path="a", **way_on)
        assert len(page.encode()) <= 50_000
        last_wanted = way_on["offset"] if "skip_bytes" in way_on else None
        way_on = None
        for line in page.split("\n"):
            if line.startswith("["):
                way_on = {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", line)}
                break
            number, _, text = line.partition("\t")
            found[int(number)] = (found[last_wanted] if int(number) == last_wanted else "") + text

    assert list(found.values()) == [line.decode(errors="replace") for line in lines]


async def test_what_is_not_a_text_file_gets_a_clear_error_at_once(tools, tmp_path, monkeypatch):
    (tmp_path / "image").write_bytes(b"\x89PNG\r\n\x1a\n\0\0")
    (tmp_path / "cut").write_bytes(codecs.BOM_UTF16_LE + b"a\0b")
    (tmp_path / "loop").symlink_to("loop")
    os.mkfifo(tmp_path / "pipe")
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("socket")
    codes = {"image": "NOT_TEXT", "cut": "NOT_TEXT", "absent": "NOT_FOUND", "image/a": "NOT_FOUND", "a\0": "DENIED"}
    codes |= dict.fromkeys(["pipe", "socket", "loop", ".", ""], "NOT_A_FILE") | {"a" * 300: "FILE_UNAVAILABLE"}

    for name, code in codes.items():
        assert (await tools.failure("read", file_path=name)).code == code
        assert (await tools.failure("edit", file_path=name, old_string="a", new_string="b")).code == code
    for name, arguments in {
        "write": {"file_path": "pipe", "content": "x"},
        "grep": {"path": "pipe", "pattern": "x"},
    }.items():
        assert (await tools.failure(name, **arguments)).code == "NOT_A_FILE"


async def test_an_empty_file_says_so(tools, tmp_path):
    (tmp_path / "a").touch()

    assert await tools.read(file_path="a") == "[The file is empty.]"
