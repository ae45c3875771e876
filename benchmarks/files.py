"""The file tools, each beside a program that does the same work."""

import shutil
import subprocess
from collections.abc import Awaitable, Callable
from pathlib import Path

from hosts import session_with
from measuring import Figures, side_by_side, timing

import hostbus

ROUNDS = 3
LINES = 1_000_000  # Of 100 bytes each.
FILES = 50_000

type Step = Callable[[], Awaitable[None]]


async def compare(name: str, ours: Step, peer: Step) -> Figures:
    return await side_by_side(ROUNDS, {name: timing(ours), f"{name} peer": timing(peer)})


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


async def time_large_file(session: hostbus.Session) -> Figures:
    folder, last, middle = session.workspace, f"{LINES:09}", f"{LINES // 2:09} "
    with (folder / "large").open("w") as file:
        file.writelines(f"{number:09} {'x' * 89}\n" for number in range(1, LINES + 1))
    last_page = tool(session, "read", f"{LINES}\t{last}", file_path="large", offset=LINES - 99)
    figures = await compare("read", last_page, program(folder, f"tail -n +{LINES - 99} large", last))
    shutil.copy(folder / "large", folder / "copy")
    edit = tool(session, "edit", "Edited", file_path="large", old_string=middle, new_string=f"{middle}!")
    figures |= await compare("edit", edit, program(folder, f"sed -i 's/^{middle}/&!/' copy && sync copy", ""))
    await program(folder, "cmp large copy && rm large copy", "")()
    return figures


async def time_searches(session: hostbus.Session) -> Figures:
    folder, hit = session.workspace, "000000.py:102:needle"
    for number in range(FILES):
        file = folder / f"{number // 100:04}" / f"{number:06}.py"
        file.parent.mkdir(exist_ok=True)
        file.write_text(f"value = {number}\n" + "def common(): pass\n" * 100 + "needle\n" * (number % 5000 == 0))
    figures = await compare(
        "grep", tool(session, "grep", hit, pattern="needle"), program(folder, "rg -n needle .", hit)
    )
    listing = program(folder, "rg --files -g '*.py'", "000499.py")
    return figures | await compare("glob", tool(session, "glob", "000499.py", pattern="*.py"), listing)


async def tools() -> Figures:
    async with session_with(
        plugins={"bus": True, "files": True, "policy": {"default": "allow", "deny": ["read(*.env)"]}}
    ) as session:
        return await time_large_file(session) | await time_searches(session)
