"""Kill a process after each commit of a turn in which a team's members delegate, and resume it. Prints each outcome.

A script of its own, so that it can fork: starting Python for each kill would take minutes.
"""

import asyncio
import itertools
import json
import os
import signal
import sys
import threading
from collections import Counter
from pathlib import Path

import hostbus
from hostbus import threads
from hostbus.store import Store
from hostbus_bus import Context, handler
from hostbus_script import ScriptedModel, use

MEMBERS = [{"name": name, "role": "Work."} for name in ("ann", "bob")]


class Model:
    async def reply(self, request, on_text):
        if (prompt := request.messages[0].text) == "lead":
            create = use("team_create", {"name": "t", "brief": "Ship it.", "members": MEMBERS})
            steps = [[create], [use("team_run", {"name": "t", "rounds": 2})], "over"]
        elif prompt == "leaf":
            steps = [[use("mark")], "marked"]
        else:
            steps = [[use("agent", {"message": "leaf"})], "first", "second"]
        return await ScriptedModel(steps).reply(request, on_text)


@handler
async def mark(ctx: Context) -> None:
    with (ctx.workspace / "marks").open("a") as file:
        print(ctx.origin.session.id, file=file)


@hostbus.hookimpl
def hostbus_register_handlers():
    return [mark]


async def finish(folder):
    (folder / "p.yaml").write_text("plugins: {bus: true, subagents: true, teams: true}")
    async with hostbus.open_host(
        folder / "p.yaml", home=folder / "home", workspace=folder, plugins=[sys.modules[__name__]]
    ) as host:
        session = await host.session("main")
        answer = await session.resume(None if session.log.messages() else "lead", model=Model())
        marks = (folder / "marks").read_text().split() if (folder / "marks").exists() else []
        return {
            "answer": answer.text,
            "posts": [text for (text,) in host.store.read("SELECT text FROM team_posts ORDER BY position")],
            "messages": Counter(kind for (kind,) in host.store.read("SELECT kind FROM messages")),
            "repeated marks": len(marks) - len(set(marks)),
            "open calls": len(host.store.read("SELECT 1 FROM calls WHERE finished IS NULL")),
        }


def in_a_process(folder, kill_after=None):
    """Whether it was killed."""
    if pid := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return bool(status)
    commit, count = Store._commit, itertools.count(1)

    def counted(store, batch):
        commit(store, batch)
        if next(count) == kill_after:
            os.kill(os.getpid(), signal.SIGKILL)

    Store._commit = counted
    print(json.dumps(asyncio.run(finish(folder))), flush=True)
    os._exit(0)


if __name__ == "__main__":
    threads._IDLE_SECONDS = 0.05
    asyncio.run(finish(Path.cwd()))  # So that the imports are made once, and not in each process.
    for thread in set(threading.enumerate()) - {threading.main_thread()}:  # A fork would take none of them along.
        thread.join()
    for number in itertools.count(1):
        (place := Path(str(number)).resolve()).mkdir()
        if not in_a_process(place, number):
            break
        in_a_process(place)
