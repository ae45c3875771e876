"""The console's hosts: one for each preset and workspace that it has had to do with."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import attrs

from hostbus import ConfigError, Host, open_host
from hostbus_bus import Bus

_MOST_OPEN = 16

type _Key = tuple[str, str, bool]


def _version(host: Host) -> list[int | None]:
    return [path.stat().st_mtime_ns if path.exists() else None for path in host.preset.files]


@attrs.frozen(eq=False)
class _Lease:
    host: Host
    version: list[int | None]
    released: asyncio.Event


class Hosts:
    def __init__(self, home: Path, plugins: Sequence[object]) -> None:
        self._home = home
        self._plugins = plugins
        self._kept: list[Host] = []
        self._current: dict[_Key, _Lease] = {}
        self._leases: list[_Lease] = []  # The last was used last.
        self._opening: dict[_Key, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._holders: set[asyncio.Task[None]] = set()

    async def get(self, preset: str, workspace: str | Path, *extras: object, connect: bool = True) -> Host:
        """An edited preset gets a new host, so that a new rule holds at once. The old one finishes its work.

        Without *connect* no MCP server is started, but a host that has them already will do.
        """
        key = (preset, str(workspace), True)
        if not (connect or self._fresh(key)):
            key = (preset, str(workspace), False)
        async with self._opening[key]:
            if (lease := self._fresh(key)) is None:
                opened: asyncio.Future[_Lease] = asyncio.get_running_loop().create_future()
                holder = asyncio.create_task(self._hold(key, extras, opened))
                self._holders.add(holder)
                holder.add_done_callback(self._holders.discard)
                lease = await asyncio.shield(opened)
        self._leases.sort(key=lambda each: each is lease)
        replaced = [each for each in self._leases[-_MOST_OPEN:] if each not in self._current.values()]
        for old in (*self._leases[:-_MOST_OPEN], *replaced):
            if self._is_idle(old.host):
                self._leases.remove(old)
                old.released.set()
        return lease.host

    @contextmanager
    def kept(self, host: Host) -> Iterator[None]:
        """Keep *host* open although no call is in flight on it, as a turn needs between calls."""
        self._kept.append(host)
        try:
            yield
        finally:
            self._kept.remove(host)

    def _fresh(self, key: _Key) -> _Lease | None:
        lease = self._current.get(key)
        return lease if lease and lease in self._leases and lease.version == _version(lease.host) else None

    async def _hold(self, key: _Key, extras: Sequence[object], opened: asyncio.Future[_Lease]) -> None:
        """In a task of its own, since a plugin's lifespan must end in the task that began it."""
        (preset, workspace, connect), plugins = key, [*self._plugins, *extras]
        try:
            async with open_host(
                preset, home=self._home, workspace=workspace, plugins=plugins, connect=connect
            ) as host:
                if host.store.path is None:
                    raise ConfigError(f"The preset {preset} has `store: memory`, so the console cannot show its work.")
                lease = self._current[key] = _Lease(host, _version(host), asyncio.Event())
                self._leases.append(lease)
                opened.set_result(lease)
                await lease.released.wait()
        except Exception as error:
            if opened.done():
                raise
            opened.set_exception(error)

    def _is_idle(self, host: Host) -> bool:
        has_jobs = "bus" in host.hooks.plugins and Bus.of(host).runs
        return not (has_jobs or host.pipeline.in_flight or host in self._kept)

    async def close(self) -> None:
        """A shutdown: work that can be recovered is let go of, not cancelled."""
        while self._holders:
            for lease in self._leases:
                lease.released.set()
            await asyncio.wait(self._holders, timeout=0.1)  # One may still be opening.
