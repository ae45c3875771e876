"""The forms in which a post-execute policy finds a secret in an artifact."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile
from collections import deque
from compression import zstd
from functools import partial

import pytest

from hostbus import Result, ToolError
from hostbus_remote.messages import CHUNK_BYTES
from hostbus_remote.shelf import Shelf
from kit import plugin

WANTED = {"named": ["file"], "if_changed": [], "deny": [], "max_bytes": 1 << 30}


def zipped(data):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.mkdir("folder")
        archive.writestr("folder/member", data)
    return file.getvalue()


def tarred(data):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as tar:
        for name, content in (("empty", b""), ("member", data)):
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return file.getvalue()


def encrypted(data):
    data = bytearray(zipped(data))
    data[data.rindex(b"PK\1\2") + 8] |= 1
    return bytes(data)


def recoded(encoding):
    return lambda data: data.decode().encode(encoding)


FORMS = {name: recoded(name) for name in ("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be")} | {
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "lzma": partial(lzma.compress, format=lzma.FORMAT_ALONE),
    "zstd": zstd.compress,
    "zip": zipped,
    "zip after a program": lambda data: b"#!/usr/bin/env python\n" + zipped(data),
    "second of two gzips": lambda data: gzip.compress(b"first") + gzip.compress(data),
    "second of two tars": lambda data: tarred(b"first") + tarred(gzip.compress(data)),
    "nested": lambda data: gzip.compress(tarred(zipped(recoded("utf-16")(data)))),
    "across two pieces": lambda data: gzip.compress(b" " * (CHUNK_BYTES - 3) + data[: data.index(b"\n")]),
}


@pytest.fixture
def shelf_with(open_session):
    async def open_one(*plugins):
        session = await open_session({"plugins": {"bus": True, "handler-test": True}}, plugins=plugins)
        await session.call("test", {"delayMs": 0, "fail": False}, key="request")
        return Shelf(session, "request", deque())

    return open_one


@pytest.fixture
async def shelf(shelf_with):
    def post_execute(result):
        if text := result.value.get("output"):
            return Result({"output": text.replace("密码hunter2", "[redacted]")})
        return None

    return await shelf_with(plugin(post_execute=post_execute))


@pytest.mark.parametrize("form", FORMS)
async def test_a_secret_is_found_and_a_clean_file_passes(shelf, tmp_path, form):
    clean, secret = (FORMS[form](f"{word}\n".encode() * 99) for word in ("fine", "密码hunter2"))
    (tmp_path / "file").write_bytes(clean)
    assert (await shelf.manifest(WANTED, 0))["skipped"] == []
    assert await shelf.chunk("file", 0) == clean

    (tmp_path / "file").write_bytes(secret)  # After the manifest.

    with pytest.raises(ToolError, match="would change its content"):
        await shelf.chunk("file", 0)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (gzip.compress(b"fine")[:-4], "does not unpack"),
        (zipped(b"fine")[:-4], "does not unpack"),
        (encrypted(b"fine"), "does not unpack"),
        (tarred(b"7z\xbc\xaf\x27\x1c"), "an archive other than"),
        (gzip.compress(gzip.compress(gzip.compress(b"fine"))), "over 2 times"),
        (gzip.compress(bytes(20_001)), "over 20000 bytes"),
    ],
    ids=["cut gzip", "cut zip", "encrypted", "7z", "deep", "large"],
)
async def test_what_cannot_be_seen_stays_only_if_there_is_a_policy(
    shelf, shelf_with, tmp_path, monkeypatch, content, reason
):
    monkeypatch.setattr("hostbus_remote.unpacking.MAX_LAYERS", 2)
    monkeypatch.setattr("hostbus_remote.unpacking.MAX_UNPACKED_BYTES", 20_000)
    (tmp_path / "file").write_bytes(content)

    [skipped] = (await shelf.manifest(WANTED, 0))["skipped"]

    assert reason in skipped["reason"]
    assert (await (await shelf_with()).manifest(WANTED, 0))["skipped"] == []
