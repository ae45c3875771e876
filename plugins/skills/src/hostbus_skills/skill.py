"""Reading one SKILL.md. What makes it unusable is an error; what only strays from the format is a warning."""

import json
import re
from pathlib import Path

import attrs
from ruamel.yaml import YAML, MappingNode, ScalarNode
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError

from hostbus import ConfigError, describe

MAX_BYTES = 256 << 10
MAX_FRONT_MATTER = 32_000
MAX_NAME = 64
MAX_DESCRIPTION = 1024
_PARTS = re.compile(r"(?ms)\A(\s*^---[ \t]*\n.*?)^---[ \t]*$(.*)")
# Not YAML, but other agents accept both, so many published skills have them.
_UNQUOTED = re.compile(r"(?m)^(description: +(?=[^\s\"'|>\[{].*: )|argument-hint: +(?=\[))(.*)")
_is_regular_name = re.compile(r"[^\W_]+(-[^\W_]+)*").fullmatch


@attrs.frozen(kw_only=True)
class Skill:
    name: str
    description: str
    body: str
    file: Path
    for_model: bool
    warnings: tuple[str, ...]


@attrs.frozen
class _Field:
    origin: str  # FILE:LINE
    text: str | None  # None for a list or a mapping.


def read_skill(file: Path) -> Skill:
    """Raises `ConfigError` with FILE:LINE."""
    if not (parts := _PARTS.match(_read_text(file))):
        raise ConfigError(f"{file}:1: must start with `name:` and `description:` between two lines of ---")
    if len(parts[1]) > MAX_FRONT_MATTER:
        raise ConfigError(f"{file}:1: the front matter has over {MAX_FRONT_MATTER} characters; move text to the body")
    fields = _read_fields(file, parts[1])
    name, description = (_required(file, fields, key) for key in ("name", "description"))
    if len(name) > MAX_NAME or not name.isprintable():
        raise ConfigError(f"{fields['name'].origin}: name: must be at most {MAX_NAME} printable characters")
    warnings = []
    if name != name.lower() or not _is_regular_name(name):
        warnings.append(f"{fields['name'].origin}: name: should be lowercase words joined by single hyphens")
    elif name != file.parent.name:
        warnings.append(f"{fields['name'].origin}: name: should be that of its folder, {file.parent.name}")
    if len(description) > MAX_DESCRIPTION:
        warnings.append(f"{fields['description'].origin}: description: is cut after {MAX_DESCRIPTION} characters")
    opt_out = fields.get("disable-model-invocation")
    return Skill(
        name=name,
        description=description[:MAX_DESCRIPTION],
        body=parts[2].strip(),
        file=file,
        for_model=not opt_out or str(opt_out.text).lower() != "true",
        warnings=tuple(warnings),
    )


def _read_text(file: Path) -> str:
    try:
        if not file.is_file():  # A pipe would never end.
            raise ConfigError(f"{file}:1: is not a file, or is a link to nothing")
        if file.stat().st_size > MAX_BYTES:
            raise ConfigError(f"{file}:1: is larger than {MAX_BYTES} bytes; move the details to other files")
        data = file.read_bytes()
        return re.sub(r"\r\n?", "\n", data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError as error:
        raise ConfigError(f"{file}:{data.count(b'\n', 0, error.start) + 1}: is not UTF-8; save it as UTF-8") from None
    except OSError as error:
        raise ConfigError(f"{file}:1: cannot be read: {error.strerror}") from None


def _read_fields(file: Path, front_matter: str) -> dict[str, _Field]:
    try:
        root = _compose(front_matter)
    except MarkedYAMLError as error:
        # What was left unfinished is noticed only on a later line.
        is_unfinished = re.search("stream end|end of stream|could not find", str(error.problem))
        mark = (is_unfinished and error.context_mark) or error.problem_mark
        problem = ", ".join(filter(None, [error.context, error.problem]))
        raise ConfigError(f"{file}:{mark.line + 1 if mark else 1}: not valid YAML: {problem}") from None
    except ReaderError as error:
        line = front_matter.count("\n", 0, error.position) + 1
        raise ConfigError(f"{file}:{line}: not valid YAML: it has a control character") from None
    except (YAMLError, ValueError, OverflowError, RecursionError) as error:
        raise ConfigError(f"{file}:1: not valid YAML: {describe(error)}") from None
    fields: dict[str, _Field] = {}
    for key, value in root.value if isinstance(root, MappingNode) else ():
        if not isinstance(key, ScalarNode):
            continue
        origin = f"{file}:{key.start_mark.line + 1}"
        if earlier := fields.get(name := key.value.lower()):
            raise ConfigError(f"{origin}: {name}: repeated key; it is first set at {earlier.origin}")
        fields[name] = _Field(origin, " ".join(value.value.split()) if isinstance(value, ScalarNode) else None)
    return fields


def _compose(text: str) -> object:
    """Nodes, not values: they know their lines, and no tag or alias is acted on."""
    try:
        return _parser().compose(text)
    except MarkedYAMLError:
        return _parser().compose(_UNQUOTED.sub(lambda line: f"{line[1]}'{line[2].replace("'", "''")}'", text))


def _parser() -> YAML:
    return YAML(typ="safe", pure=True)


def _required(file: Path, fields: dict[str, _Field], key: str) -> str:
    if key not in fields:
        raise ConfigError(f"{file}:1: {key}: is required")
    if not (text := fields[key].text):
        raise ConfigError(f"{fields[key].origin}: {key}: must be text, and not empty")
    return text
