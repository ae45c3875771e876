"""The files that `hostbus init` adds."""

from pathlib import Path

from hostbus import ConfigError

PRESET = "hostbus.yaml"
FILES = {
    "AGENTS.md": """\
# Instructions for agents

- Follow the style of the code that is already here.
- Run the project's tests before you say that a change works.

<!-- Add what a newcomer needs: how to build and test, the layout, and what must not be changed. -->
""",
    PRESET: f"""\
# This project's preset. It is used only when named: hostbus chat --preset ./{PRESET}
extends: assistant
# model: openai:NAME
plugins:
  policy:
    ask: ["bash(git push *)"]
    deny: ["read(*.env)"]
""",
}


def add_if_missing(folder: Path, name: str) -> bool:
    """Whether the file was added. Anything of that name, in any letter case, stays as it is."""
    path = folder / name
    try:
        if any(each.name.lower() == name.lower() for each in folder.iterdir()):
            return False
        with path.open("x", encoding="utf-8") as file:
            file.write(FILES[name])
    except FileExistsError:
        return False
    except OSError as error:
        raise ConfigError(f"{path} cannot be written: {error.strerror}") from None
    return True
