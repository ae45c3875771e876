"""Finding and running ripgrep."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress
from pathlib import Path

import attrs

from hostbus import ToolError

MISSING = (
    "glob and grep need ripgrep (rg), which is not on PATH outside the writable folders. Install it with "
    "`apt install ripgrep` or `brew install ripgrep`."
)
_MAX_RECORD_BYTES = 8192


@attrs.define
class Ripgrep:
    program: str
    skipped_unreadable: bool = False

    async def records(
        self, arguments: Sequence[str], separator: bytes, *, folder: Path | None = None, files: Sequence[int] = ()
    ) -> AsyncGenerator[list[bytes]]:
        """Its output, split, as it comes. Closing this, or being cancelled, ends the process."""
        if any("\0" in argument for argument in arguments):
            raise ToolError("INVALID_INPUT", "A pattern cannot hold a NUL character.")
        # Messages about files are off, since they name hidden ones and quote ignore files.
        process = await asyncio.create_subprocess_exec(
            *(self.program, "--no-config", "--no-messages", "--no-ignore-messages", *arguments),
            cwd=folder,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            pass_fds=files,
        )
        assert process.stdout
        assert process.stderr
        complaint = asyncio.create_task(process.stderr.read())
        try:
            rest = b""
            while block := await process.stdout.read(1 << 16):
                *whole, rest = (rest[:_MAX_RECORD_BYTES] + block).split(separator)
                yield [record[:_MAX_RECORD_BYTES] for record in whole]
            code, message = await process.wait(), (await complaint).decode(errors="replace").strip()
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.stdout.read()
            await complaint
            await process.wait()
        if code < 0:
            raise ToolError("SEARCH_FAILED", f"ripgrep was ended by signal {-code}. Try again, with a narrower search.")
        if code > 1 and message:
            raise ToolError("INVALID_PATTERN", f"ripgrep refused the search: {message[:2000]}")
        self.skipped_unreadable |= code > 1
