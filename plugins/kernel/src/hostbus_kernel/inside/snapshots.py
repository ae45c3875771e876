"""Saving and loading a namespace, so that one variable's failure does not spoil the others.

A snapshot is a series of pickles. After the index, each variable has one, and they share a memo, so what was one object
comes back as one. A pickle that fails to load spoils the memo, so variables also have a spare that stands alone,
the smallest first and as far as there is room.
"""

from __future__ import annotations

import io
import os
import pickle
import sys
import time
import types
from contextlib import suppress
from importlib import import_module
from typing import IO, Any

from .pickling import LeftOut, Pickler

_SMALL_BYTES = 1 << 20
_SECONDS_FOR_EACH, _SECONDS_FOR_ALL, _SECONDS_WHEN_LATE = 4, 10, 0.05
_MAX_NAMED = 10_000
_TOO_LARGE = "too large"


def describe(error: BaseException) -> str:
    """No more than the kind, as a rule, since the text may quote a value."""
    if isinstance(error, LeftOut):
        return str(error)
    return f"needs the module {error.name}" if isinstance(error, ModuleNotFoundError) else type(error).__name__


class _Meter:
    """A file that takes only so many bytes, for only so long."""

    def __init__(self, file: IO[bytes], limit: int, seconds: float = float("inf"), kept: float = float("inf")) -> None:
        self.size = 0
        self._file, self._limit, self._deadline, self._kept = file, limit, time.monotonic() + seconds, kept

    def write(self, data: Any) -> None:
        self.size += memoryview(data).nbytes
        if self.size > self._limit:
            raise LeftOut(_TOO_LARGE)
        if self.size > _SMALL_BYTES and time.monotonic() > self._deadline:
            raise LeftOut("too slow to save")
        if self.size <= self._kept:
            self._file.write(data.raw() if isinstance(data, pickle.PickleBuffer) else data)


class Variables:
    """The snapshot is in the file *scratch*, which the host fills before a load and copies after a save."""

    def __init__(self, namespace: dict[str, Any], hidden: dict[str, Any], scratch: int) -> None:
        self._namespace, self._hidden, self._scratch = namespace, hidden, scratch
        self._first_path, self._first_folder = list(sys.path), os.getcwd()  # noqa: PTH109

    def _own(self) -> dict[str, Any]:
        return {
            name: _resolved(value)
            for name, value in list(self._namespace.items())
            if not (name.startswith("__") and name.endswith("__")) and self._hidden.get(name, self) is not value
        }

    def save(self, limit: int) -> None:
        values = self._own()
        sizes, spares, lost = _try_each(values, limit)
        names = sorted(sizes, key=sizes.__getitem__, reverse=True)
        index = {"python": sys.version_info[:2], "lost": lost, **self._surroundings(values)}
        try:
            self._write({**index, "names": names}, values, spares, limit)
        except LeftOut:  # Only now, since variables that share their data need less than the sum of their sizes.
            room = limit - len(pickle.dumps({**index, "names": names, "more": dict.fromkeys(names, _TOO_LARGE)}))
            for name in reversed(names):
                if (room := room - sizes[name]) < 0 or name == names[0]:
                    lost[name] = _TOO_LARGE
            names = [name for name in names if name not in lost]
            self._write({**index, "names": names}, values, spares, limit)

    def _surroundings(self, values: dict[str, Any]) -> dict[str, Any]:
        """What it takes to find the modules again. `import a.b` leaves only `a` in the namespace."""
        packages = tuple(f"{value.__name__}." for value in values.values() if type(value) is types.ModuleType)
        modules = [*sys.modules, *getattr(sys, "lazy_modules", ())]
        folder = None
        with suppress(OSError):
            folder = os.getcwd()  # noqa: PTH109
        return {
            "path": [(at, str(entry)) for at, entry in enumerate(sys.path) if entry not in self._first_path],
            "folder": None if folder == self._first_folder else folder,
            "modules": [name for name in modules if name.startswith(packages) and "._" not in name],
        }

    def _write(self, index: dict[str, Any], values: dict[str, Any], spares: dict[str, bytes], limit: int) -> None:
        with self._open("wb") as file:
            file.truncate()
            meter = _Meter(file, limit)
            pickle.dump(index, meter)
            pickler = Pickler(meter)
            for name in index["names"]:
                pickler.dump(values[name])
            start, room, fitting = meter.size, limit - meter.size - 64, {}
            for name in reversed(index["names"][1:]):  # The first is behind no other.
                if name in spares and (room := room - len(spares[name]) - len(name.encode()) - 32) >= 0:
                    fitting[name] = spares[name]
            pickle.dump(fitting, file)
            file.write(start.to_bytes(8, "big"))

    def _open(self, mode: str) -> IO[bytes]:
        os.lseek(self._scratch, 0, os.SEEK_SET)
        return open(self._scratch, mode, closefd=False)

    def load(self) -> dict[str, Any]:
        with self._open("rb") as file:
            index = pickle.load(file)
            names, lost, copied = list(index["names"]), index["lost"], False
            if index["python"] != sys.version_info[:2]:  # Its bytecode could crash this one.
                lost.update(dict.fromkeys(names, "saved by another version of Python"))
                names = []
            self._settle_in(index)
            unpickler = pickle.Unpickler(file)
            for at, name in enumerate(names):
                try:
                    self._namespace[name] = unpickler.load()
                except BaseException as error:
                    lost[name] = describe(error)
                    copied = self._load_spares(file, names[at + 1 :], lost)
                    break
        return {"lost": {name[:100]: lost[name][:100] for name in list(lost)[:_MAX_NAMED]}, "copied": copied}

    def _settle_in(self, index: dict[str, Any]) -> None:
        for at, entry in index["path"]:
            sys.path.insert(at, entry)
        with suppress(OSError):
            os.chdir(index["folder"] or ".")
        for name in index["modules"]:
            with suppress(Exception):
                import_module(name)

    def _load_spares(self, file: IO[bytes], names: list[str], lost: dict[str, str]) -> bool:
        file.seek(-8, os.SEEK_END)
        file.seek(int.from_bytes(file.read(8), "big"))
        spares = pickle.load(file)
        for name in names:
            try:
                if name not in spares:
                    raise LeftOut("stored behind one that did not load")
                self._namespace[name] = pickle.loads(spares[name])
            except BaseException as error:
                lost[name] = describe(error)
        return any(name not in lost for name in names)


def _resolved(value: Any) -> Any:
    """The name of a `lazy import` that has not been used yet holds a stand-in."""
    if type(value) is getattr(types, "LazyImportType", None):
        with suppress(Exception):
            return value.resolve()
    return value


def _try_each(values: dict[str, Any], limit: int) -> tuple[dict[str, int], dict[str, bytes], dict[str, str]]:
    """The size of each variable alone, the pickles of those that fit, and why the others cannot be kept."""
    sizes, spares, lost, late = {}, {}, {}, time.monotonic() + _SECONDS_FOR_ALL
    room = limit
    for name, value in values.items():
        spare, kept = io.BytesIO(), max(_SMALL_BYTES, min(room, limit // 2))
        meter = _Meter(spare, limit, _SECONDS_FOR_EACH if time.monotonic() < late else _SECONDS_WHEN_LATE, kept)
        try:
            if type(value) in (str, list, tuple, dict, set) and len(value) > limit:
                raise LeftOut(_TOO_LARGE)  # Sooner, and with no copy.
            Pickler(meter).dump(value)
        except BaseException as error:
            lost[name] = str(error) if isinstance(error, LeftOut) else f"a {type(value).__name__} that cannot be saved"
        else:
            sizes[name] = meter.size
            if meter.size <= kept:
                spares[name] = spare.getvalue()
                room -= meter.size
    return sizes, spares, lost
