"""A real host is killed, with its whole process group, while a command runs."""

import asyncio
import json
import os
import signal
import subprocess
import sys

import pytest

import hostbus
from hostbus import delete_session
from hostbus.testing import eventually
from hostbus_shell.job_folder import JobFolder
from hostbus_shell.supervisors import Supervisors

GATED = "echo before; echo >> marks; until [ -e go ]; do sleep 0.01; done; echo after; exit 7"
FINISHED = {"exit_code": 7, "output": "before\nafter\n"}


@pytest.fixture
def preset_file(preset, hostbus_home):
    (file := hostbus_home / "shell.yaml").write_text(json.dumps(preset))
    return file


@pytest.fixture
def crash(preset_file, tmp_path):
    async def run_and_kill(*arguments):
        command = [sys.executable, "-m", "hostbus", *arguments, "--preset", preset_file, "--session", "s"]
        with subprocess.Popen(command, cwd=tmp_path, start_new_session=True, stdout=subprocess.DEVNULL) as host:
            try:
                await eventually((tmp_path / "marks").exists)
            finally:
                os.killpg(host.pid, signal.SIGKILL)

    yield run_and_kill
    (tmp_path / "go").touch()


@pytest.fixture
def leave(preset_file, tmp_path):
    """Start a command as the job `k`, and shut its host down."""

    async def start_and_close(**arguments):
        async with hostbus.open_host(preset_file, workspace=tmp_path) as host:
            session = await host.session("s")
            await session.call("bash", {"command": GATED, "background": True, **arguments}, key="k")
            if "timeout" not in arguments:
                await eventually((tmp_path / "marks").exists)
            return JobFolder(*session.folder.glob("shell/*"))

    yield start_and_close
    (tmp_path / "go").touch()


async def test_the_original_call_gets_a_result_that_came_with_no_host(crash, open_session, preset_file, tmp_path):
    script = tmp_path / "script.yaml"
    script.write_text(json.dumps([{"calls": [{"tool": "bash", "arguments": {"command": GATED}}]}, {"text": "Done."}]))
    await crash("run", "Test", "--model", f"script:{script}")
    session = await open_session(preset_file, session="s")
    (tmp_path / "go").touch()
    await JobFolder(*session.folder.glob("shell/*")).wait()

    assert (await session.resume()).text == "Done."

    [(result,)] = session.host.store.read("SELECT result FROM calls WHERE from_model")
    assert json.loads(result)["value"] == FINISHED
    assert (tmp_path / "marks").read_text() == "\n"


async def test_racing_hosts_reattach_to_a_running_command(crash, open_session, preset_file, tmp_path):
    await crash("call", "bash", f"command={GATED}", "--key", "k")
    sessions = [await open_session(preset_file, session="s") for _ in range(2)]
    calls = asyncio.gather(*(session.call("bash", {"command": GATED}, key="k") for session in sessions))
    await eventually(lambda: sessions[0].host.store.read("SELECT 1 FROM bus_requests WHERE recoveries"))

    (tmp_path / "go").touch()

    assert [result.error or result.value for result in await calls] == [FINISHED] * 2
    assert (tmp_path / "marks").read_text() == "\n"


async def test_a_shutdown_lets_go_and_resume_keeps_it_in_the_background(leave, open_session, preset_file, tmp_path):
    await leave()
    session = await open_session(preset_file, session="s")

    await session.recover()
    (tmp_path / "go").touch()

    assert (await session.call("job_wait", {"job_id": "k"})).value["result"] == FINISHED


async def test_the_deadline_holds_with_no_host(leave, open_session, preset_file, processes):
    await (await leave(timeout=0.3)).wait()

    assert not processes()
    session = await open_session(preset_file, session="s")
    assert (await session.call("job_wait", {"job_id": "k"})).value["result"]["timed_out"]


async def test_an_orphan_can_be_cancelled(leave, open_session, preset_file, processes):
    await leave()
    session = await open_session(preset_file, session="s")

    await session.call("job_kill", {"job_id": "k"})

    assert (await session.call("job_wait", {"job_id": "k"})).value["state"] == "cancelled"
    assert not processes()
    assert (await session.call("job_output", {"job_id": "k"})).value["output"] == "before\n"


async def test_deleting_the_session_ends_its_command(leave, hostbus_home, processes):
    await leave()
    assert processes()

    async with hostbus.open_store(hostbus_home) as store:
        await delete_session(store, "s")

    await eventually(lambda: not processes())


@pytest.mark.parametrize(("then", "state", "runs"), [("job_wait", "succeeded", 1), ("job_kill", "cancelled", 0)])
async def test_a_command_that_was_never_handed_over(leave, open_session, preset_file, tmp_path, then, state, runs):
    with pytest.MonkeyPatch.context() as patch:  # As if the host had died just before it.
        patch.setattr(Supervisors, "hand_over", lambda *_: open(os.devnull))  # noqa: PTH123, SIM115
        patch.setattr(JobFolder, "wait", lambda _: asyncio.Event().wait())
        await leave(timeout=60)
    (tmp_path / "go").touch()
    session = await open_session(preset_file, session="s")

    await session.call(then, {"job_id": "k"})

    assert (await session.call("job_wait", {"job_id": "k"})).value["state"] == state
    assert [marks.read_text() for marks in tmp_path.glob("marks")] == ["\n"] * runs


async def test_a_lost_folder_never_means_a_second_run(leave, open_session, preset_file, tmp_path):
    job = await leave()
    (tmp_path / "go").touch()
    await job.wait()
    job.path.rename(job.path.with_name("lost"))

    session = await open_session(preset_file, session="s")

    assert (await session.call("job_wait", {"job_id": "k"})).value["state"] == "unknown"
    assert (tmp_path / "marks").read_text() == "\n"
