"""A rule, `TOOL` or `TOOL(PATTERN)`, and how well it fits a step."""

import re
import shlex
from collections.abc import Iterator
from functools import cached_property

import attrs

from hostbus import Session

from . import paths
from .steps import Command, File, Step, Unclear
from .wildcards import ANY, BREAK, MARKS, Fit, matches, might_match

_SHAPE = re.compile(r"([A-Za-z0-9_.:*-]+)(?:\((.*)\))?", re.DOTALL)
_QUOTED = re.compile(r"""\\.|'[^']*'|"[^"]*\"""")
_VANISHING = re.compile(f"{BREAK}?{ANY}{BREAK}?")
_MAX_OPTIONS = 32
_MAX_PATH = 4096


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

    def fit(self, tool: str, step: Step | None, session: Session) -> Fit:
        """*step* is `None` for a call that has neither a command nor a path."""
        if self.pattern is None:
            return Fit.YES if self.names(tool) else Fit.NO
        match step:
            case File() if self.tool == step.access or (self.names(tool) and not step.redirected):
                if self.restricts:
                    return paths.fit(paths.widened(self.pattern, session.workspace), step.path, session)
                return Fit.YES if paths.is_allowed(self.pattern, step.path, session) else Fit.NO
            case Command() if self.names(tool):
                return self._fit_command(step)
            case Command() if self.tool == "read" and self.restricts:  # Such as `cat .env`.
                patterns = paths.widened(self.pattern, session.workspace)
                named = {word for word in step.words[1:] if len(word) < _MAX_PATH}
                return Fit.MAYBE if any(paths.fit(patterns, word, session) == Fit.YES for word in named) else Fit.NO
            case Unclear() if self.names(tool) or self.tool in ("read", "write"):
                return Fit.MAYBE
        return Fit.NO

    @cached_property
    def _command_pattern(self) -> str:
        """Not worked out in `parse`, since a pattern for a path need not be a command's words."""
        return BREAK.join(shlex.split(self.pattern or ""))

    def _fit_command(self, command: Command) -> Fit:
        whole = self._command_pattern
        patterns = {whole, whole.removesuffix(f"{BREAK}*")}
        sure = [(*command.variables, *command.words)]
        possible = []
        if self.restricts and command.words:
            program, *arguments = command.words
            keeps_folder = ANY in program or "/" in whole.partition(BREAK)[0]
            name = program if keeps_folder else program.rpartition("/")[2]
            sure = [(name, *arguments), (*command.variables, name, *arguments)]
            possible = [(name, *rest) for rest in _past_options(arguments)]
        if any(matches(each, BREAK.join(words)) for each in patterns for words in sure):
            return Fit.YES
        texts = (_VANISHING.sub(ANY, BREAK.join(words)) for words in (*sure, *possible))
        return Fit.MAYBE if any(might_match(each, text) for text in texts for each in patterns) else Fit.NO


def _past_options(arguments: list[str]) -> Iterator[list[str]]:
    """What may follow the leading options, as `push` does in `git -C app push`. Any of them may take a value."""
    for index, word in enumerate(arguments):
        if index == _MAX_OPTIONS:
            yield [ANY]
            return
        if not word.startswith("-") and not (index and arguments[index - 1].startswith("-")):
            return
        yield arguments[index + 1 :]
