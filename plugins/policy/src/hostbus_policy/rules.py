"""A rule, `TOOL` or `TOOL(PATTERN)`, and how well it fits a step."""

import os
import re
import shlex
from collections.abc import Iterator
from enum import IntEnum
from pathlib import Path

import attrs

from .steps import Command, File, Step, Unclear
from .wildcards import ANY, BREAK, MARKS, UNKNOWN, matches, might_match

_SHAPE = re.compile(r"([A-Za-z0-9_.:*-]+)(?:\((.*)\))?", re.DOTALL)
_QUOTED = re.compile(r"""\\.|'[^']*'|"[^"]*\"""")
_VANISHING = re.compile(f"{BREAK}?{ANY}{BREAK}?")
_MAX_OPTIONS = 32


class Fit(IntEnum):
    NO = 0
    MAYBE = 1
    YES = 2


@attrs.frozen
class Rule:
    """A rule that *restricts* (deny, ask) is read widely, and one that allows narrowly."""

    text: str
    tool: str
    pattern: str | None
    restricts: bool

    @classmethod
    def parse(cls, text: str, restricts: bool) -> Rule:
        shape = _SHAPE.fullmatch(text.strip())
        if not shape or MARKS.search(text) or (shape[2] is not None and not shape[2].strip()):
            raise ValueError("write TOOL or TOOL(PATTERN), such as `write` or `bash(git push *)`")
        rule = cls(text, shape[1].lower(), shape[2] and shape[2].strip(), restricts)
        if rule.tool == "bash":
            rule.check_command()
        return rule

    def check_command(self) -> None:
        """Refuse a pattern that no single command could match."""
        bare = _QUOTED.sub("", self.pattern or "")
        if re.search(r"""['"\\]""", bare):
            raise ValueError("a quote is not closed")
        if found := re.search(r"[|&;<>()$`\n]", bare):
            raise ValueError(f"a pattern matches one command's words, so it cannot hold {found[0]!r} unquoted")

    def names(self, tool: str) -> bool:
        return matches(self.tool, tool.lower())

    def fit(self, tool: str, step: Step | None, workspace: Path) -> Fit:
        """*step* is `None` for a call that has neither a command nor a path."""
        if self.pattern is None:
            return Fit.YES if self.names(tool) else Fit.NO
        match step:
            case File() if self.tool == step.access or (self.names(tool) and not step.redirected):
                return self._fit_path(self.pattern, step.path, workspace)
            case Command() if self.names(tool):
                return self._fit_command(self.pattern, step)
            case Unclear() if self.names(tool):
                return Fit.MAYBE
        return Fit.NO

    def _fit_command(self, pattern: str, command: Command) -> Fit:
        whole = BREAK.join(shlex.split(pattern))
        patterns = {whole, whole.removesuffix(f"{BREAK}*")}
        sure = [(*command.variables, *command.words)]
        possible = []
        if self.restricts and command.words:
            program, *arguments = command.words
            for name in {program, program if ANY in program else program.rpartition("/")[2]}:
                sure.append((name, *arguments))
                possible += [(name, *rest) for rest in _past_options(arguments)]
        if any(matches(each, BREAK.join(words)) for each in patterns for words in sure):
            return Fit.YES
        texts = (_VANISHING.sub(ANY, BREAK.join(words)) for words in (*sure, *possible))
        return Fit.MAYBE if any(might_match(each, text) for text in texts for each in patterns) else Fit.NO

    def _fit_path(self, pattern: str, path: str, workspace: Path) -> Fit:
        is_known = not UNKNOWN.search(path)
        if not self.restricts:
            if not is_known:
                return Fit.NO
            real, inside = _real(path, workspace), os.path.join(workspace, "")
            if "/" not in pattern and real.startswith(inside) and matches(pattern, os.path.basename(real)):
                return Fit.YES
            return Fit.YES if any(matches(each, real) for each in _anchored(pattern, workspace)) else Fit.NO
        patterns = {each.casefold() for each in _restricting(pattern, workspace)}
        if is_known:
            paths = {_absolute(path, workspace).casefold(), _real(path, workspace).casefold()}
        else:  # An unknown part may hold `../`, so nothing before it counts.
            paths = {ANY + UNKNOWN.split(path)[-1].casefold()}
        if any(matches(each, text) for each in patterns for text in paths):
            return Fit.YES
        return Fit.MAYBE if any(might_match(each, text) for each in patterns for text in paths) else Fit.NO


def _past_options(arguments: list[str]) -> Iterator[list[str]]:
    """What may follow the leading options, as `push` does in `git -C app push`. Any of them may take a value."""
    for index, word in enumerate(arguments):
        if index == _MAX_OPTIONS:
            yield [ANY]
            return
        if not word.startswith("-") and not (index and arguments[index - 1].startswith("-")):
            return
        yield arguments[index + 1 :]


def _absolute(path: str, workspace: Path) -> str:
    return os.path.normpath(os.path.join(workspace, os.path.expanduser(path)))


def _real(path: str, workspace: Path) -> str:
    return os.path.realpath(os.path.join(workspace, os.path.expanduser(path)))


def _anchored(pattern: str, workspace: Path) -> set[str]:
    whole = _absolute(pattern + "*" * pattern.endswith("/"), workspace)
    return {whole, whole.replace("/**/", "/")}


def _restricting(pattern: str, workspace: Path) -> set[str]:
    """Also a bare name in any folder, wherever the pattern's own links lead, and all that a matching folder holds."""
    pattern = pattern.rstrip("/") or "/"
    patterns = _anchored(pattern, workspace)
    patterns |= {os.path.realpath(each) for each in patterns}
    if "/" not in (name := pattern.removeprefix("**/")):
        patterns.add(f"*/{name}")
    return patterns | {os.path.join(each, "*") for each in patterns}
