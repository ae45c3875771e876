"""The process that runs commands, one at a time, and keeps their output, exit code and deadline with no host alive.

It runs as a script under `python -I -S`, so it imports nothing of ours, and little else. Its stdin is a socket to the
host, and it ends when that closes while it is idle. `job_folder.py` describes the files that it writes.
"""

# ruff: noqa: PTH123, PTH208

import marshal
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from fcntl import F_DUPFD_CLOEXEC, fcntl

type Order = dict[str, Any]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

HEAD_BYTES = 64 << 20
TAIL_BYTES = 1 << 20
FDS_PER_MESSAGE = 200
MORE_FDS, ORDER = b"+", b"!"
_RECORD_BYTES = 512
_TICK_SECONDS = 0.5
_TERM_SECONDS = 1.0
_KILL_SECONDS = 2.0
_F_SETPIPE_SZ = 1031
_PR_SET_CHILD_SUBREAPER = 36
_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_RESET_SIGNALS = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}


class Recorder:
    """Keeps the start of the output on disk and its end in memory, so that a runaway printer fills neither."""

    def __init__(self, folder: int, file: int) -> None:
        self.size = 0
        self._folder = folder
        self._file = file
        self._room = HEAD_BYTES
        self._tail = bytearray()
        self._saved_size = 0

    def add(self, data: memoryview) -> None:
        self.size += len(data)
        try:
            while data and self._room:
                written = os.write(self._file, data[: self._room])
                data, self._room = data[written:], self._room - written
        except OSError:  # The disk is full.
            self._room = 0
        self._tail += data
        del self._tail[:-TAIL_BYTES]

    def save_tail(self) -> None:
        if self._tail and self._saved_size != self.size:
            with suppress(OSError):
                fd = os.open("tail.new", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600, dir_fd=self._folder)
                with open(fd, "wb") as file:
                    file.write(self.size.to_bytes(8) + self._tail)
                os.rename("tail.new", "tail", src_dir_fd=self._folder, dst_dir_fd=self._folder)
                self._saved_size = self.size


class Command:
    """One running command. As this process is a subreaper with one job, its descendants are the command's."""

    def __init__(self, pid: int, pipe: int, recorder: Recorder, wake: int, buffer: memoryview) -> None:
        self.exit_code: int | None = None
        self._pid = pid
        self._sources = [pipe, wake]
        self._pipe = pipe
        self._recorder = recorder
        self._buffer = buffer
        self.signalled = False

    def watch(self, fifo: int, timeout: float | None) -> str:
        """Record output until the command ends or must end, and return why."""
        next_tick = time.monotonic() + _TICK_SECONDS
        deadline = time.monotonic() + (timeout or float("inf"))
        while True:
            is_cancelled = self._pump(min(deadline, next_tick) - time.monotonic(), fifo)
            if self.exit_code is not None:
                return "exit"
            if is_cancelled or self.signalled:
                return "cancel" if is_cancelled else "signal"
            if (now := time.monotonic()) >= deadline:
                return "timeout"
            if now >= next_tick:
                if os.fstat(fifo).st_nlink == 0:  # Its session was deleted.
                    return "cancel"
                self._recorder.save_tail()
                next_tick = now + _TICK_SECONDS

    def end_all(self, wrapped: bool) -> bool:
        """End what is left of the command, gently at first, and return whether all of it is gone."""
        if self._reap() and not (wrapped and self.exit_code is not None):
            spared = {self._pid} if wrapped else set()
            _send(spared, signal.SIGSTOP)  # Or it would end the sandbox before the programs in it have tidied up.
            _send(self._alive() - spared, signal.SIGTERM, signal.SIGCONT)
            self._until(lambda: not self._alive() - spared, _TERM_SECONDS)

        def is_gone() -> bool:
            if self._reap():
                _send(self._alive(), signal.SIGKILL)
            return not self._reap()

        _send({-self._pid}, signal.SIGKILL)
        # A sandbox goes by itself within moments, which saves the search for survivors.
        gone = self._until(lambda: not self._reap(), 0.02) or self._until(is_gone, _KILL_SECONDS)
        while gone and self._pipe in self._sources and select.select([self._pipe], [], [], 0)[0]:
            self._read()
        return gone

    def _until(self, condition: Callable[[], bool], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not (is_met := condition()) and time.monotonic() < deadline:
            self._pump(0.01)
        return is_met

    def _pump(self, seconds: float, *others: int) -> bool:
        """Wait for output or a signal, and return whether one of *others* can be read."""
        ready = set(select.select([*self._sources, *others], [], [], max(seconds, 0))[0])
        for source in ready.intersection(self._sources):
            if source == self._pipe:
                self._read()
            else:
                self.signalled |= any(number in _ENDING_SIGNALS for number in os.read(source, 4096))
                self._reap()
        return not ready.isdisjoint(others)

    def _read(self) -> None:
        if count := os.readinto(self._pipe, self._buffer):
            self._recorder.add(self._buffer[:count])
        else:
            self._sources.remove(self._pipe)

    def _reap(self) -> bool:
        """Collect the children that have ended, and return whether any are left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._pid:
                    code = os.waitstatus_to_exitcode(ended[1])
                    self.exit_code = code if code >= 0 else 128 - code
        except ChildProcessError:
            return False
        return True

    def _alive(self) -> set[int]:
        if sys.platform != "linux":  # The process group has to do.
            return {-self._pid} if self._reap() else set()
        children: dict[int, list[int]] = {}
        zombies = set()
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with suppress(OSError, ValueError), open(f"/proc/{pid}/stat", "rb") as file:
                state, parent, _ = file.read().rpartition(b")")[2].split(maxsplit=2)
                children.setdefault(int(parent), []).append(pid)
                zombies |= {pid} if state == b"Z" else set()
        found = children.pop(os.getpid(), [])
        for pid in found:
            found += children.pop(pid, [])
        return set(found) - zombies


def _send(pids: set[int], *signals: int) -> None:
    for number in signals:
        for pid in sorted(pids):
            with suppress(OSError):
                os.kill(pid, number)


class Supervisor:
    def __init__(self, restore: Callable[[Any], list[str]]) -> None:
        self._restore = restore
        self._host = socket.socket(fileno=0)
        self._buffer = memoryview(bytearray(TAIL_BYTES))
        self._wake, waker = os.pipe()
        os.set_blocking(waker, False)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        signal.signal(signal.SIGCHLD, _wake_only)
        if sys.platform == "linux":
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def serve(self) -> None:
        is_fit = True
        while is_fit:
            for number in _ENDING_SIGNALS:
                signal.signal(number, signal.SIG_DFL)
            with ExitStack() as opened:  # The FIFO comes first, so it closes last.
                order, (fifo, *fds) = self._receive(opened)
                for number in _ENDING_SIGNALS:
                    signal.signal(number, _wake_only)
                is_fit = self._perform(order, fifo, fds, opened)

    def _receive(self, opened: ExitStack) -> tuple[Order, list[int]]:
        fds: list[int] = []
        while (message := socket.recv_fds(self._host, 1, FDS_PER_MESSAGE))[0] == MORE_FDS:
            fds += message[1]
        for fd in fds:
            os.set_inheritable(fd, False)
            opened.callback(os.close, fd)
        size = int.from_bytes(self._host.recv(4, socket.MSG_WAITALL))
        return marshal.loads(self._host.recv(size, socket.MSG_WAITALL)), fds  # EOFError once the host has gone.

    def _perform(self, order: Order, fifo: int, fds: list[int], opened: ExitStack) -> bool:
        """Return whether this process is fit for another command."""

        def keep(fd: int) -> int:
            opened.callback(os.close, fd)
            return fd

        folder = keep(os.open(order["folder"], os.O_RDONLY))
        recorder = Recorder(folder, keep(os.open("output", os.O_WRONLY | os.O_CREAT, 0o600, dir_fd=folder)))
        record = keep(os.open("started", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder))
        ending: dict[str, Any]
        try:
            os.write(record, bytes(_RECORD_BYTES))  # So that the exit code has room even if the disk fills up.
            os.fsync(folder)
            pipe, printer = os.pipe()
            keep(pipe)
            pid = _spawn(order, fds, printer)
        except (OSError, ValueError) as error:
            ending = {"cause": "failure", "notes": [str(error)]}
            is_fit = True
        else:
            command = Command(pid, pipe, recorder, self._wake, self._buffer)
            cause = command.watch(fifo, order["timeout"])
            is_gone = command.end_all(order["wrapped"])
            recorder.save_tail()
            if cause == "exit" and command.exit_code == 1 and not _has_started(order, fds):
                cause = "failure"
            notes = self._restore(order["guards"])
            ending = {"cause": cause, "exit_code": command.exit_code, "notes": notes, "survivors": not is_gone}
            is_fit = is_gone and not command.signalled
        os.pwrite(record, marshal.dumps(ending | {"size": recorder.size}), 0)
        os.chdir("/")
        return is_fit


def _spawn(order: Order, fds: list[int], printer: int) -> int:
    """Start the command, printing to the pipe *printer*, which this closes."""
    with ExitStack() as opened:
        opened.callback(os.close, printer)
        with suppress(OSError):
            fcntl(printer, _F_SETPIPE_SZ, TAIL_BYTES)
        actions: list[tuple[Any, ...]] = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)]
        actions += [(os.POSIX_SPAWN_DUP2, printer, 1), (os.POSIX_SPAWN_DUP2, printer, 2)]
        for fd, number in zip(fds, order["fds"], strict=True):
            copy = fcntl(fd, F_DUPFD_CLOEXEC, max(order["fds"]) + 1)  # Out of the way of the numbers to be given.
            opened.callback(os.close, copy)
            actions.append((os.POSIX_SPAWN_DUP2, copy, number))
        os.chdir(order["cwd"])
        argv = order["argv"]
        return os.posix_spawnp(argv[0], argv, order["env"], file_actions=actions, setpgroup=0, setsigdef=_RESET_SIGNALS)


def _has_started(order: Order, fds: list[int]) -> bool:
    if order["status_fd"] is None:
        return True
    return order["started_mark"] in os.pread(fds[order["fds"].index(order["status_fd"])], 1 << 16, 0)


def _wake_only(number: int, frame: object) -> None:
    """The signal's number reaches the loop through the wake-up pipe."""


def main(guards_file: str) -> None:
    if os.fork():  # Leave the host's process tree, which some clients kill whole.
        os._exit(0)
    guards: dict[str, Any] = {}
    with open(guards_file, "rb") as file:
        exec(compile(file.read(), guards_file, "exec"), guards)
    with suppress(EOFError):
        Supervisor(guards["restore"]).serve()


if __name__ == "__main__":
    main(sys.argv[1])
