"""The programs that run their words or their input as code.

Each function takes a command's *words* so far: unquoted, and each followed by one space.
"""

import re
from collections.abc import Callable, Iterator

_SHELL = rb"(?:(?:ba|da|z|k)?sh|\$\{?(?:SHELL|BASH)\}?)"
_INTERPRETER = rb"(?:python[\d.]*|node|perl|ruby)"
_SHELL_OPTIONS = rb"(?:[-+]\w*o \w+ |[-+]\S* )*+"
_SSH_VALUED = rb"-[46AaCfGgKkMNnqsTtVvXxYy]*[BbcDEeFIiJLlmOoPpRSWw] "
_SSH_OPTIONS = rb"(?:%s\S* |(?!%s)-\S* |\$\S*?(?i:opt|arg|flag|\[@)\S* )*+" % (_SSH_VALUED, _SSH_VALUED)
_SSH_HOST = rb"ssh %s(?!-)\S* " % _SSH_OPTIONS
_WRAPPERS = (b"sudo", b"doas", b"env", b"exec", b"nice", b"nohup", b"timeout", b"xargs", b"sshpass")
_is_setting = re.compile(rb"[-\d]|\w+=").match
_is_known = re.compile(rb"%s|%s|ssh|watch|su|source|\.|trap|xargs" % (_SHELL, _INTERPRETER)).fullmatch


def _programs(words: bytes) -> Iterator[bytes]:
    """The command itself, and each that another program in it could run."""
    parts, starts = words.split(b" ")[:-1], {0}
    for at, part in enumerate(parts):
        if at in starts:
            name, rest = part.rpartition(b"/")[2], parts[at + 1 :]
            starts.update(at + 1 + offset for offset in _inner_starts(name, rest))
            if _is_known(name):
                yield b" ".join([name, *rest, b""])


def _inner_starts(name: bytes, arguments: list[bytes]) -> Iterator[int]:
    """Where among its *arguments* the program *name* could find another to run. Any option may take a value."""
    if name in _WRAPPERS or name == b"ssh":
        operands = 2 if name == b"ssh" else 1
        for at, word in enumerate(arguments):
            yield at
            operands -= not (_is_setting(word) or (at and arguments[at - 1].startswith(b"-")))
            if not operands:
                return
    elif name == b"kubectl" and b"--" in arguments:
        yield arguments.index(b"--") + 1
    elif name in (b"docker", b"podman"):
        verb = next((at for at, word in enumerate(arguments) if word in (b"run", b"exec")), len(arguments))
        yield from (at for at in range(verb + 2, len(arguments)) if not arguments[at - 1].startswith(b"-"))


def _any_program(*patterns: bytes) -> Callable[[bytes], bool]:
    matches = re.compile(b"|".join(patterns)).match
    return lambda words: any(map(matches, _programs(words)))


_ends_before_shell_code = re.compile(
    rb"(?:\A|[ /])%s (?:[-+\w]+ )*-(?=\w*c)\w+ (?:[-+]\S* )*\Z" % _SHELL
).search  # Behind any program, since nothing else is written like `sh -c`.
_ends_before_other_code = _any_program(
    rb"trap |watch |su (?:\S* )*-c \Z",
    rb"%s(?!%s%s\Z)" % (_SSH_HOST, _SSH_OPTIONS, _SSH_VALUED),
    rb"python[\d.]* (?:-\S* )*-[bBdEiIOPqsSuv]*c \Z",
    rb"node (?:-\S* )*-[ep] \Z",
    rb"(?:perl|ruby) (?:-\S* )*-[aclnpsStTwW\d]*[eE] \Z",
)
ends_before_script_file = _any_program(rb"(?:%s|%s|source|\.) %s\Z" % (_SHELL, _INTERPRETER, _SHELL_OPTIONS))
runs_its_input = _any_program(
    rb"%s (?:%s(?:\Z|/dev/stdin )|(?:-\S* )*-(?=\w*s)\w+ )" % (_SHELL, _SHELL_OPTIONS),
    rb"%s (?:\Z|- )" % _INTERPRETER,
    rb"%s%s\Z" % (_SSH_HOST, _SSH_OPTIONS),
    rb"(?:source|\.) /dev/stdin ",
    rb"xargs (?:\S* )*-[Ii]\S* (?:\S* )*%s -\w*c " % _SHELL,
)


def ends_before_code(words: bytes) -> bool:
    return bool(_ends_before_shell_code(words)) or _ends_before_other_code(words)
