"""What an archive or a compressed file holds, at any depth, in pieces that a policy can read."""

import re
from collections.abc import Iterator
from typing import IO, Any
lazy import bz2
lazy import gzip
lazy import lzma
lazy import tarfile
lazy import tempfile
lazy import zipfile
lazy from compression import zstd

from .messages import CHUNK_BYTES, Withheld

OVERLAP_BYTES = 1 << 16  # A piece is judged with this much of its neighbour, since a secret may lie across its edge.
MAX_UNPACKED_BYTES = 4 << 30
MAX_LAYERS = 8
_MEMORY_BYTES = 4 << 20  # For the copy of a member. A larger one goes to a file with no name.
_SIGNATURE = re.compile(
    rb"""(?sx)
      (?P<tar>.{257}ustar[\0 ])
    | (?P<zip>PK\x03\x04)
    | (?P<gzip>\x1f\x8b\x08)
    | (?P<bzip2>BZh[1-9]1AY&SY)
    | (?P<xz>\xfd7zXZ\0 | \x5d\0\0..\xff{8})
    | (?P<zstd>\x28\xb5\x2f\xfd | [\x50-\x5f]\x2a\x4d\x18)
    # 7z, RAR, LZ4, lzip, compress, cab, deb, RPM and SquashFS
    | (?P<other>7z\xbc\xaf | Rar!\x1a | \x04\x22\x4d\x18 | LZIP\x01 | \x1f\x9d | MSCF\0
        | !<arch>\ndebian | \xed\xab\xee\xdb | hsqs)
    """
)


def unpacked(file: IO[bytes]) -> Iterator[bytes]:
    """Nothing, if *file* is not packed. It raises `Withheld` if some of it cannot be seen."""
    room = MAX_UNPACKED_BYTES

    def pieces(outer: IO[bytes], layer: int) -> Iterator[bytes]:
        nonlocal room
        for member in _members(outer):
            if layer > MAX_LAYERS:
                raise _unseen(f"it is packed over {MAX_LAYERS} times")
            with member, tempfile.SpooledTemporaryFile(_MEMORY_BYTES) as copy:  # A zip is read from its end.
                tail = b""
                while data := member.read(CHUNK_BYTES):
                    if (room := room - len(data)) < 0:
                        raise _unseen(f"it unpacks to over {MAX_UNPACKED_BYTES} bytes")
                    copy.write(data)
                    yield tail + data
                    tail = data[-OVERLAP_BYTES:]
                yield from pieces(copy, layer + 1)

    try:
        yield from pieces(file, 1)
    except Withheld:
        raise
    except Exception as error:  # Each format has errors of its own, and their text may quote the file.
        raise _unseen(f"it does not unpack ({type(error).__name__}), and may be damaged or encrypted") from error


def _members(file: IO[bytes]) -> Iterator[Any]:
    """Open files, which the caller closes."""
    file.seek(0)
    found = _SIGNATURE.match(file.read(512))
    kind = found.lastgroup if found else "zip" if zipfile.is_zipfile(file) else None  # A zip may follow a program.
    file.seek(0)
    match kind:
        case "tar":
            with tarfile.open(fileobj=file, mode="r:", ignore_zeros=True) as tar:
                yield from (tar.extractfile(member) for member in tar if member.isfile())
        case "zip":
            with zipfile.ZipFile(file) as archive:
                yield from map(archive.open, archive.infolist())
        case "gzip":
            yield gzip.GzipFile(fileobj=file, mode="rb")
        case "bzip2":
            yield bz2.BZ2File(file)
        case "xz":
            yield lzma.LZMAFile(file)  # noqa: SIM115
        case "zstd":
            yield zstd.ZstdFile(file)
        case "other":
            raise _unseen("it is or holds an archive other than tar, zip, gzip, bzip2, xz and zstd")


def _unseen(why: str) -> Withheld:
    return Withheld(f"the post-execute policies cannot see all of it: {why}")
