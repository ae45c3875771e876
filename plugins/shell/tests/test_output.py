import random
import re

import pytest

from hostbus import Result
from hostbus.strict_json import byte_size, dumps
from hostbus.testing import eventually
from hostbus_shell.job_folder import JobFolder
from hostbus_shell.output import as_text
from kit import plugin

UNCONFINED = {"plugins": {"bus": True, "sandbox": False, "shell": True}}
CUT = re.compile(r'\[(\d+) bytes left out\. Read on with job_output\(job_id="(\w+)", offset=(\d+)\)\.\]\n')


async def page(session, job_id, offset):
    result = await session.call("job_output", {"job_id": job_id, "offset": offset})
    assert byte_size(dumps(result.to_json())) < 50_000
    return result.value


async def read_on(session, job_id, offset):
    found = await page(session, job_id, offset)
    return found["output"] + (await read_on(session, job_id, found["next_offset"]) if found["more"] else "")


async def test_100_mb_in_one_line_keeps_its_end_its_exit_code_and_a_way_to_the_log(session):
    command = r"head -c 100000000 /dev/zero | tr '\0' x; echo LAST; exit 3"

    value = (await session.call("bash", {"command": command})).value

    head, left_out, job_id, offset, tail = CUT.split(value["output"])
    assert (value["exit_code"], tail[-6:]) == (3, "xLAST\n")
    assert int(offset) + int(left_out) + len(tail) == 100_000_005
    assert len(head) == int(offset) + 1
    assert byte_size(dumps(value)) < 50_000
    assert set((await page(session, job_id, int(offset)))["output"]) == {"x"}
    assert re.fullmatch(r"x{10}\[\d+ bytes were not kept\.\]\nx+LAST\n", await read_on(session, job_id, 2**26 - 10))
    assert sum(file.lstat().st_size for file in session.folder.rglob("*")) < 66 << 20


async def test_head_and_pages_give_every_line_and_split_no_secret(open_session):
    async def redact(call, result):
        if call.tool == "bash":
            return Result(result.value | {"output": re.sub(r"key \d{6} end", "redacted", result.value["output"])})
        return None

    session = await open_session(UNCONFINED, plugins=[plugin(post_execute=redact)])

    value = (await session.call("bash", {"command": "seq -f 'key %06g end' 20000"})).value

    head, _, job_id, offset, tail = CUT.split(value["output"])
    assert head + await read_on(session, job_id, int(offset)) == "redacted\n" * 20000
    assert set(tail.splitlines()) == set((await page(session, job_id, 20))["output"].splitlines()) == {"redacted"}


async def test_a_running_job_shows_only_finished_lines(session, tmp_path):
    command = "printf 'one\\ntw'; until [ -e go ]; do sleep 0.01; done; printf o"
    job_id = (await session.call("bash", {"command": command, "background": True})).value["job_id"]
    await eventually(lambda: any(log.stat().st_size for log in session.folder.glob("shell/*/output")))

    early = await page(session, job_id, 0)
    (tmp_path / "go").touch()
    await session.call("job_wait", {"job_id": job_id})

    assert (early["state"], early["output"]) == ("running", "one\n")
    assert (await page(session, job_id, early["next_offset"]))["output"] == "two"


async def test_old_logs_give_way_to_new_ones(open_session):
    session = await open_session({"plugins": UNCONFINED["plugins"] | {"shell": {"log_bytes": 5_000_000}}})

    for key in "abc":
        await session.call("bash", {"command": "yes | head -c 2000000"}, key=key)

    assert [(await page(session, key, 0))["output"][:4] for key in "abc"] == ["[200", "y\ny\n", "y\ny\n"]


@pytest.mark.parametrize("seed", range(15))
def test_any_bytes_fit_and_pages_join_up(tmp_path, seed):
    chance = random.Random(seed)
    pieces = [b"a", b" ", b"\n", b"\r", b"\0", b"\x1b", b'"', b"\xff", "é".encode(), "🙂".encode(), b"word" * 300]
    some = chance.sample(pieces, chance.randint(1, 4))
    data = b"".join(chance.choices(some, k=chance.choice([0, 9000, 60_000])))[:150_000]
    stored = chance.randint(0, len(data))
    (tmp_path / "output").write_bytes(data[:stored])
    (tmp_path / "tail").write_bytes(len(data).to_bytes(8) + data[stored:])
    log, offset, pages = JobFolder(tmp_path).log(), 0, []

    while offset < len(data):
        found = log.page(offset)
        assert found.next_offset > offset
        offset = found.next_offset
        pages.append(found.text)

    excerpt = log.excerpt(str)
    head, *tail = re.split(r"\n?\[\d+ bytes left out\. \d+\]\n", excerpt)
    assert "".join(pages) == as_text(data)
    assert as_text(data).startswith(head)
    assert as_text(data).endswith(tail[0] if tail else head)
    assert all(byte_size(dumps(text)) < 47_000 for text in [excerpt, *pages])
