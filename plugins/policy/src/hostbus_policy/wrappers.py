"""Programs that run another command, and how to find it among their arguments."""

import re
from collections.abc import Iterator, Sequence
from getopt import GetoptError, getopt
from itertools import takewhile

import attrs

from .steps import Command, Unclear
from .wildcards import ANY, PART, UNKNOWN


@attrs.frozen
class Script:
    """Text that a shell would parse. `None` is its standard input."""

    text: str | None


type Inner = Command | Script | Unclear


@attrs.frozen
class _Syntax:
    """Options as `getopt` takes them, and how many other words come before the command."""

    short: str = ""
    long: str = ""
    operands: int = 0


_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "ash")
_FIND_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")
_MOVING_OPTIONS = frozendict(env=("-C", "--chdir"), sudo=("-D", "--chdir", "-i", "--login"))
# An option that is left out, such as `env -S`, makes the line unclear.
_WRAPPERS = frozendict(
    builtin=_Syntax(),
    busybox=_Syntax(),
    chroot=_Syntax("", "userspec= groups= skip-chdir", operands=1),
    command=_Syntax("pvV"),
    coproc=_Syntax(),
    doas=_Syntax("nu:"),
    env=_Syntax("i0vu:C:", "ignore-environment null unset= chdir="),
    exec=_Syntax("cla:"),
    flock=_Syntax("sxenouFw:E:", "shared exclusive nonblock close timeout= wait=", operands=1),
    ionice=_Syntax("tc:n:", "class= classdata= ignore"),
    nice=_Syntax("n:0123456789", "adjustment="),
    nohup=_Syntax(),
    setsid=_Syntax("cfw", "ctty fork wait"),
    stdbuf=_Syntax("i:o:e:", "input= output= error="),
    sudo=_Syntax("AbEHknPSu:g:p:D:", "user= group= chdir= non-interactive set-home preserve-env=?"),
    taskset=_Syntax("ac", "all-tasks cpu-list", operands=1),
    time=_Syntax("pvqf:", "portability verbose quiet format="),
    timeout=_Syntax("vfpk:s:", "verbose foreground preserve-status kill-after= signal=", operands=1),
    watch=_Syntax("bcdegtn:", "interval= differences no-title"),
    xargs=_Syntax("0rtxa:d:E:I:i::L:n:P:s:", "null no-run-if-empty verbose delimiter= max-args= max-procs= replace=?"),
)
_is_assignment = re.compile(r"\w+\+?=").match


def command_of(words: Sequence[str]) -> Command:
    variables = tuple(takewhile(_is_assignment, words))
    return Command(tuple(words[len(variables) :]), variables)


def inner_commands(program: str, arguments: Sequence[str]) -> Iterator[Inner]:
    """What *program* would run. A change of folder is given as a `cd`."""
    if program in _WRAPPERS:
        yield from _wrapped(program, arguments)
    elif program in _SHELLS:
        yield from _shell(program, arguments)
    elif program == "find":
        yield from _find(arguments)
    elif program == "eval":
        yield Script(" ".join(_after_dashes(arguments)))
    elif program == "trap":
        yield from (Script(text) for text in _after_dashes(arguments)[:1] if not text.startswith("-"))
    elif program == "alias":  # It takes the words after it as arguments.
        yield from (Script(f'{word.partition("=")[2]} "$@"') for word in arguments if "=" in word)
        yield from (Script(word) for word in arguments if UNKNOWN.search(word))
    elif program in ("source", ".") and arguments:
        yield from _script_file(_after_dashes(arguments))
    elif program in ("su", "runuser", "script", "parallel"):
        yield Unclear(f"{program} runs commands in ways of its own")


def _after_dashes(arguments: Sequence[str]) -> Sequence[str]:
    return arguments[1:] if arguments and arguments[0] == "--" else arguments


def _wrapped(program: str, arguments: Sequence[str]) -> Iterator[Inner]:
    syntax = _WRAPPERS[program]
    try:
        pairs, rest = getopt(list(arguments), syntax.short, [*syntax.long.split(), "help", "version"])
    except GetoptError as error:
        yield Unclear(f"{program} has the option {error.opt!r}")
        return
    options, words = dict(pairs), rest[syntax.operands :]
    if any(ANY in word for word in arguments[: len(arguments) - len(words)]) or (words and words[0].startswith("-")):
        yield Unclear(f"where the command of {program} starts is not known")
    elif not words or (program == "command" and options.keys() & {"-v", "-V"}):
        return
    elif program == "watch":
        yield Script(" ".join(words))
    elif program != "xargs":
        if options.keys() & _MOVING_OPTIONS.get(program, ()):
            yield Command(("cd", PART))
        yield command_of(words)
    elif marks := [value or "{}" for name, value in pairs if name in ("-I", "-i", "--replace")]:
        yield Command(tuple(PART if UNKNOWN.search(marks[-1]) else word.replace(marks[-1], PART) for word in words))
    else:
        yield Command((*words, ANY))


def _shell(program: str, arguments: Sequence[str]) -> Iterator[Inner]:
    long = ["login", "noprofile", "norc", "posix", "help", "version"]
    try:
        pairs, rest = getopt([re.sub(r"^\+", "-", word) for word in arguments], "abcefhilmnprstuvxBCEHPTo:O:", long)
    except GetoptError as error:
        yield Unclear(f"{program} has the option {error.opt!r}")
        return
    options, rest = dict(pairs), list(arguments[len(arguments) - len(rest) :])
    if any(ANY in value for value in options.values()) or rest[:1] == ["-"]:
        yield Unclear(f"what {program} would run is not known")
    elif "-c" in options:
        yield Script(rest[0] if rest else ANY)  # With none, xargs or the like adds it.
    elif not options.keys() & {"--help", "--version"}:
        yield from _script_file(() if "-s" in options else rest)


def _script_file(operands: Sequence[str]) -> Iterator[Inner]:
    """A script in a file is a program like any other, and is not read."""
    if not operands or operands[0] == "/dev/stdin":
        yield Script(None)
    elif ANY in operands[0] or PART in operands[0].rpartition("/")[2] or operands[0].startswith(("/dev/", "/proc/")):
        yield Script(ANY)


def _find(arguments: Sequence[str]) -> Iterator[Inner]:
    words: list[str] | None = None
    for previous, word in zip(("", *arguments), arguments, strict=False):
        if ANY in word:
            yield Unclear("find has arguments that are not known yet")
        if words is None:
            words = [] if word in _FIND_ACTIONS else None
            if word in ("-execdir", "-okdir"):
                yield Command(("cd", PART))
        elif word == ";" or (word == "+" and previous == "{}"):
            yield Command((*words[:-1], ANY) if word == "+" else tuple(words))
            words = None
        else:
            words.append(word.replace("{}", PART))
    if words:
        yield Command(tuple(words))
