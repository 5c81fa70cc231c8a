"""Rewrites the user's code so that Python itself can run it with unknown values in it.

Each statement is put in a `try`, whose handler makes unknown all that the statement would have
changed. What Python lets no object overrule, such as `is` and `len`, goes through the hooks.
"""

import ast
import copy
from collections.abc import Container
from functools import cached_property
from typing import Any, NamedTuple

from kcc.compiler.errors import UnknownNameError
from kcc.compiler.keras.source.script import fallbacks, python2
from kcc.compiler.keras.source.script.effects import (
    READING,
    TRAINING,
    Analysis,
    Effects,
    bound_names,
    called_name,
    is_dotted,
    local_names,
    read_names,
    words,
)
from kcc.compiler.keras.source.script.files import Definition, Function, SourceFile, in_scope
from kcc.compiler.keras.source.script.locations import HOOKS

_LOADING = words("load_model model_from_json model_from_yaml")
_COUNTING = words("""
    len max min sum int float list set dict tuple sorted enumerate zip range items keys values
    split strip lower array mean unique""")
_LOOPS = ast.For | ast.While | ast.ListComp


class Guard(NamedTuple):
    effects: Effects
    survives: tuple[type[Exception], ...]
    """The errors that only skip the statement."""
    is_plain_value: bool
    """Whether it only computes a number or a collection, which `--define` can give."""


class Rewriter(ast.NodeTransformer):
    def __init__(
        self, file: SourceFile, analysis: Analysis, defined: Container[str], is_python2: bool
    ) -> None:
        self.guards: list[Guard] = []
        self._file, self._analysis, self._defined = file, analysis, defined
        self._is_python2 = is_python2
        self._floors = is_python2 and file.imported.get("division") != "__future__"
        self._top: ast.stmt | None = None
        self._scope: Definition | None = None
        self._locals: set[str] = set()
        self._in_try = False

    def statement(self, node: ast.stmt) -> ast.Module:
        self._top = copy.deepcopy(node)
        return ast.fix_missing_locations(ast.Module(self._block([self._top]), []))

    def expression(self, node: ast.Expression) -> ast.Expression:
        return ast.fix_missing_locations(ast.Expression(self.visit(node.body)))

    def _block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        return [new for node in body for part in self._parts(node) for new in self._guarded(part)]

    def _parts(self, node: ast.stmt) -> list[ast.stmt]:
        """The statements that stand for one, each of which may be skipped on its own."""
        parts: list[ast.stmt]
        match node:
            case ast.ImportFrom(module="__future__"):
                parts = [ast.Pass()]
            case ast.ImportFrom():
                parts = [ast.ImportFrom(node.module, [each], node.level) for each in node.names]
            case ast.Import():
                parts = [_plain_import(each) for each in node.names]
            case ast.Delete() if self._scope is None:
                kept = [each for each in node.targets if not isinstance(each, ast.Name)]
                parts = [ast.Delete(kept) if kept else ast.Pass()]
            case ast.Try(handlers=[handler]) if _loads(node.body) and _rebuilds(node, handler):
                return [
                    part for each in handler.body + node.finalbody for part in self._parts(each)
                ]
            case _:
                return [node]
        return [ast.copy_location(part, node) for part in parts]

    def _guarded(self, node: ast.stmt) -> list[ast.stmt]:
        if isinstance(node, ast.Pass | ast.Global | ast.Nonlocal) or _is_docstring(node):
            return [node]
        effects = self._analysis.effects([node], self._file)
        assigned = bound_names(node) | (effects.binds & self._locals)
        leaves, naming = _leaves(node), self._naming(node)
        guard = Guard(effects, self._survives(node), _is_plain_value(node))
        if self._trains(node, effects):
            body: list[ast.stmt] = [ast.Expr(_hook("training_loop"))]
            leaves = any(isinstance(each, ast.Return) for each in in_scope(node))
            if any(isinstance(each, ast.Yield | ast.YieldFrom) for each in in_scope(node)):
                body.append(ast.Expr(ast.Yield()))
        else:
            body = [self.visit(node), *naming]
        # To return from `main` is to exit, which the run that saved the model did not do early.
        if not leaves or (self._in_main and not _leaves(node, returns=False)):
            self.guards.append(guard)
            handler: list[ast.stmt] = [ast.Expr(_hook("skip", len(self.guards) - 1))]
            handler += [_assign(name, _hook("left", name)) for name in sorted(assigned)]
            handler += [ast.Return()] * isinstance(node, ast.Return)
            body = [ast.Try(body, [ast.ExceptHandler(_hooks("Error"), None, handler)], [], [])]
        return [ast.copy_location(each, node) for each in body]

    @property
    def _in_main(self) -> bool:
        scope = self._scope
        is_main = isinstance(scope, Function) and scope is self._top and scope.name == "main"
        return is_main and self._file.has_main

    def _survives(self, node: ast.stmt) -> tuple[type[Exception], ...]:
        """A function's own errors reach its caller, but not those for what a stand-in lacks."""
        if self._in_try:
            return ()
        match node:
            case ast.Expr(value=ast.Call() as call) if called_name(call) in READING:
                return (Exception,)
            case _ if self._scope is None or self._in_main:
                return (Exception,)
            case ast.Assign() | ast.Import() | ast.ImportFrom():
                return AttributeError, ImportError, UnknownNameError
        return ()

    def _trains(self, node: ast.stmt, effects: Effects) -> bool:
        if isinstance(node, ast.Expr | ast.Assign):
            return isinstance(node.value, _LOOPS) and bool(effects.calls & TRAINING)
        return isinstance(node, _LOOPS) and bool(effects.calls & TRAINING)

    def _naming(self, node: ast.stmt) -> list[ast.stmt]:
        """What follows an assignment: an unknown learns its name, and a `--define` takes effect."""
        if not isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.ImportFrom):
            return []
        if isinstance(self._scope, ast.ClassDef):
            return []  # An enum takes no second assignment.
        fixed = bound_names(node) - read_names(node) if self._scope is None else set()
        return [
            _assign(name, _hook("named", ast.Name(name, ast.Load()), name, name in fixed))
            for name in sorted(bound_names(node))
        ]

    def generic_visit(self, node: ast.AST) -> ast.AST:
        blocks = {
            name: value
            for name, value in ast.iter_fields(node)
            if isinstance(value, list) and value and isinstance(value[0], ast.stmt)
        }
        for name in blocks:
            setattr(node, name, [])
        super().generic_visit(node)
        outer = self._scope, self._in_try, self._locals
        for name, block in blocks.items():
            if isinstance(node, Definition):
                setattr(node, name, block)
                self._scope = node
                self._locals = local_names(node) if isinstance(node, Function) else set()
            self._in_try = outer[1] or (isinstance(node, ast.Try) and name == "body")
            setattr(node, name, self._block(block))
        self._scope, self._in_try, self._locals = outer
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_arg(self, node: ast.arg) -> ast.AST:
        node.annotation = None
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        # A dataclass needs the annotation to be there, and reads only these two.
        if not any(kind in ast.unparse(node.annotation) for kind in ("ClassVar", "InitVar")):
            node.annotation = ast.Name("object", ast.Load())
        return self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        is_loaded = self._is_loaded(node.value)
        self.generic_visit(node)
        match node.targets:
            case [ast.Name(id=name)] if is_loaded:
                node.value = _hook("named", _hook("reloaded", node.value, name), name, False)
            case [ast.Tuple() | ast.List() as target]:
                node.value = _hook("unpacked", node.value, _pattern(target))
            case [ast.Attribute(attr=name) | ast.Name(id=name)]:
                node.value = _hook("named", node.value, name, False)
        return node

    def _is_loaded(self, value: ast.expr) -> bool:
        return value.id in self._only_loaded if isinstance(value, ast.Name) else _is_load(value)

    @cached_property
    def _only_loaded(self) -> set[str]:
        """The variables that are assigned a loaded model, and nothing else."""
        loaded, other = set[str](), set[str]()
        for node in self._file.nodes:
            if isinstance(node, ast.Assign):
                (loaded if _is_load(node.value) else other).update(bound_names(node))
        return loaded - other

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        if self._floors and isinstance(node.op, ast.Div):
            old = ast.parse(ast.unparse(node.target), mode="eval").body
            for each in ast.walk(old):
                ast.copy_location(each, node)
            new = ast.Assign([node.target], ast.BinOp(old, node.op, node.value))
            return self.generic_visit(ast.copy_location(new, node))
        return self.generic_visit(node)

    def visit_Try(self, node: ast.Try) -> ast.AST:
        imported, flags = fallbacks.imports_and_flags(node)
        is_probe = fallbacks.imports_keras_or_falls_back(node)
        probed = sorted(fallbacks.probed_names(node) & self._file.imported.keys())
        first = node.body[0]
        self.generic_visit(node)
        if is_probe or probed:
            names = (ast.Name(name, ast.Load()) for name in probed)
            note = _hook("tries_import") if is_probe else _hook("tries_attributes", *names)
            node.body.insert(0, ast.copy_location(ast.Expr(note), first))
        if imported and flags:
            test = _hook("is_foreign", *(ast.Name(name, ast.Load()) for name in imported))
            node.orelse.append(ast.If(test, [_assign(x, _hook("left", x)) for x in flags], []))
        # The script never met kcc's refusals, so its handlers are not meant for them.
        node.handlers.insert(0, ast.ExceptHandler(_hooks("Refusal"), None, [ast.Raise()]))
        return node

    def visit_If(self, node: ast.If) -> ast.AST:
        loads = _loads(node.body), _loads(node.orelse)
        self.generic_visit(node)
        if loads[0] != loads[1]:  # What one branch loads is what the other has built.
            node.test = _hook("assumed", node.test, loads[1])
        return node

    def visit_While(self, node: ast.While) -> ast.AST:
        self.generic_visit(node)
        node.body.insert(0, ast.Expr(_hook("turn", node.lineno)))
        return node

    def visit_For(self, node: ast.For) -> ast.AST:
        self.generic_visit(node)
        node.body.insert(0, ast.Expr(_hook("turn", node.lineno)))
        return node

    def visit_Match(self, node: ast.Match) -> ast.AST:
        patterns = [case.pattern for case in node.cases]
        for case in node.cases:
            case.pattern = ast.MatchAs()
        self.generic_visit(node)
        for case, pattern in zip(node.cases, patterns, strict=True):
            case.pattern = pattern
        node.subject = _hook("known", node.subject)
        return node

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return _around(node, "seen") if isinstance(node.ctx, ast.Load) else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        text = ast.unparse(node) if is_dotted(node) else ""
        if isinstance(node.ctx, ast.Load) and text in self._defined:
            return ast.copy_location(_hook("given", text), node)
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            return node
        if self._is_python2 and node.attr in python2.DICT_METHODS:
            return ast.copy_location(_hook("old_method", node.value, node.attr), node)
        return ast.copy_location(_hook("seen", node, text), node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        return _around(node, "seen") if isinstance(node.ctx, ast.Load) else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        text = ast.unparse(node.func) if is_dotted(node.func) else ""
        if "." in text and text in self._defined and not (node.args or node.keywords):
            return ast.copy_location(_hook("given", text), node)
        is_noisy = called_name(node) == "in_train_phase" and any(map(_draws, node.args[:1]))
        self.generic_visit(node)
        if is_noisy:  # Inference never takes this branch, which kcc could not compute.
            node.args[0] = ast.Lambda(ast.arguments([], [], None, [], [], None, []), node.args[0])
        node.func = _around(node.func, "callee")
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if len(node.ops) == 1 and isinstance(node.ops[0], ast.Is | ast.IsNot):
            same = isinstance(node.ops[0], ast.Is)
            return ast.copy_location(_hook("same", node.left, node.comparators[0], same), node)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if self._floors and isinstance(node.op, ast.Div):
            return ast.copy_location(_hook("divide", node.left, node.right), node)
        return node


def _hooks(name: str) -> ast.expr:
    return ast.Attribute(ast.Name(HOOKS, ast.Load()), name, ast.Load())


def _hook(name: str, *args: Any) -> ast.expr:
    nodes = [each if isinstance(each, ast.expr) else ast.Constant(each) for each in args]
    return ast.Call(_hooks(name), nodes, [])


def _around(node: ast.expr, hook: str) -> ast.expr:
    return ast.copy_location(_hook(hook, node), node)


def _assign(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def _pattern(target: ast.expr) -> tuple[Any, ...] | None:
    return tuple(map(_pattern, target.elts)) if isinstance(target, ast.Tuple | ast.List) else None


def _plain_import(alias: ast.alias) -> ast.stmt:
    """Python would look for the `b` of `import a.b as c` in `sys.modules`, where a real one is."""
    package, _, module = alias.name.rpartition(".")
    if package and alias.asname:
        return ast.ImportFrom(package, [ast.alias(module, alias.asname)], 0)
    return ast.Import([alias])


def _is_plain_value(node: ast.stmt) -> bool:
    calls = (each for each in ast.walk(node) if isinstance(each, ast.Call))
    return (
        isinstance(node, ast.Assign)
        and any(isinstance(each, ast.comprehension) for each in ast.walk(node))
        and all(called_name(each) in _COUNTING for each in calls)
    )


def _draws(value: ast.expr) -> bool:
    """Whether it is a tensor that is computed from random numbers."""
    calls = [ast.unparse(each.func) for each in ast.walk(value) if isinstance(each, ast.Call)]
    is_random = any("random" in name or "dropout" in name for name in calls)
    return is_random and isinstance(value, ast.Call | ast.BinOp) and "super" not in calls


def _is_docstring(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _loads(body: list[ast.stmt]) -> bool:
    return any(_is_load(node) for statement in body for node in in_scope(statement))


def _is_load(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and called_name(node) in _LOADING


def _rebuilds(node: ast.Try, handler: ast.ExceptHandler) -> bool:
    """Whether the handler assigns something that the `try` assigns."""

    def targets(body: list[ast.stmt]) -> set[str]:
        assignments = (each for each in body if isinstance(each, ast.Assign))
        return {ast.unparse(target) for each in assignments for target in each.targets}

    return bool(targets(node.body) & targets(handler.body))


def _leaves(node: ast.AST, in_loop: bool = False, returns: bool = True) -> bool:
    """Whether it can jump out of itself. What follows then cannot be run without it."""
    if isinstance(node, ast.Return | ast.Yield | ast.YieldFrom):
        return returns
    if isinstance(node, ast.Break | ast.Continue):
        return not in_loop
    if isinstance(node, Definition | ast.Lambda):
        return False
    body = node.body if isinstance(node, ast.For | ast.While) else []
    return any(
        _leaves(child, in_loop or child in body, returns) for child in ast.iter_child_nodes(node)
    )
