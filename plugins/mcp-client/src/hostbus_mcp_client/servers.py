"""How to reach a server, as a preset or an `mcpServers` file gives it."""

import json
import os
import re
from collections import Counter
from pathlib import Path
from typing import Any, Literal

import attrs

from hostbus import ConfigError, Document
from hostbus.strict_json import MAX_TEXT_BYTES

_VARIABLE = re.compile(r"\$(\$)(?=\{)|\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")


def expanded(text: str) -> str:
    """Replace `${NAME}` and `${NAME:-default}` from our environment. `$${` stands for `${`."""

    def value(match: re.Match[str]) -> str:
        dollar, name, default = match.groups()
        if dollar:
            return dollar
        if default is not None:
            return os.environ.get(name) or default
        if name not in os.environ:
            raise ConfigError(f"the environment variable {name} is not set")
        return os.environ[name]

    return _VARIABLE.sub(value, text)


@attrs.frozen(kw_only=True)
class Server:
    """A `command` to start, or a `url` to connect to."""

    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str] = attrs.field(factory=dict, repr=False)
    cwd: str = ""
    url: str = attrs.field(default="", repr=False)
    headers: dict[str, str] = attrs.field(factory=dict, repr=False)
    type: Literal["stdio", "http", "streamable-http", "streamableHttp", "sse"] | None = None

    def __attrs_post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either `command` or `url`")
        if self.url and not self.url.lower().startswith(("http://", "https://", "${")):
            raise ValueError("`url` must start with http:// or https://")
        if self.url and (self.args or self.env or self.cwd or self.type == "stdio"):
            raise ValueError("`args`, `env`, `cwd` and the type `stdio` go with `command`, not with `url`")
        if self.command and (self.headers or self.type not in (None, "stdio")):
            raise ValueError("`headers` and any type but `stdio` go with `url`, not with `command`")

    def offers(self, tool: str) -> bool:
        return True

    def with_variables(self) -> Server:
        return attrs.evolve(
            self,
            command=expanded(self.command),
            args=tuple(map(expanded, self.args)),
            env={name: expanded(text) for name, text in self.env.items()},
            cwd=expanded(self.cwd),
            url=expanded(self.url),
            headers={name: expanded(text) for name, text in self.headers.items()},
        )


@attrs.frozen(kw_only=True)
class _SharedServer(Server):
    """With the tool filters of other clients: what a user has switched off there must not run here."""

    tools: tuple[str, ...] = ("*",)
    includeTools: tuple[str, ...] = ("*",)
    excludeTools: tuple[str, ...] = ()
    disabledTools: tuple[str, ...] = ()

    def offers(self, tool: str) -> bool:
        included = all(tool in names or "*" in names for names in (self.tools, self.includeTools))
        return included and tool not in (*self.excludeTools, *self.disabledTools)


def read_servers(path: Path) -> dict[str, Server]:
    """The servers of a file that other clients may share, so keys that are theirs alone are passed over."""
    match _read_json(path):
        case {"mcpServers": dict(entries)}:
            key = "mcpServers"
        case {"servers": dict(entries)}:
            key = "servers"
        case _:
            raise ConfigError(f'{path} has no servers; expected {{"mcpServers": {{"NAME": {{"command": ...}}}}}}')
    ours = {name: _our_keys(entry) for name, entry in entries.items() if not _is_switched_off(entry)}
    return dict(Document({key: ours}, {(): str(path)}).structure(dict[str, dict[str, _SharedServer]])[key])


def _read_json(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_TEXT_BYTES + 1)
        if len(data) > MAX_TEXT_BYTES:
            raise ConfigError(f"{path} is larger than {MAX_TEXT_BYTES} bytes")
        return json.loads(data, object_pairs_hook=_without_repeats)
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid JSON: {error}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).most_common(1):
        if count > 1:
            raise ValueError(f"the key {key!r} is repeated")
    return dict(pairs)


def _is_switched_off(entry: object) -> bool:
    return isinstance(entry, dict) and (entry.get("disabled") is True or entry.get("enabled") is False)


def _our_keys(entry: object) -> object:
    if not isinstance(entry, dict):
        return entry
    return {key: value for key, value in entry.items() if key in attrs.fields_dict(_SharedServer) and value is not None}
