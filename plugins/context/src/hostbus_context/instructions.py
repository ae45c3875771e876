"""Finding and reading AGENTS.md files."""

import json
from pathlib import Path

from hostbus import ConfigError, Session
lazy from hostbus_sandbox import boundary_of

FILE_NAME = "AGENTS.md"
MAX_BYTES = 256 << 10


def read_instructions(session: Session) -> list[str]:
    """The user's own, then the project's from its root down to the workspace, so that the nearest comes last."""
    workspace = session.workspace
    root = next((folder for folder in (workspace, *workspace.parents) if (folder / ".git").exists()), workspace)
    folders = [folder for folder in (*reversed(workspace.parents), workspace) if folder.is_relative_to(root)]
    paths = [path for folder in folders if (path := _file_in(folder))]
    for path in paths:
        if not path.resolve().is_relative_to(root):  # A cloned repository must not send the user's files to a model.
            raise ConfigError(f"{path} links to {path.resolve()}, outside the project. Replace it with a copy.")
        if path.is_symlink() and boundary_of(session).is_hidden(path.resolve()):  # A command could have made the link.
            raise ConfigError(f"{path} links to {path.resolve()}, which the sandbox hides. Remove the link.")
    texts = {path: _read(path) for path in filter(None, [_file_in(session.host.home), *paths])}
    return [f"Instructions from {path}:\n\n{text}" for path, text in texts.items() if text]


def _file_in(folder: Path) -> Path | None:
    return min((path for path in folder.glob(FILE_NAME, case_sensitive=False) if path.is_file()), default=None)


def _read(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ConfigError(f"{path} is larger than {MAX_BYTES} bytes. Shorten it, and let it name other files.")
        with path.open("rb") as file:
            encoding = json.detect_encoding(file.read(4))
        return path.read_text(encoding).strip()
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}") from None
