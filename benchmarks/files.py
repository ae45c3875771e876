"""Times the file tools, each beside a program that does the same work. Usage: python benchmarks/files.py [SCALE]"""

import asyncio
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import hostbus

ROUNDS = 7
SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1
LINES = int(1_000_000 * SCALE)  # Of 100 bytes each.
FILES = int(50_000 * SCALE)

type Step = Callable[[], Awaitable[None]]


async def compare(name: str, ours: Step, peer_name: str, peer: Step) -> None:
    samples: dict[Step, list[float]] = {ours: [], peer: []}
    for _ in range(ROUNDS):
        for step, times in samples.items():
            begun = time.perf_counter()
            await step()
            times.append(time.perf_counter() - begun)
    mine, theirs = (statistics.median(times) * 1000 for times in samples.values())
    print(f"{name:44}{mine:7.0f} ms   {peer_name:22}{theirs:7.0f} ms   {mine / theirs:5.2f}x", flush=True)


def program(folder: Path, command: str, expected: str) -> Step:
    async def run() -> None:
        done = subprocess.run(
            command, shell=True, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, check=True
        )
        assert expected.encode() in done.stdout

    return run


def tool(session: hostbus.Session, name: str, expected: str, **arguments: object) -> Step:
    async def run() -> None:
        result = await session.call(name, arguments)
        assert result.ok, result.error
        assert expected in result.value

    return run


async def time_large_file(session: hostbus.Session) -> None:
    folder, last = session.workspace, f"{LINES:09}"
    with (folder / "large").open("w") as file:
        file.writelines(f"{number:09} {'x' * 89}\n" for number in range(1, LINES + 1))
    size = f"{LINES // 10_000} MB"
    first_page = tool(session, "read", "100\t000000100", file_path="large", limit=100)
    await compare(f"read, first 100 lines of {size}", first_page, "wc -l", program(folder, "wc -l large", str(LINES)))
    last_page = tool(session, "read", f"{LINES}\t{last}", file_path="large", offset=LINES - 99)
    tail = program(folder, f"tail -n +{LINES - 99} large", last)
    await compare(f"read, last 100 lines of {size}", last_page, "tail -n +N", tail)

    shutil.copy(folder / "large", folder / "copy")
    middle = f"{LINES // 2:09} "
    edit = tool(session, "edit", "Edited", file_path="large", old_string=middle, new_string=f"{middle}!")
    sed = program(folder, f"sed -i 's/^{middle}/&!/' copy && sync copy", "")
    await compare(f"edit, one line of {size}", edit, "sed -i, then sync", sed)
    await program(folder, "cmp large copy && rm large copy", "")()


async def time_searches(session: hostbus.Session) -> None:
    folder = session.workspace
    for number in range(FILES):
        file = folder / f"{number // 100:04}" / f"{number:06}.py"
        file.parent.mkdir(exist_ok=True)
        file.write_text(
            f"value = {number}\n" + "def common(): pass\n" * 100 + "needle\n" * (number % (FILES // 10) == 0)
        )
    size, hit = f"{FILES:,} files", "000000.py:102:needle"
    rare, narrowed = program(folder, "rg -n needle .", hit), program(folder, "rg -n -g '*.py' needle .", hit)
    await compare(f"grep, 10 matches in {size}", tool(session, "grep", hit, pattern="needle"), "rg -n", rare)
    await compare(
        "grep, the same with a glob", tool(session, "grep", hit, pattern="needle", glob="*.py"), "rg -n -g", narrowed
    )
    everywhere = tool(session, "grep", "000199.py:1:value", pattern="value")
    await compare("grep, a match in each; first page", everywhere, "rg -n", program(folder, "rg -n value .", "value"))
    listing = program(folder, "rg --files -g '*.py'", "000499.py")
    await compare(
        "glob, all of them; first page", tool(session, "glob", "000499.py", pattern="*.py"), "rg --files -g", listing
    )


async def main() -> None:
    with tempfile.TemporaryDirectory() as workspace, tempfile.TemporaryDirectory() as home:
        preset = Path(home, "files.yaml")
        preset.write_text(
            json.dumps({"plugins": {"files": True, "policy": {"default": "allow", "deny": ["read(*.env)"]}}})
        )
        async with hostbus.open_host(preset, home=home, workspace=workspace) as host:
            session = await host.session()
            await time_large_file(session)
            await time_searches(session)


if __name__ == "__main__":
    asyncio.run(main())
