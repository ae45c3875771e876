"""Real `hostbus mcp` processes, with pipes that close and kills that land."""

import asyncio
import json
import subprocess

import pytest

from clients.lines import COMMAND, started
from hostbus.testing import eventually, require_program

PROD = {"target": "prod"}


@pytest.fixture
def preset(hostbus_home):
    (hostbus_home / "served.yaml").write_text("plugins: {bus: true, served: true}")
    return "--preset", hostbus_home / "served.yaml"


@pytest.fixture
def marks(tmp_path):
    return lambda: (tmp_path / "marks").read_text().split() if (tmp_path / "marks").exists() else []


async def test_a_job_that_outlasts_the_clients_timeout_is_named_in_time_and_runs_once(tmp_path, preset, marks):
    async with started(tmp_path, *preset, "--wait", 1) as client:
        fields = await asyncio.wait_for(client.fields("deploy", target="prod", seconds=5), 2)
        job_id = fields["job_id"]
        while fields["state"] == "running":
            assert f'job_wait(job_id="{job_id}")' in fields["note"]
            fields = await asyncio.wait_for(client.fields("job_wait", job_id=job_id), 2)

    assert (fields["state"], fields["result"]) == ("succeeded", {"deployed": "prod"})
    assert marks() == ["prod"]


async def test_the_same_call_joins_from_any_connection_until_its_result_is_delivered(tmp_path, preset, marks):
    async with started(tmp_path, *preset, "--wait", 0.1) as first, started(tmp_path, *preset, "--wait", 0.1) as second:
        job_id = (await first.fields("deploy", **PROD))["job_id"]
        for client in (first, second):
            again = await client.fields("deploy", **PROD)
            assert (again["job_id"], again["joined"]) == (job_id, True)
        (tmp_path / "go").touch()
        while (await second.fields("job_wait", job_id=job_id))["state"] != "succeeded":
            pass
        assert marks() == ["prod"]

        assert "joined" not in await first.fields("deploy", **PROD)
        await eventually(lambda: marks() == ["prod", "prod"])


async def test_work_that_cannot_be_recovered_outlives_a_closed_pipe(tmp_path, preset, marks):
    async with started(tmp_path, *preset) as first:
        first.call("deploy", PROD)
        await eventually(marks)
        first.writer.close()
        await first.reading
        async with started(tmp_path, *preset) as second:
            [job] = (await second.fields("job_list"))["jobs"]
            assert (job["state"], json.loads(job["arguments"])) == ("running", PROD)
            (tmp_path / "go").touch()
            assert await first.process.wait() == 0

            fields = await second.fields("deploy", **PROD)

    assert (fields["deployed"], fields["joined"], fields["replayed"]) == ("prod", True, True)
    assert marks() == ["prod"]


async def test_a_command_outlives_a_closed_pipe_a_sigterm_and_a_sigkill(tmp_path, hostbus_home, marks):
    require_program("bwrap")
    command = {"command": "echo once >> marks; until [ -e go ]; do sleep 0.02; done; echo finished"}
    try:
        for leave, code in [("close", 0), ("terminate", 143), ("kill", -9)]:
            async with started(tmp_path, "--wait", 0.2) as client:
                assert (await client.fields("bash", **command))["state"] == "running"
                await eventually(marks)
                getattr(client.writer if leave == "close" else client.process, leave)()
                assert await client.process.wait() == code
    finally:
        (tmp_path / "go").touch()

    async with started(tmp_path) as client:
        listed = await client.request("tools/list")
        [job] = (await client.fields("job_list"))["jobs"]
        fields = await client.fields("job_wait", job_id=job["job_id"])

    assert {tool["name"] for tool in listed["tools"]} == {"bash", "job_wait", "job_output", "job_kill", "job_list"}
    assert (fields["result"]["output"], marks()) == ("finished\n", ["once"])


async def test_nothing_that_a_tool_prints_or_reads_touches_the_protocol(tmp_path, preset, capfd):
    async with started(tmp_path, *preset) as client:
        assert await client.fields("noisy") == {"result": "read ''"}
        client.writer.close()
        await client.process.wait()

    assert capfd.readouterr().err.count("noise") == 4


async def test_no_part_of_a_message_of_over_64_mib_is_run(tmp_path, preset, marks, capfd):
    (tmp_path / "go").touch()
    async with started(tmp_path, *preset) as client:
        client.writer.write(b" " * (65 << 20))
        client.call("deploy", {"target": "dropped"})
        await client.fields("deploy", **PROD)

    assert marks() == ["prod"]
    assert capfd.readouterr().err.count("A message was dropped") == 1


def test_files_can_stand_in_for_the_pipes(tmp_path, hostbus_home):
    too_long = b" " * (65 << 20) + b'{"jsonrpc": "2.0", "id": 2, "method": 5}\n'
    (tmp_path / "in").write_bytes(too_long + b'\xef\xbb\xbf{"jsonrpc": "2.0", "id": 1, "method": 5}\r\n')
    with (tmp_path / "in").open() as requests, (tmp_path / "out").open("w") as replies:
        subprocess.run(COMMAND, cwd=tmp_path, stdin=requests, stdout=replies, check=True)

    assert json.loads((tmp_path / "out").read_text())["id"] == 1


@pytest.mark.parametrize(("words", "cause"), [(["--wait", "nan"], "--wait takes"), (["--bind", "::1"], "--http PORT")])
def test_a_bad_option_is_named(run_hostbus, words, cause):
    done = run_hostbus("mcp", *words)

    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr


async def test_a_user_stops_a_job_from_another_terminal(tmp_path, preset, marks, run_hostbus):
    async with started(tmp_path, *preset) as client:
        reply = client.call("deploy", PROD)
        await eventually(marks)
        [job] = (await client.fields("job_list"))["jobs"]
        assert run_hostbus("jobs", "cancel", job["job_id"]).returncode == 0

        assert (await reply)["structuredContent"]["error"]["code"] == "CANCELLED"
