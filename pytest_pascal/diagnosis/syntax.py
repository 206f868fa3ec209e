"""The functions, loops and assignments of C, C++ and Fortran, as tree-sitter parses them.

It needs no headers, and recovers from what it cannot parse, such as a macro that is no expression. Where
tree-sitter is not installed, only the comments are found."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from tree_sitter import Node

    Parsed = tuple[Node | None, dict[str, list[Node]]]

_C_PARTS = """
(function_definition) @function
[(for_statement) (while_statement) (do_statement)] @loop
(for_statement [initializer: (_) condition: (_) update: (_)] @head)
(while_statement condition: (_) @head)
[(assignment_expression) (init_declarator)] @assignment
(call_expression) @call
(comment) @comment
"""
_FORTRAN_PARTS = """
[(program) (subroutine) (function) (module_procedure)] @function
(do_loop) @loop
(do_statement) @head
(assignment_statement) @assignment
(subroutine_call) @call
(comment) @comment
"""
VARIABLES = ("identifier", "field_identifier", "type_member")


@dataclass(frozen=True)
class Grammar:
    name: str  # to both tree-sitter and Pygments
    parts: str

    @functools.cached_property
    def _parser(self) -> Callable[[bytes], Parsed] | None:
        """Gives the parser.

        It keeps the classes of one import, since pytester unloads modules and their types then differ."""
        module = f"tree_sitter_{self.name}"
        if not (find_spec("tree_sitter") and find_spec(module)):
            return None
        from tree_sitter import Language, Parser, Query, QueryCursor

        language = Language(importlib.import_module(module).language())
        query = Query(language, self.parts)

        def parse(text: bytes) -> Parsed:
            root = Parser(language).parse(text).root_node
            return root, QueryCursor(query).captures(root)

        return parse

    def parse(self, text: bytes) -> Parsed:
        """Returns the root, and the nodes of each part."""
        return self._parser(text) if self._parser else (None, {})

    def lex_comments(self, text: bytes) -> Iterator[slice]:
        from pygments.lexers import get_lexer_by_name
        from pygments.token import Comment

        # Latin-1 has a character for each byte, so the positions hold for the bytes.
        tokens = get_lexer_by_name(self.name).get_tokens_unprocessed(text.decode("latin-1") + "\n")
        kinds = (Comment,) if self is FORTRAN else (Comment.Single, Comment.Multiline)
        return (slice(start, start + len(token)) for start, kind, token in tokens if kind in kinds)


C = Grammar("c", _C_PARTS)
CPP = Grammar("cpp", _C_PARTS + "(for_range_loop right: (_) @head) @loop")
FORTRAN = Grammar("fortran", _FORTRAN_PARTS)


class Span(NamedTuple):
    """Lines count from 1."""

    first: int
    last: int

    def holds(self, line: int) -> bool:
        return self.first <= line <= self.last


class Assignment(NamedTuple):
    line: int
    target: str
    reads: frozenset[str]


def _span(node: Node) -> Span:
    """Gives a node's lines. A node that ends with its newline has nothing on the next line."""
    (first, _), (last, column) = node.start_point, node.end_point
    return Span(first + 1, max(last + bool(column), first + 1))


def _text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


class Syntax:
    def __init__(self, grammar: Grammar, lines: Sequence[str]) -> None:
        self._grammar, self._lines = grammar, [line.encode(errors="replace") for line in lines]
        self._root, self._parts = grammar.parse(b"\n".join([*self._lines, b""]))

    def _found(self, part: str) -> list[Node]:
        return sorted(self._parts.get(part, ()), key=lambda node: (node.start_byte, -node.end_byte))

    def _variables(self, *nodes: Node) -> Iterator[str]:
        """Lists the variables in the order of the text."""
        pending = list(reversed(nodes))
        while pending:
            node = pending.pop()
            if node.type in VARIABLES:
                yield _text(node).lower() if self._grammar is FORTRAN else _text(node)
            pending += reversed(node.named_children)

    def without_comments(self) -> list[str]:
        """Takes the comments out. Fortran's OpenMP directives stay."""
        text = bytearray(b"\n".join(self._lines))
        parsed = (slice(node.start_byte, node.end_byte) for node in self._found("comment"))
        for span in parsed if self._root else self._grammar.lex_comments(bytes(text)):
            if not text[span].lower().startswith(b"!$omp"):
                text[span] = b"\n".join(b" " * len(line) for line in text[span].split(b"\n"))
        return text.decode(errors="replace").split("\n")

    @functools.cached_property
    def functions(self) -> list[Span]:
        """Lists the functions, outermost first."""
        return list(map(_span, self._found("function")))

    @functools.cached_property
    def loops(self) -> list[Span]:
        return list(map(_span, self._found("loop")))

    def statement_after(self, line: int) -> Span | None:
        for row, text in enumerate(self._lines[line:], line):
            if self._root and text.strip():
                start = row, len(text) - len(text.lstrip())
                node = self._root.descendant_for_point_range(start, (row, start[1] + 1))
                while node and node.parent and node.parent.start_point == start and not node.parent.is_error:
                    node = node.parent
                return _span(node) if node and node != self._root else None
        return None

    def variables_for(self, line: int) -> set[str]:
        """Gives those in the heads of the loops round a line, and in the calls on it."""
        heads = [head for head in self._found("head") if head.parent and _span(head.parent).holds(line)]
        calls = [call for call in self._found("call") if _span(call).holds(line)]
        return set(self._variables(*heads, *calls))

    def passed_to(self, callee: str, position: int) -> set[str]:
        """Gives the variables that calls are given at this position. Of `self.rank`, that is `rank`."""
        found = set()
        for call in self._found("call"):
            name, arguments = call.named_children[0], call.named_children[-1]
            if _text(name).lower().endswith(callee):
                found.update(list(self._variables(*arguments.named_children[position : position + 1]))[-1:])
        return found

    def assignments(self) -> Iterator[Assignment]:
        for node in self._found("assignment"):
            target, value = node.named_children[0], node.named_children[-1]
            for name in list(self._variables(target))[-1:]:
                yield Assignment(_span(node).first, name, frozenset(self._variables(value)))
