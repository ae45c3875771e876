"""The host's side of the supervisors: starting them, handing them a command, and keeping a few for the next."""

import marshal
import socket
import subprocess
import threading
from itertools import batched
from pathlib import Path

import attrs

from hostbus_sandbox import Launch, script_outside

from . import supervisor

_MAX_IDLE = 4


class Supervisors:
    """A supervisor is known only by its socket. Closing that lets it go: it finishes its command, and ends."""

    def __init__(self) -> None:
        self._idle: list[socket.socket] = []

    def hand_over(self, folder: Path, fifo: int, launch: Launch, timeout: float | None) -> socket.socket:
        order = marshal.dumps(attrs.asdict(launch) | {"folder": str(folder), "timeout": timeout})
        while True:
            is_new = not self._idle
            channel = _start() if is_new else self._idle.pop()
            try:
                for fds in batched([fifo, *launch.fds], supervisor.FDS_PER_MESSAGE, strict=False):
                    socket.send_fds(channel, [supervisor.MORE_FDS], fds)
                channel.sendall(supervisor.ORDER + len(order).to_bytes(4) + order)
            except OSError:  # An idle one may have been killed.
                channel.close()
                if is_new:
                    raise
            else:
                return channel

    def take_back(self, channel: socket.socket) -> None:
        self._idle.append(channel)
        if len(self._idle) > _MAX_IDLE:
            self._idle.pop(0).close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()


def _start() -> socket.socket:
    ours, theirs = socket.socketpair()
    command, environment = script_outside(supervisor.__file__)
    with theirs:
        process = subprocess.Popen(
            command,
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=environment,
            start_new_session=True,
        )
    threading.Thread(target=process.wait, daemon=True).start()  # It forks, and this half ends at once.
    return ours
