"""What commands take alike: their shared options, and a tool's arguments."""

from collections.abc import Mapping, Sequence
from typing import Any

import click

lazy from hostbus import ConfigError, JsonText, ToolError, strict_json


def _not_empty(context: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
    if value == "":  # An unset shell variable must not fall back to the default.
        raise click.BadParameter("it is empty")
    return value


json_option = click.option("--json", "as_json", is_flag=True, help="Print one line of JSON.")
preset_option = click.option("--preset", metavar="NAME|PATH", callback=_not_empty, help="The preset to load.")
limit_option = click.option(
    "--limit", type=click.IntRange(1, 2**53), default=50, show_default=True, help="How many of the newest."
)
session_option = click.option("--session", "session_id", metavar="ID", help="The session to open or create.")
model_option = click.option("--model", "models", metavar="PROVIDER:NAME", multiple=True, help="Repeat it to fail over.")


def arguments_from(words: Sequence[str], schema: Mapping[str, Any]) -> object:
    if len(words) == 1 and (words[0].lstrip("\ufeff \t\r\n").startswith(("{", "[")) or "=" not in words[0]):
        return JsonText(words[0].removeprefix("\ufeff"))
    arguments: dict[str, Any] = {}
    for word in words:
        name, equals, text = word.partition("=")
        if not equals or name in arguments:
            raise ConfigError(f"{word!r} is not a new NAME=VALUE. Give one quoted JSON object, or such pairs.")
        arguments[name] = _value(text, schema.get("properties", {}).get(name, {}))
    return arguments


def _value(text: str, schema: Mapping[str, Any]) -> Any:
    """Text stays text wherever the parameter takes it, so that `content=123` is not a number."""
    if any(option.get("type") == "string" for option in schema.get("anyOf", [schema])):
        return text
    try:
        return strict_json.parse(text)
    except ToolError:
        return text
