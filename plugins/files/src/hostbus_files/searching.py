"""The `glob` and `grep` tools."""

import asyncio
import os
import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Iterator, Sequence
from contextlib import ExitStack, aclosing, asynccontextmanager
from itertools import batched
from pathlib import Path
from typing import Annotated, Literal

import attrs

from hostbus import Bounds, Call, ToolError
from hostbus.strict_json import byte_size, dumps
from hostbus_sandbox import sandbox_of

from . import disk
from .access import Access, Target
from .ripgrep import MISSING, Ripgrep
from .text import PAGE_BYTES
from .walking import names_under

type Hidden = Annotated[bool, "Also take in files and folders whose names start with a dot."]
type Offset = Annotated[int, Bounds(0, 2**53), "How many lines of the answer to skip."]
type Limit = Annotated[int, Bounds(1, 2**53), "The most lines to show."]

_OPEN_AT_ONCE = 50
_LEFT_OUT = "Ignored files and links are left out, and so are dot files unless you pass hidden=true."
_LINE = re.compile(rb"/dev/fd/(\d+)(.*)", re.DOTALL)
_OUTPUT_OPTIONS = {
    "lines": ("--line-number", "--max-columns=500", "--max-columns-preview"),
    "files": ("--files-with-matches",),
    "counts": ("--count",),
}


@attrs.frozen
class Searcher:
    access: Access
    timeout: float

    async def glob(
        self,
        call: Call,
        pattern: Annotated[str, "Such as *.py, which matches at any depth, or src/**/*.{js,ts}."],
        path: Annotated[str, "The folder to search, and that the pattern is relative to."] = ".",
        hidden: Hidden = False,
        offset: Offset = 0,
        limit: Limit = 500,
    ) -> str:
        """List the files whose paths match a glob, sorted. Files that .gitignore or .ignore names are left out."""
        target = self.access.target(call)

        async def lines(names: list[bytes]) -> AsyncGenerator[str]:
            for file in filter(disk.is_file, _visible(target, names)):
                yield _shown(target, file)

        async with self._ripgrep(call) as rg:
            if disk.is_file(target.path):
                raise ToolError("INVALID_INPUT", f"{target.path} is a file. Give a folder as `path`.")
            page = await _page(lines(await names_under(rg, target, pattern, hidden)), offset, limit)
        return _answer(page, rg, f"No files. {_LEFT_OUT}")

    async def grep(
        self,
        call: Call,
        pattern: Annotated[str, "A regular expression, in ripgrep's syntax."],
        path: Annotated[str, "The folder or file to search."] = ".",
        glob: Annotated[str, "Search only the files that match this, such as *.py or src/**."] = "",
        output: Annotated[Literal["lines", "files", "counts"], "Lines, or only paths, or counts of lines."] = "lines",
        context: Annotated[int, Bounds(0, 100), "Lines to show before and after each match."] = 0,
        ignore_case: bool = False,
        literal: Annotated[bool, "The pattern is plain text."] = False,
        multiline: Annotated[bool, "A match may span lines."] = False,
        hidden: Hidden = False,
        offset: Offset = 0,
        limit: Limit = 200,
    ) -> str:
        """Search the content of files with ripgrep. Each match is PATH:LINE:TEXT, sorted by path; long lines are cut.

        Left out are files that .gitignore or .ignore names, binary files, and files that you may not read.
        """
        target = self.access.target(call)
        flags = {"--ignore-case": ignore_case, "--fixed-strings": literal, "--multiline": multiline}
        search = ["--crlf", *(flag for flag, is_on in flags.items() if is_on), f"--regexp={pattern}"]
        options = [*search, *_OUTPUT_OPTIONS[output], *([f"--context={context}"] if context else [])]
        async with self._ripgrep(call) as rg:
            if target.path.is_dir():
                files: Iterable[Path] = _visible(target, await names_under(rg, target, glob, hidden, search))
            else:
                disk.open_file(target.path).close()
                files = [target.path]
            page = await _page(self._matches(call, rg, files, options), offset, limit)
        # Nothing tells whether a file that may not be read had a match, since that would give its content away.
        return _answer(page, rg, f"No matches in the files that you may read. {_LEFT_OUT}")

    async def _matches(
        self, call: Call, rg: Ripgrep, files: Iterable[Path], options: Sequence[str]
    ) -> AsyncGenerator[str]:
        """Search again, in files that we open: ripgrep's walk would follow a link that was swapped in beneath it."""
        target = self.access.target(call)
        for batch in batched(files, _OPEN_AT_ONCE, strict=False):
            with ExitStack() as opened:
                names: dict[int, str] = {}
                for file in batch:
                    if await self.access.may_show(call, file) and disk.is_file(file):
                        with disk.explained(file):
                            names[opened.enter_context(disk.open_file(file)).fileno()] = _shown(target, file)
                if not names:
                    continue
                command = ["--threads=1", "--no-mmap", "--with-filename", *options, *(f"/dev/fd/{n}" for n in names)]
                async with aclosing(rg.records(command, b"\n", files=list(names))) as output:
                    async for lines in output:
                        for parts in filter(None, map(_LINE.fullmatch, lines)):
                            yield names[int(parts[1])] + parts[2].removesuffix(b"\r").decode(errors="replace")

    @asynccontextmanager
    async def _ripgrep(self, call: Call) -> AsyncIterator[Ripgrep]:
        if not (program := sandbox_of(call.session.host).find_program("rg", call.session.workspace)):
            raise ToolError("RIPGREP_UNAVAILABLE", MISSING)
        with disk.explained(self.access.target(call).path):
            try:
                async with asyncio.timeout(self.timeout):
                    yield Ripgrep(program)
            except TimeoutError:
                message = f"The search was stopped after {self.timeout:g} s. Narrow it with `path` or a glob."
                raise ToolError("TIMEOUT", message) from None


def _visible(target: Target, names: list[bytes]) -> Iterator[Path]:
    files = (target.path / os.fsdecode(name) for name in names)
    return (file for file in files if not target.boundary.is_hidden(file))


def _shown(target: Target, file: Path) -> str:
    """A name that the other tools take, on one line."""
    boundary = target.boundary
    name = bytes(boundary.name_of(file)).removeprefix(bytes(boundary.workspace) + b"/").decode(errors="replace")
    return dumps(name) if "\n" in name else name


async def _page(lines: AsyncGenerator[str], offset: int, limit: int) -> list[str]:
    shown: list[str] = []
    passed = size = 0
    async with aclosing(lines):
        async for line in lines:
            if passed < offset:
                passed += 1
                if not passed % 200:
                    await asyncio.sleep(0)
                continue
            size += byte_size(line) + 1
            if len(shown) == limit or size > PAGE_BYTES:
                return [*shown, f"[There is more. Narrow the search, or go on with offset={offset + len(shown)}.]"]
            shown.append(line)
    return shown or ([f"[The answer ends at line {passed}.]"] if passed else [])


def _answer(page: list[str], rg: Ripgrep, if_empty: str) -> str:
    notes = ["[Some files or folders could not be opened.]"] if rg.skipped_unreadable else []
    return "\n".join([*(page or [f"[{if_empty}]"]), *notes])
