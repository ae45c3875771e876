"""Parsing a line. The grammar was made for editors, and reads some lines otherwise than bash does with no error.

So the tree is held against its text. Common slips are mended by rewording the line, and others cast doubt on it.
"""

import re
from collections.abc import Iterator
from itertools import count, pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

SUBSTITUTIONS = ("command_substitution", "process_substitution", "arithmetic_expansion")
SIMPLE_COMMANDS = ("command", "declaration_command", "unset_command")
# One that only reads a variable. Others, such as ${!x} and ${a[x]}, can run code that a variable holds.
PLAIN_EXPANSION = re.compile(r"\$\{#?(\w+(\[[@*\d]\])?|[@*#?])((:?[-+?]|[#%/^,])([^$`'\"\\(){}]|\$\w)*+)?\}")

MAX_PIPES = 2000  # With a syntax error, a pipeline takes the square of its length in memory.

_BASH = Language(tree_sitter_bash.language())
_MAX_PASSES = 8
_SHORT_BYTES = 1000
_PIECE_BYTES = 256
_MAX_READS_PER_BYTE = 2
_ONE_LINE = (*SIMPLE_COMMANDS, "redirected_statement", "file_redirect", "herestring_redirect", "variable_assignments")
_TEXTS = ("string", "heredoc_body", "expansion")
_EXPRESSIONS = ("expansion", "arithmetic_expansion", "test_command", "subscript", "c_style_for_statement")
_BLANKS = re.compile(rb"(?:[ \t\n]|\\\n)*+")
_CONTINUATIONS = re.compile(rb"(?:\\\n)++")
_WORD = re.compile(r"""(?:\\.|[^ \t\n'"`;&|<>()\\$]|\$(?![\w({\[@*#?!$-]))*+""", re.DOTALL)
_TOKENS = frozendict(
    word=_WORD,
    simple_expansion=re.compile(r"\s*\$(\w+|[@*#?!$-])"),
    ansi_c_string=re.compile(r"\$'(?:\\.|[^'\\])*+'", re.DOTALL),
    heredoc_start=re.compile(r"""\\?[\w.-]+|'[\w. -]+'|"[\w. -]+\""""),
)

type _Mend = tuple[int, int, bytes]


def text_of(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def descendants(root: Node, leaves: tuple[str, ...] = ()) -> Iterator[Node]:
    """In the order of the text, not entering the types in *leaves*. A long list is deep, so there is no recursion."""
    stack = [root]
    while stack:
        yield (node := stack.pop())
        if node is root or node.type not in leaves:
            stack += reversed(node.children)


def is_expression(node: Node) -> bool:
    return node.type in _EXPRESSIONS or (node.type == "compound_statement" and node.children[0].type == "((")


def heredoc_text(redirect: Node, source: bytes) -> tuple[str, bool] | None:
    """The lines of a here-document, and whether they are expanded. `None` if bash would end it elsewhere."""
    parts = {child.type: child for child in redirect.children}
    if not parts.keys() >= {"heredoc_start", "heredoc_body", "heredoc_end"}:
        return None
    start, end = text_of(parts["heredoc_start"]), parts["heredoc_end"].end_byte
    delimiter = start.strip("\\'\"")
    first = source.find(b"\n", parts["heredoc_start"].end_byte) + 1
    if not first or source[first : parts["heredoc_body"].start_byte].strip():
        return None
    text = source[first:end].decode(errors="replace")
    if expands := delimiter == start:
        text = re.sub(r"(\\\\)|\\\n", r"\1", text)
    lines = [line.lstrip("\t") if "<<-" in parts else line for line in text.split("\n")]
    if lines.pop() != delimiter or delimiter in lines or source[end : end + 1] not in (b"", b"\n"):
        return None
    return "\n".join(lines), expands


class TooCostly(Exception):
    """The line is not parsed, since that could stall the host or fill its memory."""


def bash_tree(source: bytes) -> Node:
    """After some errors the grammar rereads all the rest at each token, so a trial counts its reads and cuts it off."""
    if source.count(b"|") > MAX_PIPES:
        raise TooCostly(f"it has over {MAX_PIPES} of the character |")
    if len(source) > _SHORT_BYTES:
        reads, most = count(), _MAX_READS_PER_BYTE * len(source)
        Parser(_BASH).parse(lambda offset, _: source[offset : offset + _PIECE_BYTES] if next(reads) < most else b"")
        if next(reads) > most:
            raise TooCostly("its syntax is too tangled to parse")
    return Parser(_BASH).parse(source).root_node


def parse(line: str) -> tuple[Node, bytes, bool]:
    """The tree, the text that it is of, and whether bash reads that text the same way. It may raise `TooCostly`."""
    source = line.encode()
    for _ in range(_MAX_PASSES):
        root = bash_tree(source)
        if not (mends := sorted({mend for node in descendants(root) for mend in _mends(node, source)})):
            margins = source[: root.start_byte] + source[root.end_byte :]
            return root, source, not root.has_error and bool(_BLANKS.fullmatch(margins)) and _is_faithful(root, source)
        pieces, position = [], 0
        for start, end, replacement in mends:
            pieces += [source[position:start], replacement]
            position = end
        parsed, source = source, b"".join([*pieces, source[position:]])
    return root, parsed, False


def _gaps(node: Node) -> Iterator[tuple[Node, Node]]:
    return pairwise(() if node.type in _TEXTS else node.children)


def _mends(node: Node, source: bytes) -> Iterator[_Mend]:
    if node.type == "test_command" and source.startswith(b"[ ", node.start_byte):
        yield node.start_byte, node.start_byte + 1, b"'['"  # To bash it is a command like any other.
    for left, right in _gaps(node):
        gap = source[left.end_byte : right.start_byte]
        breaks = b"\n" in gap.replace(b"\\\n", b"") or source.startswith(b"\n", right.start_byte)
        if _CONTINUATIONS.fullmatch(gap):  # They join two halves of one word.
            yield left.end_byte, right.start_byte, b""
        elif gap.strip(b" ") == b"-":  # Dropped from `python - <<EOF`.
            yield left.end_byte, right.start_byte, gap.replace(b"-", b"'-'")
        elif node.type in _ONE_LINE and (breaks or right.type == "comment") and left.type != "comment":
            yield left.end_byte, left.end_byte, b";"


def _is_faithful(root: Node, source: bytes) -> bool:
    stack = [(root, False)]
    while stack:
        node, in_expression = stack.pop()
        if not all(_BLANKS.fullmatch(source, left.end_byte, right.start_byte) for left, right in _gaps(node)):
            return False
        if not _is_sound(node, source, in_expression):
            return False
        in_expression = is_expression(node) or (in_expression and node.type not in (*SUBSTITUTIONS, "do_group"))
        stack += [(child, in_expression) for child in node.children]
    return True


def _is_sound(node: Node, source: bytes, in_expression: bool) -> bool:
    match node.type:
        case "word" | "regex" | "extglob_pattern" if in_expression:
            return True  # The expression is searched as a whole.
        case "regex" | "extglob_pattern":
            return bool(_WORD.fullmatch(text_of(node)))
        case kind if kind in _TOKENS:
            return bool(_TOKENS[kind].fullmatch(text_of(node)))
        case "``":
            return False
        case "test_command" if not re.match(r"\[\[\s", text_of(node)):
            return False
        case "comment":
            return source[node.start_byte - 1 : node.start_byte] in b" \t\n;" and not in_expression
        case "command_substitution" if (text := text_of(node.children[0])).endswith("`"):
            return not re.search(r"[`\\]", text_of(node)[len(text) : -1])  # bash unquotes these before it parses them.
        case "heredoc_redirect":
            found = heredoc_text(node, source)
            body = next((child for child in node.children if child.type == "heredoc_body"), node)
            return found is not None and not (found[1] and _hides_code(body, source))
    return not ((node.type == "string" or is_expression(node)) and _hides_code(node, source))


def _hides_code(node: Node, source: bytes) -> bool:
    """Whether its text has a substitution that the tree has not."""
    known = (*SUBSTITUTIONS, "expansion", "do_group")
    inner = [each for each in descendants(node, known) if each is not node and each.type in known]
    edges = [node.start_byte, *(edge for each in inner for edge in each.byte_range), node.end_byte]
    text = b" ".join(source[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
    rest = text.decode(errors="replace").replace("\\\n", "")
    if is_expression(node):  # Here even an escaped one can run, when the text is evaluated again.
        return bool(re.search(r"`|[$<>]\(", rest.lstrip()[1:]))
    return bool(re.search(r"`|\$[({\[]", PLAIN_EXPANSION.sub(" ", re.sub(r"\\.", " ", rest))))
