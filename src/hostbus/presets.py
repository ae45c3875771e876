"""Presets: finding them by name, and merging each with those that it extends."""

import os
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal

import attrs

from .convert import Bounds, suggest
from .documents import Document, read_yaml
from .errors import ConfigError
from .plugins import bundled_presets

DEFAULT_PRESET = "coding"
MAX_CHAIN = 32
SUFFIXES = (".yaml", ".yml")
_DEFAULTS = Document({"plugins": {"agent": True, "jobs": True}}, {(): "default"})
_NOT_INHERITED = ("extends", "title", "description", "aliases")


@attrs.frozen(kw_only=True)
class ToolFilter:
    allow: tuple[str, ...] = ("*",)
    deny: tuple[str, ...] = ()

    def admits(self, name: str) -> bool:
        allowed = any(fnmatchcase(name, pattern) for pattern in self.allow)
        return allowed and not any(fnmatchcase(name, pattern) for pattern in self.deny)


@attrs.frozen(kw_only=True)
class Settings:
    """The top-level keys of a preset."""

    extends: str | None = None
    title: str = ""
    description: str = ""
    aliases: tuple[str, ...] = ()
    plugins: dict[str, bool | dict[str, Any]] = attrs.Factory(dict)
    tools: ToolFilter = ToolFilter()
    model: str | tuple[str, ...] = ()
    prompt: str = ""
    turn_limit: Annotated[int, Bounds(1)] = 500
    token_budget: Annotated[int, Bounds(1)] | None = None
    policy_timeout: Annotated[float, Bounds(0.001, 3600)] = 10.0
    store: Literal["disk", "memory"] = "disk"


@attrs.frozen
class Preset:
    """A merged preset. `name` finds it again: it is a plain name, or an absolute path."""

    name: str
    settings: Settings
    document: Document
    files: tuple[Path, ...]  # Its own, then those that it extends.


def load_preset(reference: str | os.PathLike[str], home: Path) -> Preset:
    """Load a preset by name or by path, or raise `ConfigError`."""
    path = _locate(reference, home, Path(), [])
    if path is None:
        raise ConfigError(_not_found(os.fspath(reference), home))
    files: list[Path] = []
    document = _read(path, home, files)
    return Preset(str(path) if _is_path(reference) else path.stem, document.structure(Settings), document, tuple(files))


def _read(path: Path, home: Path, chain: list[Path]) -> Document:
    chain.append(path)
    document = read_yaml(path)
    parent = document.structure(Settings).extends
    if parent is None:
        return document.merged_over(_DEFAULTS)
    parent_path = _locate(parent, home, path.parent, chain)
    if parent_path is None:
        raise document.error(_not_found(parent, home), "extends")
    if parent_path in chain:
        raise document.error(f"goes in a circle: {' -> '.join(each.name for each in [*chain, parent_path])}", "extends")
    if len(chain) == MAX_CHAIN:
        raise document.error(f"makes a chain of more than {MAX_CHAIN} presets", "extends")
    if not parent_path.is_file():
        raise document.error(f"there is no file {parent_path}", "extends")
    base = _read(parent_path, home, chain)
    inherited = {key: value for key, value in base.value.items() if key not in _NOT_INHERITED}
    return document.merged_over(Document(inherited, base.origins))


def _is_path(reference: str | os.PathLike[str]) -> bool:
    return not isinstance(reference, str) or reference.lower().endswith(SUFFIXES) or Path(reference).name != reference


def _locate(reference: str | os.PathLike[str], home: Path, folder: Path, chain: list[Path]) -> Path | None:
    """A name skips the files in *chain*, so that a user's `coding` can extend the shipped `coding`."""
    if _is_path(reference):
        return (folder / os.path.expanduser(os.fspath(reference).replace("\0", ""))).resolve()  # noqa: PTH111 (Path's raises)
    name, circular = str(reference).lower(), None
    for path in preset_files(home):
        if path.stem.lower() == name:
            if path not in chain:
                return path
            circular = path
    return circular or next((path for path in preset_files(home) if name in _aliases(path)), None)


def _aliases(path: Path) -> list[str]:
    try:
        return [alias.lower() for alias in read_yaml(path).structure(Settings).aliases]
    except ConfigError:
        return []  # A broken preset is reported when it is used or listed.


def _not_found(name: str, home: Path) -> str:
    known = sorted({path.stem for path in preset_files(home)})
    return f"there is no preset {name!r} (name a file by its path, such as ./{name}.yaml); {suggest(name, known)}"


def preset_files(home: Path) -> Iterator[Path]:
    """The user's presets, ours, then those of other packages, which are imported only if the search gets that far."""
    shipped = Path(__file__).with_name("shipped_presets")
    if not shipped.exists():  # An editable install reads the checkout.
        shipped = Path(__file__).parents[2] / "presets"
    yield from _files_in(home / "presets")
    yield from _files_in(shipped)
    for path in bundled_presets():
        yield from _files_in(path) if path.is_dir() else [path.resolve()]


def known_presets(home: Path) -> Iterator[dict[str, Any]]:
    """Each preset that can be named, with its description or else its `error`."""
    seen = set()
    for path in preset_files(home):
        if path.stem.lower() not in seen:
            seen.add(path.stem.lower())
            about = {"name": path.stem, "path": str(path), "title": "", "description": "", "aliases": (), "error": None}
            try:
                settings = load_preset(path, home).settings
                yield about | {
                    "title": settings.title,
                    "description": settings.description,
                    "aliases": settings.aliases,
                }
            except ConfigError as error:
                yield about | {"error": error.message}


def _files_in(folder: Path) -> list[Path]:
    return sorted(path.absolute() for path in folder.glob("*") if path.suffix.lower() in SUFFIXES)
