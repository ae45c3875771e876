"""Keeping a value text in a shell command: how to quote it depends on the quotes that it stands in."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import takewhile

from tree_sitter import Node

from hostbus_policy import TooCostly, bash_tree

type Quote = Callable[[str], str]

MAX_WORDS = 200  # Each reference is checked against the words before it.
_STAND_IN = b"value"
_CODE_PLACES = frozendict(
    heredoc_body="a here-document; pipe it in with printf %s",
    heredoc_start="the name of a here-document",
    comment="a comment",
    command_name="the place of a program's name",
    expansion="${...}",
    variable_name="a variable's name; write ${name} before it",
    ansi_c_string="$'...'",
    regex="a pattern",
)
_NUMBER_TESTS = (b"-eq", b"-ne", b"-lt", b"-le", b"-gt", b"-ge", b"-v")  # [[ ]] evaluates their operands.
_EVALUATED_VARIABLES = b"RANDOM SRANDOM SECONDS OPTIND HISTCMD BASHPID MAILCHECK PS4 ENV BASH_ENV".split()
_BUILTIN_PREFIX = re.compile(rb"\A(?:(?:builtin|command|time|-p) )+")
_SHELL = rb"(?:\A|[ /])(?:(?:ba|da|z|k)?sh|\$\{?(?:SHELL|BASH)\}?)"
_ends_before_code = re.compile(rb"\A(?:eval|let|trap) |%s (?:[-+\w]+ )*-\w*c\w* (?:[-+]\S* )*\Z" % _SHELL).search
_ends_before_name = re.compile(rb"read .*|(?:printf|test(?: .*)?) -v ").fullmatch
_ends_before_format = re.compile(rb"printf (?:-v \S+ )?(?:-- )?").fullmatch
_is_type_option = re.compile(rb"-\w*[iaAn]").match


def _in_single_quotes(text: str) -> str:
    return text.replace("'", "'\\''")


def _outside_quotes(text: str) -> str:
    """Unlike shlex.quote it always quotes, since a bare `A=1`, `done` or `2` can be syntax."""
    return f"'{_in_single_quotes(text)}'"


def _in_double_quotes(text: str) -> str:
    return f'"{_outside_quotes(text)}"'


def quotes_between(pieces: Sequence[str]) -> list[Quote | str]:
    """For each gap between the *pieces* of a command, how to quote a value there, or else the place that it is in."""
    encoded = [piece.encode() for piece in pieces]
    script = _STAND_IN.join(encoded)
    gaps = len(pieces) - 1
    try:
        nodes = _all_nodes(bash_tree(script))
    except TooCostly as error:
        return [f"a script that cannot be checked, as {error}"] * gaps
    if max([gaps, *(node.child_count for node in nodes if node.type == "command")]) > MAX_WORDS:
        return [f"a script with over {MAX_WORDS} references, or words in one command"] * gaps
    if any(_ends_too_early(node, script) for node in nodes):
        return ["a command with a here-document whose last line has more than its name"] * gaps
    evaluating_use = cache(partial(_evaluating_use, nodes))
    quotes, end = [], 0
    for piece in encoded[:-1]:
        start = end + len(piece)
        end = start + len(_STAND_IN)
        quote = _quote_at(nodes[0], start, end, evaluating_use)
        quotes.append("a place after a backslash" if piece.endswith(b"\\") else quote)
    return quotes


def _quote_at(root: Node, start: int, end: int, evaluating_use: Callable[[bytes], str | None]) -> Quote | str:
    node = root.descendant_for_byte_range(start, end)
    if root.has_error or node is None:
        return "a command whose syntax is faulty or unusual"
    for inner in _outwards(node):
        if place := _CODE_PLACES.get(inner.type) or _evaluating_place(inner) or _other_code_place(inner):
            return place
    if (name := _variable_set_by(node)) and (place := evaluating_use(name)):
        return f"the variable {name.decode()}, which is used in {place}"
    quotes = {"word": _outside_quotes, "raw_string": _in_single_quotes, "string_content": _in_double_quotes}
    return quotes.get(node.type, "a place where bash takes no quoted text")


def _outwards(node: Node | None) -> Iterator[Node]:
    while node:
        yield node
        node = node.parent


def _all_nodes(root: Node) -> list[Node]:
    nodes = [root]
    for node in nodes:
        nodes += node.children
    return nodes


def _ends_too_early(node: Node, script: bytes) -> bool:
    """The parser lets a here-document end at a name with spaces around it, where bash reads on."""
    if node.type != "heredoc_end" or node.parent is None:
        return False
    line = script[script.rfind(b"\n", 0, node.start_byte) + 1 :].partition(b"\n")[0]
    takes_tabs = any(child.type == "<<-" for child in node.parent.children)
    return (line.lstrip(b"\t") if takes_tabs else line) != (node.text or b"").strip()


def _variable_set_by(node: Node) -> bytes | None:
    for outer in takewhile(lambda each: each.type not in ("command", "do_group"), _outwards(node)):
        if outer.type in ("variable_assignment", "for_statement"):
            return outer.named_children[0].text
    return None


def _evaluating_use(nodes: Sequence[Node], variable: bytes) -> str | None:
    if variable in _EVALUATED_VARIABLES:
        return "bash's own expansions"
    uses = (each for each in nodes if each.type in ("variable_name", "word") and each.text == variable)
    return next(filter(None, (_evaluating_place(each) for use in uses for each in _outwards(use))), None)


def _words_before(node: Node) -> bytes:
    """If *node* is a command's argument, the words before it: unquoted, and each followed by one space."""
    if node.parent is None or node.parent.type != "command" or node.type.endswith("redirect"):
        return b""
    earlier = takewhile(lambda each: each != node, node.parent.children)
    words = (each.text or b"" for each in earlier if not each.type.endswith(("assignment", "redirect")))
    return _BUILTIN_PREFIX.sub(b"", b"".join(word.translate(None, b"\"'\\\n ") + b" " for word in words))


def _evaluating_place(node: Node) -> str | None:
    """Where bash runs what it finds in a value, also if that comes by way of a variable."""
    text, parent = node.text or b"", node.parent
    if node.type == "arithmetic_expansion" or (node.type == "compound_statement" and text.startswith(b"((")):
        return "arithmetic; use expr"
    if parent is None:
        return None
    if parent.type == "c_style_for_statement" and node != parent.child_by_field_name("body"):
        return "arithmetic; use expr"
    if node == parent.child_by_field_name("index") or (parent.type == "array" and text.startswith(b"[")):
        return "an array's index"
    if node.type == "declaration_command" and any(_is_type_option(child.text or b"") for child in node.children):
        return "a declaration with -i, -a, -A or -n"
    if _ends_before_code(_words_before(node)):
        return "words that a shell runs as code; pass it as an argument"
    if any(child.type == "test_operator" and child.text in _NUMBER_TESTS for child in node.children):
        test = next((each for each in _outwards(node) if each.type == "test_command"), node)
        if (test.text or b"").startswith(b"[[") or text.startswith(b"-v"):
            return "a test that evaluates it; compare numbers with [ ]"
    return None


def _other_code_place(node: Node) -> str | None:
    if node.type == "command_substitution" and (node.text or b"").lstrip().startswith(b"`"):
        return "backticks; use $(...)"
    if node.type == "file_redirect" and any(child.type == ">&" for child in node.children):
        return "the target of >&, which bash expands twice; use &>"
    words = _words_before(node)
    if _ends_before_name(words):
        return "a variable's name"
    return "the format of printf; write %s there, and the value after it" if _ends_before_format(words) else None
