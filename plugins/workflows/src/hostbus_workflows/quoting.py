"""Keeping a value text in a shell command: how to quote it depends on the quotes that it stands in."""

from collections.abc import Callable, Sequence

from tree_sitter import Node

from hostbus_policy import TooCostly, bash_tree

from .places import Places

type Quote = Callable[[str], str]

MAX_WORDS = 200  # Each reference is checked against the words before it.
_STAND_IN = b"value"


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
    places = Places(nodes)
    quotes, end = [], 0
    for piece in encoded[:-1]:
        start = end + len(piece)
        end = start + len(_STAND_IN)
        quote = _quote_at(nodes[0], start, end, places)
        quotes.append("a place after a backslash" if piece.endswith(b"\\") else quote)
    return quotes


def _quote_at(root: Node, start: int, end: int, places: Places) -> Quote | str:
    node = root.descendant_for_byte_range(start, end)
    if root.has_error or node is None:
        return "a command whose syntax is faulty or unusual"
    quotes = {"word": _outside_quotes, "raw_string": _in_single_quotes, "string_content": _in_double_quotes}
    return places.code_place(node) or quotes.get(node.type, "a place where bash takes no quoted text")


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
