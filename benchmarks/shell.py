"""`bash` beside its floors: `true` beside bare bubblewrap, and 1 GB of output beside `cat` to a file."""

import os
import re
import subprocess
import time
from collections.abc import Callable

from hosts import session_with
from measuring import Figures, Timer, side_by_side

import hostbus
from hostbus_sandbox import sandbox_of

GIGABYTE = 10**9


class Lenient:
    @hostbus.hookimpl
    async def hostbus_pre_execute(self, call: hostbus.Call) -> None:
        return None

    @hostbus.hookimpl
    async def hostbus_approve(self) -> bool:
        return True


def timing_bash(session: hostbus.Session, command: str, check: Callable[[str], bool]) -> Timer:
    async def timer() -> float:
        started = time.perf_counter()
        result = await session.call("bash", {"command": command})
        elapsed = time.perf_counter() - started
        assert result.ok, result
        assert result.value["exit_code"] == 0
        assert check(result.value["output"])
        return elapsed

    return timer


async def time_true(session: hostbus.Session) -> Figures:
    async def bubblewrap() -> float:
        with await sandbox_of(session.host).launch(session, ["bash", "-c", "true"]) as launch:
            started = time.perf_counter()
            subprocess.run(launch.argv, env=launch.env, pass_fds=launch.fds, check=True)
            return time.perf_counter() - started

    ours = timing_bash(session, "true", lambda output: not output)
    return await side_by_side(100, {"true": ours, "bubblewrap": bubblewrap}, warm_up=1)


async def peak_memory(session: hostbus.Session) -> float:
    """In MiB: the peaks of this process and of its one supervisor, which is an unconfined command's parent."""
    command = f"grep VmHWM /proc/{os.getpid()}/status /proc/$PPID/status"
    result = await session.call("bash", {"command": command, "access": "full"})
    host, supervisor = map(int, re.findall(r"(\d+) kB", result.value["output"]))
    return (host + supervisor) / 1024


async def time_gigabyte(session: hostbus.Session) -> Figures:
    source, copy = session.workspace / "source", session.workspace / "copy"
    with source.open("wb") as file:
        for _ in range(GIGABYTE // 10**6):
            file.write((b"x" * 99 + b"\n") * 10**4)
        os.fsync(file)

    async def cat() -> float:
        with copy.open("wb") as file:
            started = time.perf_counter()
            subprocess.run(["cat", source], stdout=file, check=True)
            elapsed = time.perf_counter() - started
        assert copy.stat().st_size == GIGABYTE
        copy.unlink()
        return elapsed

    def accounts_for_all(output: str) -> bool:
        head, left_out, tail = re.split(r"\[(\d+) bytes left out.*\n", output)
        return len(head) + int(left_out) + len(tail) == GIGABYTE

    before = await peak_memory(session)
    ours = timing_bash(session, "cat source", accounts_for_all)
    figures = await side_by_side(2, {"gigabyte": ours, "cat": cat}, warm_up=1)
    return figures | {"kib": (await peak_memory(session) - before) * 1024}


async def commands() -> Figures:
    """It needs bubblewrap, git and 2 GB of free disk."""
    subprocess.run(["git", "init", "--quiet"], check=True)
    async with session_with(rule=Lenient, plugins={"bus": True, "sandbox": True, "shell": True}) as session:
        return await time_true(session) | await time_gigabyte(session)
