"""Keeping a value text in a shell command: how to quote it depends on the quotes that it stands in."""

import re
from collections.abc import Callable, Iterator, Sequence

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

type Quote = Callable[[str], str]

_BASH = Language(tree_sitter_bash.language())
_STAND_IN = b"value"
_CODE_PLACES = frozendict(
    heredoc_body="a here-document; pipe it in with printf %s",
    heredoc_start="the name of a here-document",
    comment="a comment",
    command_name="the place of a program's name",
    arithmetic_expansion="arithmetic",
    subscript="an array's index",
    expansion="${...}",
    variable_name="a variable's name; write ${name} before it",
    ansi_c_string="$'...'",
    regex="a pattern",
)
_NUMBER_TESTS = (b"-eq", b"-ne", b"-lt", b"-le", b"-gt", b"-ge", b"-v")  # [[ ]] evaluates their operands.
_runs_its_words = re.compile(rb"(?:eval|let|trap)\s").match
_ends_before_script = re.compile(rb"\b(?:ba|da|z|k)?sh\s+(?:[-+\w]+\s+)*-\w*c\w*\s+(?:--\s+)?\Z").search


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
    root = Parser(_BASH).parse(_STAND_IN.join(encoded)).root_node
    quotes, end = [], 0
    for piece in encoded[:-1]:
        start = end + len(piece)
        end = start + len(_STAND_IN)
        quotes.append("a place after a backslash" if piece.endswith(b"\\") else _quote_at(root, start, end))
    return quotes


def _quote_at(root: Node, start: int, end: int) -> Quote | str:
    node = root.descendant_for_byte_range(start, end)
    if root.has_error or node is None:
        return "a command whose syntax is faulty or unusual"
    for inner in _outwards(node):
        if place := _CODE_PLACES.get(inner.type) or _other_code_place(inner):
            return place
    quotes = {"word": _outside_quotes, "raw_string": _in_single_quotes, "string_content": _in_double_quotes}
    return quotes.get(node.type, "a place where bash takes no quoted text")


def _outwards(node: Node | None) -> Iterator[Node]:
    while node:
        yield node
        node = node.parent


def _other_code_place(node: Node) -> str | None:
    text, parent = node.text or b"", node.parent
    if node.type == "command_substitution" and text.lstrip().startswith(b"`"):
        return "backticks; use $(...)"
    if node.type == "compound_statement" and text.startswith(b"(("):
        return "arithmetic"
    if parent is None:
        return None
    if parent.type == "c_style_for_statement" and node != parent.child_by_field_name("body"):
        return "arithmetic"
    if parent.type == "command":
        before = (parent.text or b"")[: node.start_byte - parent.start_byte]
        if _runs_its_words(before) or _ends_before_script(before):
            return "text that a shell runs as code; pass it as an argument"
    if any(child.type == "test_operator" and child.text in _NUMBER_TESTS for child in node.children):
        test = next((each for each in _outwards(node) if each.type == "test_command"), node)
        if (test.text or b"").startswith(b"[[") or text.startswith(b"-v"):
            return "a test that evaluates it; compare numbers with [ ]"
    return None
