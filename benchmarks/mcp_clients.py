"""Count the model requests that one slow command costs in real agents: with their own shells, and with `hostbus mcp`.

Run `tests/clients/setup`, then `python benchmarks/mcp_clients.py --seconds 65`. Every timeout is the agent's default.
The model is scripted: it waits in the way that each result tells it to, and never starts the command again.
"""

import argparse
import re
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from clients.agents import AGENTS, isolated
from clients.installed import client_program
from clients.lines import COMMAND
from loopback import Use

RESULT = "answer-42"
WAYS = ("own shell, defaults", "own shell, longest waits", "hostbus mcp")
STAGGER_SECONDS = 5


def first_call(name: str, way: str, command: str) -> Use:
    longest = way == WAYS[1]
    if way == WAYS[2]:
        return Use("hostbus.bash", {"command": command})
    if name == "codex":
        return Use("exec_command", {"cmd": command} | ({"yield_time_ms": 30_000} if longest else {}))
    return Use(
        "bash" if name == "opencode" else "Bash", {"command": command} | ({"timeout": 600_000} if longest else {})
    )


def count(name: str, way: str, seconds: int) -> str:
    def decide(outputs: list[str]) -> Use | str:
        if not outputs:
            return first_call(name, way, f"echo once >> marks; sleep {seconds}; echo answer-$((6 * 7))")
        if job := re.search(r"job_wait\(job_id\W+([\w.]+)", outputs[-1]):
            return Use("hostbus.job_wait", {"job_id": job[1]})
        if shell := re.search(r"running with session ID (\d+)", outputs[-1]):
            longest = {"yield_time_ms": 300_000} if way == WAYS[1] else {}
            return Use("write_stdin", {"session_id": int(shell[1])} | longest)
        return "done"

    with tempfile.TemporaryDirectory() as folder:
        agent = AGENTS[name](client_program(name), Path(folder), COMMAND if way == WAYS[2] else None)
        model = agent.run(decide, timeout=seconds + 180)
        assert (agent.workspace / "marks").read_text() == "once\n"
    last = model.outputs[-1]
    return str(len(model.requests)) + ("" if RESULT in last else f", without the result: {last[:300]!r}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=65, help="how long the command takes")
    parser.add_argument("--agents", nargs="+", choices=AGENTS, default=list(AGENTS))
    options = parser.parse_args()
    with ThreadPoolExecutor(len(options.agents) * len(WAYS)) as pool:
        counts = {}
        for name in options.agents:
            for way in WAYS:
                counts[name, way] = pool.submit(isolated, count, name, way, options.seconds)
                time.sleep(STAGGER_SECONDS)
        for (name, way), requests in counts.items():
            print(f"{name:10}{way:26}{requests.exception() or requests.result()}", flush=True)


if __name__ == "__main__":
    main()
