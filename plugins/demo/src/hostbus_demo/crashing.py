"""The second part: a real host is killed in the middle of a command, and resumed."""

import asyncio
import os
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from contextlib import suppress
from pathlib import Path

from hostbus import HostbusError
from hostbus.strict_json import dumps, loads
from hostbus_terminal import say

from .waiting import Findings

_COMMANDS = ["echo migrate >> ran.txt", "echo tests >> ran.txt; sleep 2; echo 41 passed, 1 failed; exit 7"]
# The commands are the demo's own, so it needs no sandbox, and runs where bubblewrap does not.
_PRESET = {"plugins": {"bus": True, "sandbox": {"mode": "full-access"}, "shell": True}}


async def survive_a_kill(home: Path, workspace: Path) -> Findings:
    say("\n2. A host runs two commands. It is killed with SIGKILL during the second, and resumed.")
    preset, script, ran = home / "demo.yaml", home / "script.json", workspace / "ran.txt"
    preset.write_text(dumps(_PRESET))
    calls = [{"calls": [{"tool": "bash", "arguments": {"command": command}}]} for command in _COMMANDS]
    script.write_text(dumps([*calls, {"text": "One test fails."}]))
    ran.touch()

    async def hostbus(*arguments: str) -> Process:
        environment = os.environ | {"HOSTBUS_HOME": str(home)}
        command = (sys.executable, "-P", "-m", "hostbus", *arguments)
        return await asyncio.create_subprocess_exec(
            *command, cwd=workspace, env=environment, stdin=DEVNULL, stdout=PIPE, stderr=PIPE
        )

    async def output_of(process: Process) -> str:
        output, errors = await process.communicate()
        if process.returncode:
            raise HostbusError("DEMO_FAILED", (output + errors).decode(errors="replace"))
        return output.decode()

    host = await hostbus(
        "run", "Migrate and test.", "--session=crash", f"--preset={preset}", f"--model=script:{script}"
    )
    try:
        while "tests" not in ran.read_text():
            if host.returncode is not None:
                raise HostbusError("DEMO_FAILED", f"The host ended before its command ran: {await output_of(host)}")
            await asyncio.sleep(0.02)
    finally:
        with suppress(ProcessLookupError):
            host.kill()
        await host.communicate()
    say(f"  killed process {host.pid} while it ran: {_COMMANDS[1]}")
    say("  hostbus resume crash")
    await output_of(await hostbus("resume", "crash"))

    shown = loads(await output_of(await hostbus("sessions", "show", "crash", "--json")))
    result = [entry for entry in shown["log"] if entry["kind"] == "call"][-1]["result"]
    value, runs = result.get("value", {"output": dumps(result)}), ran.read_text().split()
    return [
        ("runs of the command that had finished", runs.count("migrate"), 1),
        ("runs of the command that was cut off", runs.count("tests"), 1),
        ("exit code given to the original call", value.get("exit_code"), 7),
        ("its output", value["output"].strip(), "41 passed, 1 failed"),
        ("model requests, over both processes", shown["usage"]["requests"], 3),
    ]
