"""Which processes are alive. Each holds a file lock, which the system drops the moment that it dies."""

import os
import time
from pathlib import Path

from filelock import FileLock, Timeout

from .calls import new_id


class Owners:
    """`mine` names this open store in the rows that it owns. An owner that has died never comes back."""

    def __init__(self, folder: Path | None) -> None:
        self.mine = f"{os.getpid()}-{new_id()}"
        self._folder = folder
        self._held: FileLock | None = None
        if folder:
            folder.mkdir(mode=0o700, exist_ok=True)
            self._held = _lock(folder / self.mine)
            self._held.acquire()

    def is_alive(self, owner: str | None) -> bool:
        if owner == self.mine:
            return True
        if not owner or not self._folder or not (path := self._folder / owner).exists():
            return False
        try:
            # One prober at a time, or another would take the first one's hold on the lock for a sign of life.
            with FileLock(self._folder.with_name("owners.lock"), timeout=1, poll_interval=0.0005), _lock(path):
                path.unlink(missing_ok=True)
        except Timeout:
            return True
        except PermissionError:
            pass  # Windows cannot remove an open file.
        return False

    def forget_dead(self) -> None:
        """Remove the lock files that killed processes left."""
        for path in self._folder.iterdir() if self._folder else ():
            if time.time() - path.stat().st_mtime > 60:  # A new file may be about to be locked.
                self.is_alive(path.name)

    def close(self) -> None:
        if self._held:
            self._held.release()
            Path(self._held.lock_file).unlink(missing_ok=True)


def _lock(path: Path) -> FileLock:
    return FileLock(path, blocking=False, thread_local=False, fallback_to_soft=False)


def process_of(owner: str) -> str:
    return f"process {owner.partition('-')[0]}"
