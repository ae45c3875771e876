"""A word as its program gets it: unquoted, with a mark for each part that only the shell can fill in."""

import re

from tree_sitter import Node

from .syntax import SUBSTITUTIONS, text_of
from .wildcards import ANY, MARKS, PART

_EXPANSIONS = (*SUBSTITUTIONS, "simple_expansion", "expansion")
_ANSI_ESCAPES = re.compile(r"""(?:[^\\]|\\[abfnrtv\\'"]|\\x[0-7][0-9a-fA-F]|\\[01][0-7]{2})*+""")
_UNQUOTED = re.compile(r"\\(.)|[*?]", re.DOTALL)


def word_of(node: Node) -> str:
    pieces = _pieces(node)
    if node.type == "variable_assignment":  # Its value is neither split nor matched against files.
        return "".join(_unquote(piece, globs=False) for piece in pieces).replace(ANY, PART)
    bare = "".join(re.sub(r"\\.", "x", text_of(piece)) if piece.type == "word" else "x" for piece in pieces)
    braces = bare.partition("{")[2].rpartition("}")[0]
    if "," in braces or ".." in braces or "]" in bare.partition("[")[2]:
        return re.split(r"[{\[]", "".join(map(_unquote, pieces)), maxsplit=1)[0] + ANY
    return "".join(map(_unquote, pieces))


def _pieces(node: Node) -> list[Node]:
    if node.type in ("concatenation", "command_name", "variable_assignment"):
        return [piece for child in node.children for piece in _pieces(child)]
    return [node]


def _unquote(node: Node, globs: bool = True) -> str:
    match node.type:
        case "word" | "regex" | "extglob_pattern":
            return _UNQUOTED.sub(
                lambda found: found[1].strip("\n") if found[1] else ANY if globs else found[0], text_of(node)
            )
        case "raw_string":
            return text_of(node)[1:-1]
        case "string":
            return _double_quoted(node)
        case "ansi_c_string" if _ANSI_ESCAPES.fullmatch(text := text_of(node)[2:-1]):
            value = text.encode("latin-1", "backslashreplace").decode("unicode_escape")
            return PART if MARKS.search(value) else value
        case "process_substitution" | "ansi_c_string":
            return PART
        case kind if kind in ("number", "variable_name") or not (node.is_named or kind == "$"):
            return ANY if node.children else text_of(node)
    return ANY


def _double_quoted(node: Node) -> str:
    source, position, text = node.text or b"", 1, ""
    for child in node.children:
        if child.type in _EXPANSIONS:
            text += source[position : child.start_byte - node.start_byte].decode(errors="replace")
            text += ANY if "@" in text_of(child) and child.type not in SUBSTITUTIONS else PART  # "$@" is many words.
            position = child.end_byte - node.start_byte
    text += source[position:-1].decode(errors="replace")
    return re.sub(r'\\([$`"\\])|\\\n', r"\1", text)
