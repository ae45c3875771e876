"""Which files under a folder a search takes in."""

import os
import re
from collections.abc import Sequence
from contextlib import aclosing
from pathlib import Path

from hostbus import ToolError

from .access import Target
from .ripgrep import Ripgrep


async def names_under(rg: Ripgrep, target: Target, glob: str, hidden: bool, search: Sequence[str] = ()) -> list[bytes]:
    """The sorted relative names of the files that fit *glob*, and in which *search*, if given, finds something."""
    root = target.path
    glob = glob.replace(f"{root}/", "/", 1) if glob.startswith(f"{root}/") else re.sub(r"^\./", "/", glob)
    if glob.startswith(("~/", "../")) or (glob.startswith("/") and _names_another_folder(root, glob)):
        raise ToolError("INVALID_INPUT", f"A glob is relative to `path`, here {root}. Give its folder as `path`.")
    options = ["--null"]
    if hidden or re.search(r"(?:^|/|(?:^|/)\{(?:[^}]*,)?)\.", glob):
        options.append("--hidden")
    # Inside a repository this flag would also apply the .gitignore files above it, which git does not.
    if not any((folder / ".git").exists() for folder in (root, *root.parents)):
        options.append("--no-require-git")

    async def listed(*arguments: str) -> list[bytes]:
        command = [*options, *arguments, *_exclusions(target), "."]  # Of two globs the later wins.
        async with aclosing(rg.records(command, b"\0", folder=root)) as output:
            return [name[2:] async for names in output for name in names]

    what = ["--files-with-matches", *search] if search else ["--files"]
    if not glob:
        return sorted(await listed(*what))
    # ripgrep lets a glob overrule ignore files, so its answer is checked against a plain listing.
    names = await listed(*what, f"--glob={glob}")
    return sorted(set(names).intersection(await listed("--files"))) if names else []


def _names_another_folder(root: Path, glob: str) -> bool:
    first = glob.split("/")[1]
    return not os.path.lexists(root / first) and os.path.lexists(f"/{first}")


def _exclusions(target: Target) -> list[str]:
    """These spare the walk. What is shown is judged again, file by file."""
    boundary, root = target.boundary, target.path
    places = [
        place.relative_to(root)
        for place in boundary.hidden
        if root in place.parents and not any(each.is_relative_to(place) for each in boundary.readable)
    ]
    return ["--glob=!.git", *("--glob=!/" + re.sub(r"[][*?{}\\ ]", r"\\\g<0>", str(place)) for place in places)]
