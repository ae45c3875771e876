"""The folders that hold skills, and which of the files in them may be read."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

import attrs

from hostbus import Session
from hostbus_sandbox import Boundary, boundary_of

FILE_NAME = "SKILL.md"
_IN_PROJECT = (".agents/skills", ".claude/skills")

type Source = Literal["workspace", "user", "package"]


def real(path: Path) -> Path:
    return Path(os.path.realpath(path))


@attrs.frozen
class Shelf:
    folder: Path
    source: Source
    project: Path
    boundary: Boundary

    def skill_files(self) -> Iterator[Path]:
        for folder in sorted(self.folder.glob("[!.]*/")):
            # Not by its exact name, which glob would drop if it were a broken link.
            yield from sorted(each for each in folder.glob("*") if each.name.lower() == FILE_NAME.lower())[:1]

    def refusal(self, path: Path) -> str | None:
        """Why *path* must not be read. A cloned repository or a command could have put a link on the way to it."""
        target, boundary = real(path), self.boundary
        if self.source == "workspace" and not target.is_relative_to(self.project):
            return f"links to {target}, outside the project; replace the link with a copy"
        if boundary.is_hidden(target) and not self._is_hidden_only_from_outside(target):
            return f"leads to {target}, which the sandbox hides"
        return None

    def _is_hidden_only_from_outside(self, target: Path) -> bool:
        """The user's own shelf is meant for the model, although it lies in a hidden folder such as the home."""
        if self.source == "workspace" or self.boundary.is_in_writable_folder(self.folder):
            return False
        own = real(self.folder)
        hiding = (place for place in self.boundary.hidden if target.is_relative_to(place))
        return target.is_relative_to(own) and not any(place.is_relative_to(own) for place in hiding)


def shelves_of(session: Session, named: Iterable[str], shipped: Iterable[Path]) -> list[Shelf]:
    """Nearest first: the workspace's up to its git root, those *named* in the preset, the user's, and packages'."""
    workspace, boundary = session.workspace, boundary_of(session)
    upwards = (workspace, *workspace.parents)
    project = next((folder for folder in upwards if os.path.lexists(folder / ".git")), workspace)
    sources: dict[Path, Source] = {
        folder / name: "workspace" for folder in upwards if folder.is_relative_to(project) for name in _IN_PROJECT
    }
    for name in named:
        is_relative = not (folder := Path(os.path.expanduser(name))).is_absolute()  # noqa: PTH111 (Path's raises)
        sources[workspace / folder] = "workspace" if is_relative else "user"
    sources |= dict.fromkeys([session.host.home / "skills", Path.home() / _IN_PROJECT[0]], "user")
    sources |= dict.fromkeys((Path(folder).absolute() for folder in shipped), "package")
    shelves = [Shelf(folder, source, project, boundary) for folder, source in sources.items()]
    # A project's folder that is hidden as it stands, as ~/.claude is when the workspace is ~, was not put there for us.
    return [shelf for shelf in shelves if not (shelf.source == "workspace" and boundary.is_hidden(shelf.folder))]
