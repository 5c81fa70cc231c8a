"""Makes globals of the variables of a script's `main`, where its model often is."""

import ast
import builtins

from kcc.compiler.keras.source.script.effects import bound_names, local_names, read_names
from kcc.compiler.keras.source.script.files import SourceFile, in_scope


def expose_main(file: SourceFile) -> None:
    """Leaves local each variable that would mean something else as a global."""
    function = _main(file)
    if function is None:
        return
    file.has_main = function.name == "main"
    taken = set(vars(builtins))
    for node, _ in file.statements:
        taken |= bound_names(node) | read_names(node)
    for each in file.nodes:
        if isinstance(each, ast.Global | ast.Nonlocal):
            taken.update(each.names)
    for each in ast.walk(function):
        if isinstance(each, ast.AnnAssign):
            taken |= bound_names(each.target)
    taken.update(each.arg for each in ast.walk(function.args) if isinstance(each, ast.arg))
    if names := sorted(local_names(function) - taken - file.imported.keys()):
        function.body.insert(0, ast.copy_location(ast.Global(names), function))


def _main(file: SourceFile) -> ast.FunctionDef | None:
    """The function that the script calls last, prints aside, if nothing else refers to it."""
    last = next((node for node, _ in reversed(file.statements) if not _prints(node)), None)
    if not isinstance(last, ast.Expr | ast.With | ast.Try):
        return None
    uses = [node for node in file.nodes if isinstance(node, ast.Name)]
    named = {node.id for node in in_scope(last) if isinstance(node, ast.Name)}
    found = [
        node
        for node in file.definitions
        if isinstance(node, ast.FunctionDef)
        and node.name in named
        and sum(use.id == node.name for use in uses) == 1
    ]
    # In `main(parse_args())`, it is the one that is named so.
    found = [node for node in found if node.name == "main"] or found
    is_repeated = any(
        isinstance(n, ast.For | ast.While | ast.comprehension) for n in in_scope(last)
    )
    return found[0] if len(found) == 1 and not is_repeated else None


def _prints(node: ast.stmt) -> bool:
    match node:
        case ast.Expr(value=ast.Call(func=ast.Name(id="print"), args=[*items])):
            return not any(isinstance(each, ast.Call) for x in items for each in ast.walk(x))
    return False
