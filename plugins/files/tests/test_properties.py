import re
import subprocess
from io import BytesIO
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from hostbus.testing import require_program
from hostbus_files import diffs, history, text
from hostbus_files.lines import skip_lines
from hostbus_files.splicing import Matches, splice

quick = settings(derandomize=True, deadline=None, database=None, max_examples=300)


def made_of(*pieces, least=0, most=30):
    return st.lists(st.sampled_from(pieces), min_size=least, max_size=most).map(b"".join)


files = made_of(b"a", b"b", b"\n", b"\r\n", b"\r", b"\xff")


@quick
@given(files, made_of(b"a", b"b", b"\n", least=1, most=3), made_of(b"x", b"\n", most=4))
def test_a_plain_newline_matches_either_ending_and_nothing_else_changes(content, old, new):
    pattern = old.replace(b"\n", rb"(?:\r\n|(?<!\r)\n)")
    matches = Matches(content, old)

    assert list(matches) == [found.span() for found in re.finditer(pattern, content)]
    expected = new.replace(b"\n", rb"\r?\n").join(map(re.escape, re.split(pattern, content)))
    assert re.fullmatch(expected, splice(content, iter(matches), new))
    assert splice(content, iter(matches), old) == content


@quick
@given(st.sampled_from(["utf-8", "utf-16-le", "utf-16-be", "utf-32-be"]), st.text("aé\r\n😀\ud800\udc00\ufeff"))
def test_decoding_loses_nothing(encoding, characters):
    content = f"\ufeff{characters}".encode(encoding, "surrogatepass")

    form, decoded = text.decode(Path("a"), content)

    assert form.encode(decoded) == content


@quick
@given(files, files)
def test_an_undo_restores_what_was_there(before, after):
    assert history.Undo.of(before, after, b"version").restore(after) == before


@quick
@given(files, st.integers(0, 12))
def test_skipping_lines_agrees_with_reading_them(content, count):
    stream, lines = BytesIO(content), BytesIO(content).readlines()

    assert skip_lines(stream, count) == len(lines[:count])
    assert stream.read() == b"".join(lines[count:])


def test_lines_are_counted_alike_in_blocks_of_short_and_of_long_ones():
    lines = [b"a\n"] * 300_000 + [b"b" * 99 + b"\n"] * 9000 + [b"\n"] * 600_000

    for count in (200_000, 305_000, 308_999, 800_000, len(lines) + 1):
        stream = BytesIO(b"".join(lines))
        assert skip_lines(stream, count) == len(lines[:count])
        assert stream.read() == b"".join(lines[count:])


@settings(quick, max_examples=60)
@given(st.lists(made_of(b"a", b"a\n", b"b\n", b"\n", b"c\r\n", most=12), min_size=4, max_size=4))
def test_git_can_apply_a_preview(tmp_path_factory, parts):
    head, old, new, tail = parts
    before, after = head + old + tail, head + b"x" + new + tail
    (file := tmp_path_factory.mktemp("patched") / "a").write_bytes(before)

    diff = diffs.unified(Path("a"), before, after)
    subprocess.run([require_program("git"), "apply", "-p0"], cwd=file.parent, input=diff.encode(), check=True)

    assert file.read_bytes() == after
