"""The policy as a plugin: its settings, their checks, and the way from a call to its steps."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal
lazy from difflib import get_close_matches

import attrs

from hostbus import Ask, Call, Deny, Host, Tool, hookimpl, in_thread

from .rules import Rule
from .steps import File
from .verdicts import Rules, judge
lazy from .lines import steps_of

_ENVELOPE = "execution_bus"
_LOOKING = ("job_wait", "job_output")
_PATH_ARGUMENTS = ("file_path", "path")
_ACCESS = frozendict(read="read", grep="read", write="write", edit="write", undo_edit="write")


def _parse(setting: str, texts: Sequence[str]) -> Iterator[Rule]:
    for text in texts:
        try:
            yield Rule.parse(text, restricts=setting != "allow")
        except ValueError as error:
            raise ValueError(f"{setting!r} has the bad rule `{text}`: {error}") from None


@attrs.frozen(kw_only=True, eq=False)
class Policy:
    """Allows, asks about or denies each call by rules such as `write`, `bash(git push *)` and `read(*.env)`."""

    allow: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    default: Literal["allow", "ask", "deny"] = "ask"
    _rules: Rules = attrs.field(init=False)

    @_rules.default
    def _parse_rules(self) -> Rules:
        return {setting: list(_parse(setting, getattr(self, setting))) for setting in ("deny", "ask", "allow")}

    def _all_rules(self) -> Iterator[Rule]:
        return (rule for rules in self._rules.values() for rule in rules)

    @hookimpl(tryfirst=True)  # Tools are registered in reverse, so by now all of them are there.
    def hostbus_register_tools(self, host: Host) -> list[Tool]:
        """Refuse a rule that would silently never apply."""
        tools = {tool.name.lower(): tool for tool in host.tools}
        for rule in self._all_rules():
            try:
                _check(rule, tools, host)
            except ValueError as error:
                raise ValueError(f"the rule `{rule.text}` cannot apply: {error}") from None
        return []

    @hookimpl
    def hostbus_doctor(self, host: Host) -> list[str]:
        names = [*(tool.name for tool in host.tools), *_ACCESS.values()]
        unused = [rule for rule in self._all_rules() if not any(map(rule.names, names))]
        return [f"The rule `{rule.text}` names no tool of this preset. Correct it or remove it." for rule in unused]

    @hookimpl
    async def hostbus_pre_execute(self, call: Call) -> Deny | Ask | None:
        rules, default = self._rules, self.default
        if call.tool == _ENVELOPE and call.arguments["type"] == "request":
            # The handler's own call is judged next, so only a rule about the envelope itself applies here.
            rules = {setting: [rule for rule in rules[setting] if rule.tool == _ENVELOPE] for setting in rules}
            default = "allow"
        elif call.tool in _LOOKING or (call.tool == _ENVELOPE and call.arguments["type"] != "cancel"):
            default = "allow"
        if default == "allow" and not rules["deny"] and not rules["ask"]:
            return None
        command = call.arguments.get("command")
        if isinstance(command, str) and any(_looks_into(rule, call.tool) for each in rules.values() for rule in each):
            return await in_thread(lambda: judge(call, steps_of(command) or [None], rules, default))
        return judge(call, [_file_of(call)], rules, default)


def _looks_into(rule: Rule, tool: str) -> bool:
    return rule.pattern is not None and (rule.names(tool) or rule.tool in _ACCESS.values())


def _parameters(tool: Tool | None) -> Any:
    return tool.parameters.schema.get("properties", {}) if tool else {}


def _file_of(call: Call) -> File | None:
    for name in _PATH_ARGUMENTS:
        if name in _parameters(call.session.host.tools.get(call.tool)):
            path = call.arguments.get(name) or "."
            return File(path, _ACCESS.get(call.tool)) if isinstance(path, str) else None
    return None


def _check(rule: Rule, tools: dict[str, Tool], host: Host) -> None:
    if tool := tools.get(rule.tool):
        if "command" in _parameters(tool):
            rule.check_command()
        elif rule.pattern and not any(name in _parameters(tool) for name in _PATH_ARGUMENTS):
            raise ValueError(f"{tool.name} has no `command`, `file_path` or `path` to match; write `{tool.name}` alone")
    # A tool may be absent for good reason, as those of a server that is down are, so only a near miss is a mistake.
    elif rule.tool.isalpha() and not host.tools.registered(rule.tool):
        for meant in get_close_matches(rule.tool, tools, n=1, cutoff=0.75):
            raise ValueError(f"there is no such tool; did you mean {meant}?")
