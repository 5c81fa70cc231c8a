"""Parses a source file into its top-level statements. Nothing is run."""

import ast
import textwrap
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from kcc.compiler.errors import InputError
from kcc.compiler.keras.source.script import notebooks, python2

Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = Function | ast.ClassDef


class Statement(NamedTuple):
    node: ast.stmt
    filename: str
    """For a notebook, with the cell."""


@dataclass(eq=False)
class SourceFile:
    path: Path
    statements: list[Statement] = field(default_factory=list)
    is_python2: bool = False
    has_main: bool = False
    """Whether its function `main` is called once, at the end, and so is the script's body."""

    @cached_property
    def nodes(self) -> list[ast.AST]:
        return [node for statement in self.statements for node in ast.walk(statement.node)]

    @cached_property
    def words(self) -> set[str]:
        """Every name by which it could reach another module's global."""
        words = set()
        for node in self.nodes:
            match node:
                case ast.Name(id=word) | ast.Attribute(attr=word) | ast.alias(name=word):
                    words.add(word)
                case ast.Constant(value=str(word)):
                    words.add(word)
        return words

    @cached_property
    def imported(self) -> dict[str, str]:
        """The module that each imported name comes from; a relative one starts with a dot."""
        names: dict[str, str] = {}
        for node in self.nodes:
            if isinstance(node, ast.Import):
                names |= {a.asname or a.name.partition(".")[0]: a.name for a in node.names}
            elif isinstance(node, ast.ImportFrom):
                module = "." * node.level + (node.module or "")
                names |= {alias.asname or alias.name: module for alias in node.names}
        return names

    @cached_property
    def definitions(self) -> list[Definition]:
        """Its global classes and functions."""
        nodes = (node for statement in self.statements for node in in_scope(statement.node))
        return [node for node in nodes if isinstance(node, Definition)]


def in_scope(node: ast.AST, kinds: tuple[type, ...] = (ast.AST,)) -> Iterator[ast.AST]:
    """`node` and all of these kinds under it, but for the insides of functions and classes."""
    yield node
    if not isinstance(node, Definition | ast.Lambda):
        for child in ast.iter_child_nodes(node):
            if isinstance(child, kinds):
                yield from in_scope(child, kinds)


def read_source(path: Path, is_main: bool) -> SourceFile:
    file = SourceFile(path)
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot read the source: {error.strerror}") from None
    if path.suffix == ".ipynb":
        _read_notebook(file, data)
    else:
        try:
            _add(file, _parse(file, data.decode("utf-8-sig", "replace")), str(path), is_main)
        except (SyntaxError, ValueError) as error:
            line = f":{error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
            raise InputError(f"{path}{line}: it is not Python: {error.args[0]}") from None
    return file


def _read_notebook(file: SourceFile, data: bytes) -> None:
    try:
        cells = list(notebooks.code_cells(data))
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InputError(f"{file.path}: it is not a Jupyter notebook") from None
    for cell in cells:
        filename = f"{file.path}[cell {cell.number}]"
        if cell.failed_at == 0:
            continue
        try:
            body = _parse_cell(file, cell.text)
        except (SyntaxError, ValueError):
            continue  # Jupyter runs none of such a cell either.
        if cell.failed_at is not None:
            # A block that holds the failed line was begun, so it counts.
            body = [
                node
                for node in body
                if (node.lineno if hasattr(node, "body") else node.end_lineno or 0) < cell.failed_at
            ]
        _add(file, body, filename, is_main=True)


def _parse_cell(file: SourceFile, text: str) -> list[ast.stmt]:
    """Only a line that Python rejects is taken for a magic: `% 2` may continue an expression."""
    lines = textwrap.dedent(text).split("\n")
    while True:
        try:
            return _parse(file, "\n".join(lines))
        except SyntaxError as error:
            at = min(error.lineno or 1, len(lines)) - 1
            if (line := notebooks.without_magic(lines[at])) == lines[at]:
                if (cleaned := list(map(notebooks.without_magic, lines))) == lines:
                    raise
                lines = cleaned
                continue
            while lines[at].endswith("\\") and at + 1 < len(lines):
                lines[at], at = line, at + 1
                line = ""
            lines[at] = line


def _parse(file: SourceFile, text: str) -> list[ast.stmt]:
    with warnings.catch_warnings(action="ignore"):
        try:
            return ast.parse(text).body
        except SyntaxError as error:
            try:
                body = ast.parse(python2.to_python3(text.replace("\r\n", "\n"))).body
            except (SyntaxError, StopIteration):
                raise error from None
    file.is_python2 = True
    return body


def _add(file: SourceFile, body: list[ast.stmt], filename: str, is_main: bool) -> None:
    for node in body:
        if isinstance(node, ast.If) and ast.unparse(node.test) in _MAIN_GUARDS:
            _add(file, node.body if is_main else node.orelse, filename, is_main)
        else:
            file.statements.append(Statement(node, filename))


_MAIN_GUARDS = ("__name__ == '__main__'", "'__main__' == __name__")
