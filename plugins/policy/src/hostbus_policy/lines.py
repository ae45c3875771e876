"""Every step that a shell line could take, in any branch or function."""

import re
from collections import defaultdict
from collections.abc import Iterator

import attrs
from tree_sitter import Node

from .steps import Command, File, Step, Unclear
from .syntax import (
    PLAIN_EXPANSION,
    SIMPLE_COMMANDS,
    TooCostly,
    descendants,
    heredoc_text,
    is_expression,
    parse,
    text_of,
)
from .wildcards import ANY, MARKS, PART, UNKNOWN
from .words import word_of
from .wrappers import Script, command_of, inner_commands

MAX_CHARACTERS = 200_000
MAX_DEPTH = 12
MAX_INNER = 200_000
_REDIRECTS = ("file_redirect", "heredoc_redirect", "herestring_redirect")
_is_reserved = re.compile(r"[!{}]|\[\[|if|then|else|elif|fi|do|done|while|until|for|case|select|function").fullmatch
_STREAMS = ("/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr")
_is_descriptor = re.compile(r"\d+|\{\w+\}").fullmatch
_is_constant = re.compile(r"\$?[\d\s()+*/%<>=!&|^~-]*").fullmatch


@attrs.define
class _Budget:
    """What a line's wrappers may still run, in characters of scripts and words of commands. They can multiply it."""

    left: int = MAX_INNER

    def covers(self, size: int) -> bool:
        if fits := size <= self.left:
            self.left -= size
        return fits


def steps_of(line: str) -> list[Step]:
    if len(line) > MAX_CHARACTERS:
        return [Unclear(f"it has over {MAX_CHARACTERS} characters")]
    steps = list(_script(line, 0, _Budget()))
    if not any(isinstance(step, Command) and _program(step) in ("cd", "pushd", "popd") for step in steps):
        return steps
    relative = [step for step in steps if isinstance(step, File) and not step.path.startswith(("/", "~"))]
    return steps + [attrs.evolve(step, path=f"{PART}/{step.path.rpartition('./')[2]}") for step in relative]


def _program(command: Command) -> str:
    first = command.words[0] if command.words else ""
    return ANY if ANY in first else first.rpartition("/")[2]


def _script(line: str, depth: int, budget: _Budget) -> Iterator[Step]:
    if MARKS.search(line):
        yield Unclear("it runs text that is not known yet" if depth else "it has control characters")
        return
    try:
        root, source, is_faithful = parse(line)
    except TooCostly as error:
        yield Unclear(str(error))
        return
    if not is_faithful:
        yield Unclear("its syntax is faulty or unusual")
    redirects: defaultdict[Node, list[Node]] = defaultdict(list)  # The grammar hangs them above their command.
    prefixes: set[Node] = set()
    for node in descendants(root):
        match node.type:
            case "redirected_statement":
                own = [child for child in node.children if child.type in _REDIRECTS]
                if (last := _last_command(node)).type in SIMPLE_COMMANDS:
                    redirects[last] += own
                elif any(_words_after(each) for each in own):
                    yield Unclear("it has words after a redirection")
            case kind if kind in SIMPLE_COMMANDS:
                prefixes.update(node.children)
                yield from _simple_command(
                    sorted([*node.children, *redirects.pop(node, ())], key=_start), source, depth, budget
                )
            case "variable_assignment" if node not in prefixes:
                yield Command((), (word_of(node),))
            case "for_statement" if not (name := text_of(node.children[1])).islower():  # Such as PATH.
                yield Command((), (f"{name}={PART}",))
            case "file_redirect":
                yield from _file(node)
            case _ if is_expression(node):
                yield from _expression(node)


def _start(node: Node) -> int:
    return node.start_byte


def _last_command(node: Node) -> Node:
    while node.type in ("redirected_statement", "list", "pipeline", "negated_command"):
        node = node.children[0 if node.type == "redirected_statement" else -1]
    return node


def _words_after(redirect: Node) -> list[Node]:
    """The grammar takes `push` in `git > log push` for a part of the redirection."""
    words = redirect.children_by_field_name("destination")
    if not any(child.type in (">&-", "<&-") for child in redirect.children):
        words = words[1:]
    nested = (word for each in redirect.children_by_field_name("redirect") for word in _words_after(each))
    return [*words, *redirect.children_by_field_name("argument"), *nested]


def _simple_command(parts: list[Node], source: bytes, depth: int, budget: _Budget) -> Iterator[Step]:
    nodes = [word for part in parts for word in (_words_after(part) if part.type in _REDIRECTS else [part])]
    words: list[str] = []
    end = -1
    for node in nodes:
        if source[node.end_byte : node.end_byte + 1] in (b"<", b">") and _is_descriptor(text_of(node)):
            continue
        if node.start_byte == end:  # One word, which the grammar has cut in two.
            words[-1] += ANY
        else:
            words.append(word_of(node))
        end = node.end_byte
    redirects = [part for part in parts if part.type in _REDIRECTS]
    yield from _command(command_of(words), _input_of(redirects, source), depth, budget)


def _input_of(redirects: list[Node], source: bytes) -> str:
    """What the command reads, if the line spells it out."""
    inputs = [each for each in redirects if re.match(r"\d*<", text_of(each))]
    if len(inputs) != 1 or inputs[0].children[0].type not in ("<<", "<<-", "<<<"):
        return ANY
    if inputs[0].type == "herestring_redirect":
        return word_of(inputs[0].children[-1])
    text, expands = heredoc_text(inputs[0], source) or (ANY, False)
    return ANY if inputs[0].child_by_field_name("redirect") or (expands and re.search(r"[$`\\]", text)) else text


def _command(command: Command, standard_input: str, depth: int, budget: _Budget) -> Iterator[Step]:
    yield command
    program = _program(command)
    if UNKNOWN.search(program):
        yield Unclear("it runs a program whose name is not known yet")
    elif _is_reserved(program):
        yield Unclear(f"it has `{program}` in an unusual place")
    elif depth > MAX_DEPTH:
        yield Unclear(f"its commands are nested more than {MAX_DEPTH} deep")
    else:
        for inner in inner_commands(program, command.words[1:]):
            match inner:
                case Script(text) if budget.covers(len(script := standard_input if text is None else text)):
                    yield from _script(script, depth + 1, budget)
                case Command() if budget.covers(len(inner.words)):
                    yield from _command(inner, standard_input, depth + 1, budget)
                case Unclear():
                    yield inner
                case _:
                    yield Unclear("its wrappers run too much text")


def _file(redirect: Node) -> Iterator[Step]:
    operator = next((child.type for child in redirect.children if not child.is_named), "")
    target = redirect.child_by_field_name("destination")
    if target is None or target.type == "process_substitution" or operator.endswith("-"):
        return
    path = word_of(target)
    if path not in _STREAMS and not (operator.endswith("&") and re.fullmatch(r"\d*-?", path)):
        yield File(path, "write" if ">" in operator else "read", redirected=True)


def _expression(node: Node) -> Iterator[Step]:
    """Arithmetic, `[[ ]]` and the like can run code that a variable holds, so each needs allowing as a program does."""
    text = text_of(node)
    if node.type != "subscript" and not PLAIN_EXPANSION.fullmatch(text.lstrip()) and not _is_constant(text.lstrip()):
        yield Command(tuple(text[:200].split()))
