"""`hostbus demo`. Every figure that it prints is counted as it runs."""

import tempfile
from pathlib import Path

from hostbus_terminal import command, say

from .crashing import survive_a_kill
from .waiting import wait_without_polling

__all__ = ["demo"]


@command()
async def demo() -> int:
    """See it work, with no key, network or configuration."""
    say("The model in this demo is scripted. The host, the store, the processes and the kill are real.")
    with tempfile.TemporaryDirectory(prefix="hostbus-demo-") as folder:
        home, workspace = Path(folder, "home"), Path(folder, "workspace")
        workspace.mkdir()
        passed = True
        for part in (wait_without_polling, survive_a_kill):
            for label, found, expected in await part(home, workspace):
                say(f"  {label}: {found}" + ("" if found == expected else f"   WRONG, expected {expected}"))
                passed &= found == expected
    say("\nThe demo passed." if passed else "\nThe demo FAILED.")
    return 0 if passed else 1
