"""One cell's result, and what it leaves in its folder: its output, as `bash` keeps it, and its images."""

import base64
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from hostbus import Image, Session
from hostbus.strict_json import byte_size, dumps, well_formed
from hostbus_bus import Context
from hostbus_shell import LARGE_LOG_BYTES
lazy from hostbus_shell import PAGE_BYTES, Log, Recorder, drop_older_logs, way_on

from .inside.limits import MAX_IMAGE_BYTES

MAX_IMAGES = 8
_MAX_ERROR_CHARACTERS = 300
_LONG_VALUE = "[Too long for here. It is at the end of the output.]"
_SIGNATURES = frozendict(png=b"\x89PNG\r\n\x1a\n", jpeg=b"\xff\xd8\xff")


def _cells_of(session: Session) -> Path:
    return session.folder / "kernel" / "cells"


def log_of(session: Session, unique_id: str) -> Log:
    folder = _cells_of(session) / unique_id
    return Log(folder, is_growing=(folder / "running").exists())


def images_at(session: Session, paths: list[object]) -> Iterator[Image]:
    """Those of *paths* that a cell of this session made. A post-execute hook may have changed the list."""
    is_ours = re.compile(rf"{re.escape(str(_cells_of(session)))}/\w+/\d+\.({'|'.join(_SIGNATURES)})").fullmatch
    for path in map(str, paths):
        if match := is_ours(path):
            with suppress(OSError):
                yield Image(f"image/{match[1]}", base64.b64encode(Path(path).read_bytes()).decode())


class Cell:
    """Most cells print nothing, so the folder is made only when it is needed."""

    def __init__(self, ctx: Context) -> None:
        self.ctx = ctx
        self._images: list[str] = []
        self.is_unrecorded = False
        self._folder = _cells_of(ctx.origin.session) / ctx.unique_id
        self._recorder: Recorder | None = None
        self._open = ExitStack()

    def add_output(self, data: bytes) -> None:
        try:
            self._recorder = self._recorder or self._start_log()
        except OSError:
            self.is_unrecorded = True
        else:
            self._recorder.add(memoryview(data))

    def _start_log(self) -> Recorder:
        self._folder.mkdir(parents=True, exist_ok=True)
        (self._folder / "running").touch()
        self._open.callback((self._folder / "running").unlink, missing_ok=True)
        self._open.callback(os.close, folder := os.open(self._folder, os.O_RDONLY))
        return Recorder(folder, self._open.enter_context((self._folder / "output").open("wb", buffering=0)).fileno())

    def add_image(self, encoded: str) -> str | None:
        """Keep it, or say why not."""
        if len(self._images) == MAX_IMAGES:
            return f"a cell shows at most {MAX_IMAGES}"
        try:
            data = base64.b64decode(encoded)
            kind = next((kind for kind, start in _SIGNATURES.items() if data.startswith(start)), None)
            if kind is None or len(data) > MAX_IMAGE_BYTES:
                return f"it is not a PNG or JPEG of up to {MAX_IMAGE_BYTES} bytes"
            self._folder.mkdir(parents=True, exist_ok=True)
            (path := self._folder / f"{len(self._images) + 1}.{kind}").write_bytes(data)
        except (ValueError, OSError) as error:
            return f"it could not be saved ({type(error).__name__})"
        self._images.append(str(path))
        return None

    def report(self, reply: dict[str, Any]) -> dict[str, Any]:
        """*reply* comes from the kernel, and may be anything."""
        value = well_formed(reply["value"]) if isinstance(reply.get("value"), str) else None
        if reply.get("value_printed"):
            value = _LONG_VALUE
        elif value and not self._has_room_for(value):
            self.add_output(f"{value}\n".encode())
            value = _LONG_VALUE
        result: dict[str, Any] = {"output": self._output(), "value": value}
        if error := reply.get("error"):
            result["error"] = well_formed(str(error)[:_MAX_ERROR_CHARACTERS])
        return result | {"images": self._images} if self._images else result

    def _has_room_for(self, value: str) -> bool:
        """Whether *value* fits in a result beside the output."""
        return byte_size(dumps(value)) <= max(PAGE_BYTES - byte_size(dumps(self._output())), 500)

    def _output(self) -> str:
        if self._recorder is None:
            return ""
        self._recorder.save_tail()
        return Log(self._folder, size=self._recorder.size).excerpt(partial(way_on, self.ctx))

    def close(self, log_bytes: int) -> None:
        with self._open, suppress(OSError):
            if self._recorder:
                self._recorder.save_tail()
                if self._recorder.size > LARGE_LOG_BYTES:
                    drop_older_logs(self._folder, log_bytes, has_ended=bool)  # A session runs one cell at a time.
