"""For a command that speaks a protocol on its standard streams."""

import os
from pathlib import Path
from typing import BinaryIO


def claim_standard_streams() -> tuple[BinaryIO, BinaryIO]:
    """Return private copies of stdin and stdout. From now on, in children too, stdin is empty and stdout is stderr.

    Call it before plugins load, since they can print as they do.
    """
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return incoming, outgoing
