"""Reading a workflow, and finding its mistakes before any step runs."""

import graphlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import attrs

from hostbus import Bounds, ConfigError, Host, Invalid, Session, Tool, ToolError, read_yaml, suggest
from hostbus.strict_json import freeze
from hostbus_bus import Handler

from .templates import Location, Template, as_code, as_command, compiled, templates_in

MAX_BYTES = 256 << 10
MAX_STEPS = 1000
_is_name = re.compile(r"[A-Za-z0-9_-]{1,64}").fullmatch
_SHORTHANDS = frozendict(run=("bash", "command"), agent=("agent", "message"), acp=("acp", "prompt"))
_KINDS = ("call", *_SHORTHANDS)
_NOT_STEPS = frozendict(
    workflow="a workflow cannot run another; copy its steps in",
    execution_bus="its requestId would replay the first run; call the handler by its own name",
)


@attrs.frozen(kw_only=True)
class _WrittenStep:
    call: str | None = None
    run: str | None = None
    agent: str | None = None
    acp: str | None = None
    needs: str | list[str] = attrs.Factory(list)
    allow_failure: bool = False


@attrs.frozen(kw_only=True)
class _Written:
    name: str = ""
    description: str = ""
    inputs: dict[str, Any] = attrs.Factory(dict)
    concurrency: Annotated[int, Bounds(1, MAX_STEPS)] = 8
    steps: dict[str, dict[str, Any]]
    result: Any = None


@attrs.frozen
class Step:
    tool: str
    arguments: dict[str, Any]  # With templates.
    needs: list[str]
    allow_failure: bool
    origin: str  # FILE:LINE


@attrs.frozen
class Workflow:
    name: str
    defaults: dict[str, Any]  # `None` for an input that must be given.
    concurrency: int
    steps: dict[str, Step]
    result: Any

    def sorter(self) -> graphlib.TopologicalSorter[str]:
        sorter = graphlib.TopologicalSorter({name: step.needs for name, step in self.steps.items()})
        sorter.prepare()
        return sorter

    def inputs(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The values for a run, or `ConfigError`."""
        for name in given:
            if name not in self.defaults:
                raise ConfigError(f"The workflow has no input {name!r}; {suggest(name, list(self.defaults))}")
        if missing := [name for name, default in self.defaults.items() if default is None and name not in given]:
            raise ConfigError(f"The workflow needs a value for: {', '.join(missing)}")
        return self.defaults | dict(given)

    async def check_model(self, session: Session) -> None:
        """Raise `ConfigError` if a step would find that *session* has no model to give it."""
        for name, step in self.steps.items():
            if inherits_model(step.tool, step.arguments):
                try:
                    await session.models()
                except ConfigError as error:
                    problem = "the agent has no `with: {model: PROVIDER:NAME}`, and cannot have the session's"
                    raise ConfigError(f"{step.origin}: steps.{name}: {problem}. {error.message}") from None
                return


def inherits_model(tool: str, arguments: Mapping[str, Any]) -> bool:
    return tool == "agent" and not arguments.get("model")


def _without_blanks(mapping: Any) -> Any:
    """A key whose entries are all commented out is null in YAML."""
    return {key: item for key, item in mapping.items() if item is not None} if isinstance(mapping, dict) else mapping


def read_source(path: Path, label: str) -> str:
    """The text of the workflow at *path*, which errors call *label*."""
    try:
        if path.exists() and not path.is_file():  # Opening a FIFO would block.
            raise ConfigError(f"{label}:1: is not a file")
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        _refuse_large(len(data), label)
        return data.decode(json.detect_encoding(data))  # YAML has the same encodings and byte order marks.
    except OSError as error:
        raise ConfigError(f"{label}:1: cannot be read: {error.strerror}") from None
    except UnicodeError:
        raise ConfigError(f"{label}:1: is not Unicode text; save it as UTF-8") from None


def _refuse_large(size: int, label: str) -> None:
    if size > MAX_BYTES:
        raise ConfigError(f"{label}:1: a workflow has at most {MAX_BYTES} bytes; move long commands into scripts")


def load(source: str, label: str, host: Host | None) -> Workflow:
    """Parse *source*, or raise `ConfigError` with LABEL:LINE. With a *host*, its tools must fit the steps."""
    _refuse_large(len(source), label)
    document = read_yaml(label, text=source)
    written: _Written = attrs.evolve(document, value=_without_blanks(document.value)).structure(_Written)
    try:
        if not 0 < len(written.steps) <= MAX_STEPS:
            raise Invalid(f"a workflow has 1 to {MAX_STEPS} steps", ("steps",))
        freeze(document.value)
        known = {"inputs": written.inputs, "steps": written.steps}
        for section, names in known.items():
            for name in names:
                if not _is_name(name):
                    raise Invalid("a name is 1 to 64 of A-Z a-z 0-9 _ -", (section, name))
        steps = {}
        for name, fields in written.steps.items():
            own = _without_blanks(fields)
            given = own.pop("with", {})  # No field can have that name.
            each = attrs.evolve(document, value={"steps": {name: own}}).structure(dict[str, dict[str, _WrittenStep]])
            at = ("steps", name)
            steps[name] = _step(each["steps"][name], given, at, document.origin(at), known, host)
        result = compiled(written.result, ("result",))
        _steps_used(result, known)
        workflow = Workflow(written.name or label, written.inputs, written.concurrency, steps, result)
        workflow.sorter()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        raise document.error(f"is in a cycle: {' needs '.join(cycle)}", "steps", cycle[0]) from None
    except Invalid as problem:
        raise document.error(problem.reason, *problem.location) from None
    except ToolError:
        raise document.error("holds a value that JSON cannot, such as a lone surrogate or -0.0") from None
    return workflow


def _step(
    written: _WrittenStep, given: Any, at: Location, origin: str, known: Mapping[str, Any], host: Host | None
) -> Step:
    kinds = [kind for kind in _KINDS if getattr(written, kind) is not None]
    if len(kinds) != 1:
        raise Invalid(f"a step has exactly one of: {', '.join(_KINDS)}", at)
    if not isinstance(given, dict):
        raise Invalid("must be a mapping of arguments", (*at, "with"))
    tool, arguments, kind_at = getattr(written, kinds[0]), compiled(given, (*at, "with")), (*at, kinds[0])
    if shorthand := _SHORTHANDS.get(kinds[0]):
        text, (tool, parameter) = tool, shorthand
        if parameter in arguments:
            raise Invalid(f"is already given by `{kinds[0]}`", (*at, "with", parameter))
        arguments[parameter] = compiled(text, kind_at)
    if tool in _NOT_STEPS:
        raise Invalid(_NOT_STEPS[tool], kind_at)
    for parameter, protected in (("command", as_command), ("code", as_code)):
        if isinstance(template := arguments.get(parameter), Template):
            arguments[parameter] = protected(template)
    needs = [written.needs] if isinstance(written.needs, str) else written.needs
    for index, name in enumerate(needs):
        _require("steps", name, known, (*at, "needs", index))
    if host:
        _check_call(host, tool, arguments, kind_at)
    needs = list(dict.fromkeys([*needs, *_steps_used(arguments, known)]))
    return Step(tool, arguments, needs, written.allow_failure, origin)


def _require(section: str, name: str, known: Mapping[str, Any], at: Location) -> None:
    if name not in known[section]:
        raise Invalid(f"there is no {section[:-1]} {name!r}; {suggest(name, list(known[section]))}", at)


def _steps_used(value: Any, known: Mapping[str, Any]) -> list[str]:
    used = []
    for template in templates_in(value):
        for section, name, *_ in (reference.path for reference in template.references):
            _require(section, name, known, template.location)
            used += [name] if section == "steps" else []
    return used


def _check_call(host: Host, name: str, arguments: dict[str, Any], at: Location) -> None:
    """Of arguments that are not known yet, only the names and the fixed choices can be checked."""
    if (tool := host.tools.get(name)) is None:
        raise Invalid(host.tools.refusal(name).message, at)
    given_at = (*at[:-1], "with")
    if not any(templates_in(arguments)):
        return check_arguments(tool, arguments, given_at)
    schema = tool.parameters.schema
    parameters = schema.get("properties", {})
    for key, value in arguments.items():
        if key not in parameters and schema.get("additionalProperties") is False:
            raise Invalid(f"{name} has no such parameter; {suggest(key, list(parameters))}", (*given_at, key))
        choices = parameters[key].get("enum") if isinstance(parameters.get(key), Mapping) else None
        if choices and isinstance(value, str) and value not in choices:
            raise Invalid(f"is not a choice; {suggest(value, list(map(str, choices)))}", (*given_at, key))
    for key in schema.get("required", ()):
        if key not in arguments:
            raise Invalid("is required", (*given_at, key))
    return None


def check_arguments(tool: Tool, arguments: Mapping[str, Any], at: Location) -> None:
    """Raise `Invalid` with the location of the wrong argument, which a handler's own error does not keep."""
    parameters = tool.parameters.parameters if isinstance(tool.parameters, Handler) else tool.parameters
    try:
        parameters.bind(freeze(arguments))
    except Invalid as problem:
        raise problem.under(*at) from None
    except ToolError as error:
        raise Invalid(error.message, at) from None
