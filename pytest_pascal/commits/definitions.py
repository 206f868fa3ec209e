"""What a Python file defines, read without running it."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Named = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def _parsed(file: str | Path) -> ast.Module:
    with contextlib.suppress(OSError, SyntaxError, ValueError):
        return ast.parse(Path(file).read_bytes())
    return ast.Module([], [])


def _bound(node: ast.AST) -> Iterator[str]:
    """Gives the names that a statement gives to its own scope."""
    if isinstance(node, Named):
        yield node.name
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif not isinstance(node, ast.Lambda):
        for child in ast.iter_child_nodes(node):
            yield from _bound(child)


def defines(file: str | Path, qualified_name: str) -> bool:
    body = _parsed(file).body
    for name in qualified_name.split("."):
        found = [statement for statement in body if name in _bound(statement)]
        if not found or not isinstance(found[-1], ast.ClassDef):
            return bool(found)
        body = found[-1].body
    return True


def _text(node: ast.AST) -> str:
    """Gives the code without comments, layout or docstrings."""
    for inner in ast.walk(node):
        if isinstance(inner, Named) and ast.get_docstring(inner) is not None:
            inner.body = inner.body[1:]
    return ast.dump(node)


def meaning(file: str | Path, names: Iterable[str], closures: Iterable[tuple[str, int]]) -> set[str]:
    """Gives these top-level names and closures (name and first line), with all that they use of the file."""
    module, places = _parsed(file), set(closures)
    top = [statement for statement in module.body if not isinstance(statement, (ast.Import, ast.ImportFrom))]
    waiting: list[ast.AST] = [
        node
        for node in ast.walk(module)
        if isinstance(node, Function)
        and (
            getattr(node, "name", "<lambda>"),
            min(n.lineno for n in (node, *getattr(node, "decorator_list", ()))),
        )
        in places
    ]
    wanted = {name.partition(".")[0] for name in names}
    found: set[str] = set()
    while True:
        reached = [statement for statement in top if not wanted.isdisjoint(_bound(statement))]
        top = [statement for statement in top if statement not in reached]
        if not (waiting := waiting + reached):
            return found
        found |= set(map(_text, waiting))
        wanted = {node.id for each in waiting for node in ast.walk(each) if isinstance(node, ast.Name)}
        waiting = []
