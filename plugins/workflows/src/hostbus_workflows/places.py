"""Where a shell script would run a value as code, however it is quoted: in its own place, or in one that it reaches."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import attrs
from tree_sitter import Node

from .programs import ends_before_code, ends_before_script_file, runs_its_input

type _Carrier = bytes | tuple[str, Node]  # A variable, or the "input" or "output" of a part of the script.

_UNQUOTABLE_PLACES = frozendict(
    heredoc_body="a here-document; pipe it in with printf %s",
    heredoc_start="the name of a here-document",
    comment="a comment",
    expansion="${...}",
    variable_name="a variable's name; write ${name} before it",
    ansi_c_string="$'...'",
    regex="a pattern",
)
_NUMBER_TESTS = (b"-eq", b"-ne", b"-lt", b"-le", b"-gt", b"-ge", b"-v")  # [[ ]] evaluates their operands.
_EVALUATED_VARIABLES = b"RANDOM SRANDOM SECONDS OPTIND HISTCMD BASHPID MAILCHECK PS4 BASH_ENV".split()
_BUILTIN_PREFIX = re.compile(rb"\A(?:(?:builtin|command|time|-p) )+")
_sets_by_printf = re.compile(rb"printf -v (\w+)").match
_ends_before_name = re.compile(rb"read (?!.*-[ers]*[pdi] \Z).*|(?:printf|test(?: .*)?) -v ").fullmatch
_ends_before_format = re.compile(rb"printf (?:-v \S+ )?(?:-- )?").fullmatch
_reads_variables = re.compile(rb"(?:read|mapfile|readarray) ").match
_gives_input = re.compile(rb"\d*<(?:<|\s*<\()").match
_evaluates_its_variable = re.compile(rb"\s*\$\{(?:!\w+(?![\w\[*@])|\w+@P)").match
_is_type_option = re.compile(rb"-\w*[iaAn]").match


@attrs.frozen
class _Surroundings:
    """What holds for all that is inside a node. Each place is the innermost of its kind, in words."""

    evaluating: str | None = None  # It runs a value, and a variable that is only named.
    running: str | None = None  # It runs a value, and a variable that is expanded.
    unquotable: str | None = None  # It runs only a value that is written there.
    variable: bytes | None = None  # The one that is being set.
    in_double_brackets: bool = False


class Places:
    """It follows values through variables, pipes and redirections, whatever the order of the commands."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        """*nodes* are all of the script's, parents first. One pass is enough, where `Node.parent` is a search."""
        self._around = {nodes[0]: _Surroundings()}
        self._sources: defaultdict[_Carrier, list[_Carrier]] = defaultdict(list)
        self._reached: dict[_Carrier, str] = dict.fromkeys(_EVALUATED_VARIABLES, "bash's own expansions")
        for node in nodes:
            self._visit(node)
        carriers = list(self._reached)
        for carrier in carriers:  # It grows by whatever flows into one.
            for source in self._sources[carrier]:
                if source not in self._reached:
                    self._reached[source] = self._reached[carrier]
                    carriers.append(source)

    def code_place(self, value: Node) -> str | None:
        """The place that would run *value*, or `None` if it stays text."""
        around = self._around[value]
        if place := around.unquotable or around.running or around.evaluating or self._reached.get(("output", value)):
            return place
        if around.variable and (place := self._reached.get(around.variable)):
            return f"the variable {around.variable.decode()}, which reaches {place}"
        return None

    def _flow(self, source: _Carrier, target: _Carrier) -> None:
        self._sources[target].append(source)

    def _visit(self, node: Node) -> None:
        words = b""
        for child in node.children:
            is_word = node.type == "command" and not child.type.endswith(("assignment", "redirect"))
            around = self._around[child] = _inside(child, node, self._around[node], words if is_word else b"")
            if is_word:
                words = _BUILTIN_PREFIX.sub(b"", words + _text(child).translate(None, b"\"'\\\n\t ") + b" ")
            self._flow(("input", node), ("input", child))
            self._flow(("output", child), ("output", node))
            if child.type.endswith("redirect") and _gives_input(_text(child)):
                self._flow(("output", child), ("input", node))
            if child.type in ("variable_name", "word"):
                self._use(child, around, is_expanded=node.type in ("simple_expansion", "expansion", "subscript"))
        if node.type == "pipeline":
            for left, right in pairwise(node.children):
                self._flow(("output", left), ("input", right))
                self._flow(("input", left), ("input", right))
        elif runs_its_input(words):
            self._reached["input", node] = "input that a program runs as code; pass it as an argument"
        elif _reads_variables(words):
            for variable in (*words.split()[1:], b"REPLY", b"MAPFILE"):
                self._flow(("input", node), variable)

    def _use(self, name: Node, around: _Surroundings, *, is_expanded: bool) -> None:
        if place := around.evaluating or (is_expanded and around.running):
            self._reached.setdefault(_text(name), place)
        if is_expanded:
            self._flow(_text(name), ("output", name))
            if around.variable:
                self._flow(_text(name), around.variable)


def _text(node: Node) -> bytes:
    return node.text or b""


def _inside(node: Node, parent: Node, around: _Surroundings, words: bytes) -> _Surroundings:
    """If *node* is a command's argument, *words* are those before it: unquoted, and each followed by one space."""
    in_double_brackets = _text(node).startswith(b"[[") if node.type == "test_command" else around.in_double_brackets
    return _Surroundings(
        _evaluating_place(node, parent, words, in_double_brackets) or around.evaluating,
        _running_place(node, words) or around.running,
        _unquotable_place(node, words) or around.unquotable,
        _variable_being_set(node, words, around.variable),
        in_double_brackets,
    )


def _variable_being_set(node: Node, words: bytes, outer: bytes | None) -> bytes | None:
    if node.type in ("variable_assignment", "for_statement"):
        return _text(node.named_children[0]).partition(b"[")[0]
    if found := _sets_by_printf(words):
        return found[1]
    return None if node.type in ("command", "do_group") else outer  # What a program prints is its own.


def _evaluating_place(node: Node, parent: Node, words: bytes, in_double_brackets: bool) -> str | None:
    if node.type == "arithmetic_expansion" or (node.type == "compound_statement" and _text(node).startswith(b"((")):
        return "arithmetic; use expr"
    if parent.type == "c_style_for_statement" and node != parent.child_by_field_name("body"):
        return "arithmetic; use expr"
    if node == parent.child_by_field_name("index") or (parent.type == "array" and _text(node).startswith(b"[")):
        return "an array's index"
    if node.type == "declaration_command" and any(_is_type_option(_text(child)) for child in node.children):
        return "a declaration with -i, -a, -A or -n"
    if words.startswith((b"eval ", b"let ")):
        return "the words of eval or let"
    tests_number = any(child.type == "test_operator" and child.text in _NUMBER_TESTS for child in node.children)
    if tests_number and (in_double_brackets or _text(node).startswith(b"-v")):
        return "a test that evaluates it; compare numbers with [ ]"
    return None


def _running_place(node: Node, words: bytes) -> str | None:
    if node.type == "command_name":
        return "the place of a program's name"
    if node.type == "expansion" and _evaluates_its_variable(_text(node)):
        return "${!name} or ${name@P}"
    if node.type == "file_redirect" and any(child.type == ">&" for child in node.children):
        return "the target of >&, which bash expands twice; use &>"
    if ends_before_code(words) or (node.type == "process_substitution" and ends_before_script_file(words)):
        return "words that a program runs as code; pass it as an argument or as input"
    return "a variable's name" if _ends_before_name(words) else None


def _unquotable_place(node: Node, words: bytes) -> str | None:
    if node.type == "command_substitution" and _text(node).lstrip().startswith(b"`"):
        return "backticks; use $(...)"
    if _ends_before_format(words):
        return "the format of printf; write %s there, and the value after it"
    return _UNQUOTABLE_PLACES.get(node.type)
