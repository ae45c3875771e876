"""Bringing a request's artifacts into the caller's folder."""

import asyncio
import hashlib
import os
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from hostbus import ToolError, in_thread
from hostbus.strict_json import loads
from hostbus_bus import Context, HandlerError
from hostbus_sandbox import boundary_of

from .messages import CHUNK_BYTES, Manifest, Offer, Skipped, Wanted, Withheld
from .placement import Placement
from .places import denial, objection, opened_folder
from .screening import screen, screen_unpacked
from .settings import ArtifactPolicy
from .unpacking import OVERLAP_BYTES

type AskWorker = Callable[[str, Mapping[str, Any]], Awaitable[bytes]]

_CHUNKS_AT_ONCE = 4


class Landing:
    def __init__(self, ctx: Context, placement: Placement, policy: ArtifactPolicy) -> None:
        self._ctx, self._session, self._policy = ctx, ctx.origin.session, policy
        self._named = placement.artifacts
        self._into = placement.artifacts_into or policy.folder
        self._is_wanted = bool(self._named or policy.if_changed)
        self._room = policy.max_bytes

    def check_folder(self) -> None:
        """Refuse before the work starts, if its files could not land."""
        if self._is_wanted:
            boundary = boundary_of(self._session)
            folder = boundary.locate(self._into)
            not_a_folder = os.path.lexists(folder) and not folder.is_dir() and f"{folder} is not a folder"
            if refusal := boundary.refusal(folder, write=True) or not_a_folder:
                raise HandlerError("DENIED", f"Nothing started, because its artifacts could not land: {refusal}.")

    async def add_to(self, value: Any, ask: AskWorker) -> Any:
        """The work has been done, so whatever becomes of its files, its *value* stands."""
        if not self._is_wanted:
            return value
        report: dict[str, list[Any]] = {"files": [], "skipped": []}
        try:
            if self._ctx.cancel_requested:
                raise asyncio.CancelledError
            await self._fetch_all(ask, report["files"], report["skipped"])
        except ToolError as error:
            report["skipped"].append({"path": "*", "reason": error.message})
        except asyncio.CancelledError:
            if not self._ctx.cancel_requested:
                raise
            report["skipped"].append({"path": "*", "reason": "the request was cancelled"})
        has_room = isinstance(value, dict) and "artifacts" not in value
        return (value if has_room else {"value": value}) | {"artifacts": report}

    async def _fetch_all(self, ask: AskWorker, landed: list[Any], skipped: list[Skipped]) -> None:
        policy = self._policy
        wanted = Wanted(
            named=list(self._named), if_changed=list(policy.if_changed), deny=list(policy.deny), max_bytes=self._room
        )
        manifest: Manifest = loads((await ask("manifest", {"wanted": wanted})).decode())
        skipped += manifest["skipped"]
        boundary = boundary_of(self._session)
        folder = boundary.locate(self._into)
        for offer in manifest["files"]:
            try:
                target = self._target(folder, offer)
                refusal = boundary.refusal(target, write=True)
                if refusal := refusal or await objection(self._session, "write", target, content=""):
                    raise Withheld(refusal)
                await _download(self._ctx, ask, offer, target)
            except (OSError, ToolError) as error:
                if isinstance(error, ToolError) and error.code == "WORKER_LOST":
                    raise
                skipped.append({"path": offer["path"], "reason": str(error)})
            else:
                self._room -= offer["bytes"]
                path = str(PurePosixPath(self._into, offer["path"]))
                landed.append({"path": path, "bytes": offer["bytes"], "sha256": offer["sha256"]})

    def _target(self, folder: Path, offer: Offer) -> Path:
        """The worker has checked most of this, but it is another machine."""
        path = PurePosixPath(offer["path"])
        if path.is_absolute() or ".." in path.parts or not path.parts or "\0" in offer["path"]:
            raise Withheld("its name leads out of the folder")
        if (folder / path).resolve() != folder / path:
            raise Withheld(f"{folder / path} leads through a link")
        if not 0 <= offer["bytes"] <= self._room:
            raise Withheld("it does not fit in max_bytes")
        if reason := denial(offer["path"], self._policy.deny):
            raise Withheld(reason)
        return folder / path


async def _download(ctx: Context, ask: AskWorker, offer: Offer, target: Path) -> None:
    """The file has another name until it is whole, checked and on disk."""
    unfinished, digest, tail = f".hostbus-{ctx.unique_id}", hashlib.sha256(), b""
    with opened_folder(target.parent, create=True) as folder:
        with suppress(FileNotFoundError):
            os.unlink(unfinished, dir_fd=folder)  # A killed host left it.
        opener = partial(os.open, mode=0o777 if offer["executable"] else 0o666, dir_fd=folder)
        try:
            with open(unfinished, "x+b", opener=opener) as file:
                async with aclosing(_chunks(ask, offer)) as chunks:
                    async for chunk in chunks:
                        await screen(ctx.origin.session, ctx.request_id, tail + chunk)
                        tail = chunk[-OVERLAP_BYTES:]
                        digest.update(chunk)
                        await in_thread(partial(file.write, chunk))
                if digest.hexdigest() != offer["sha256"]:
                    raise Withheld("its SHA-256 does not match, so it may have changed while it was being copied")
                file.flush()
                await screen_unpacked(ctx.origin.session, ctx.request_id, file)
                await in_thread(partial(os.fsync, file.fileno()))
            os.replace(unfinished, target.name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(unfinished, dir_fd=folder)


async def _chunks(ask: AskWorker, offer: Offer) -> AsyncGenerator[bytes]:
    coming: deque[asyncio.Future[bytes]] = deque()
    try:
        for offset in range(0, offer["bytes"], CHUNK_BYTES):
            coming.append(asyncio.ensure_future(ask("chunk", {"path": offer["path"], "offset": offset})))
            if len(coming) == _CHUNKS_AT_ONCE:
                yield await coming.popleft()
        while coming:
            yield await coming.popleft()
    finally:
        for future in coming:
            future.cancel()
        await asyncio.gather(*coming, return_exceptions=True)
