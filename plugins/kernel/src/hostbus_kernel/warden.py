"""A script that waits outside the sandbox, to put its guarded paths back if the host is killed while a kernel lives.

Its stdin ends with the host, and has a byte first if the host will see to the paths itself.
"""

import json
import os
import runpy
import select
import sys

_TEARDOWN_SECONDS = 5


def main(guards_file: str, guards: str, output: str) -> None:
    if os.fork() or os.read(0, 1):  # The child leaves the host's process tree, which some clients kill whole.
        return
    hang_up = select.poll()
    hang_up.register(int(output), select.POLLHUP)  # The pipe closes with the last process in the sandbox.
    hang_up.poll(_TEARDOWN_SECONDS * 1000)
    runpy.run_path(guards_file)["restore"](json.loads(guards))


if __name__ == "__main__":
    main(*sys.argv[1:])
