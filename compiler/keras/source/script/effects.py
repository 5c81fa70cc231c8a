"""What a statement reads and changes, told from its text and that of the functions it calls."""

import ast
import builtins
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeGuard

from kcc.compiler.keras.source.script.files import Definition, Function, SourceFile, in_scope
from kcc.compiler.keras.source.script.project import Project


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_HOLD_STATEMENTS = (ast.stmt, ast.excepthandler, ast.match_case)
CHANGING_METHODS = words("""
    add add_variable add_weight append appendleft clear difference_update discard extend extendleft
    fill insert intersection_update itemset move_to_end pop popitem popleft put remove reverse
    rotate set_defaults setdefault sort update add_argument __setattr__ __setitem__""")
CHANGING_FUNCTIONS = words("setattr delattr shuffle fill_diagonal copyto heappush heappop insort")
"""These change their first argument."""
TRAINING = words("""
    fit fit_generator train_on_batch test_on_batch predict predict_on_batch predict_classes
    predict_generator evaluate evaluate_generator apply_gradients GradientTape minimize""")
SAVING = words("save save_weights save_model export")
READING = (
    TRAINING
    | SAVING
    | words("""
    compile summary load_weights to_json plot_model print _make_predict_function
    _make_train_function""")
)
"""These leave the architecture as it is."""
_VIEWS = words("enumerate zip reversed list tuple sorted iter next getattr filter vars")
_VIEW_METHODS = words("get_layer get values items setdefault add_argument_group reshape ravel view")
ANY_GLOBAL = "globals()"
"""Among a statement's calls, it says that any variable may be assigned."""
_DEEPEST = 4


class Place(NamedTuple):
    """A variable, or an object that is reached from one by attributes."""

    root: str
    attributes: tuple[str, ...] = ()
    file: SourceFile | None = None
    """Where the variable is a global, if it is not one of the statement's own scope."""
    method: str = ""
    """The method by which the object is changed, if it is by one."""


@dataclass
class Effects:
    binds: set[str] = field(default_factory=set)
    stores: set[Place] = field(default_factory=set)
    """Attributes, and globals of called functions, that get another value."""
    changes: set[Place] = field(default_factory=set)
    """Objects that are changed in place."""
    touches: set[Place] = field(default_factory=set)
    """Objects that are handed to code which might change them."""
    calls: set[str] = field(default_factory=set)


class Analysis:
    """A call counts as one of every function with that name, which errs on the safe side."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._indexed: set[SourceFile] = set()
        self._functions: dict[str, list[tuple[Function, SourceFile]]] = {}
        self._summaries: dict[Function, Effects] = {}

    def effects(self, nodes: Iterable[ast.AST], file: SourceFile) -> Effects:
        self._index()
        effects = Effects()
        aliases: list[tuple[str, Place]] = []
        for top in nodes:
            effects.binds |= bound_names(top)
            for node in in_scope(top):
                match node:
                    case ast.Attribute(ctx=ast.Store() | ast.Del()):
                        exact = is_dotted(node)
                        (effects.stores if exact else effects.changes).update(places(node))
                    case ast.Subscript(ctx=ast.Store() | ast.Del()):
                        effects.changes.update(places(node))
                    case ast.AugAssign(target=target):  # in place, for a list or an array
                        effects.changes.update(places(target))
                    case ast.ClassDef(bases=bases):  # a base may keep a list of its subclasses
                        effects.touches.update(place for base in bases for place in places(base))
                    case ast.Call():
                        self._add_call(effects, node, file)
                    case ast.Expr(value=ast.Call() as call):
                        self._add_bare_call(effects, call, file)
                    case (
                        ast.Assign(targets=[*_, target], value=value)
                        | ast.For(target=target, iter=value)
                        | ast.comprehension(target=target, iter=value)
                    ):
                        names = [n.id for n in ast.walk(target) if _is_stored_name(n)]
                        viewed = _viewed(value, file)
                        aliases += [(name, place) for name in names for place in places(viewed)]
        if Place(ANY_GLOBAL) in {place._replace(method="") for place in effects.changes}:
            effects.calls.add(ANY_GLOBAL)
        for name, place in reversed(aliases):
            if any(each.root == name for each in effects.stores | effects.changes):
                effects.changes.add(place)
        return effects

    def _index(self) -> None:
        for file in [f for f in self._project.files.values() if f not in self._indexed]:
            self._indexed.add(file)
            for node in file.nodes:
                if isinstance(node, Function):
                    self._functions.setdefault(node.name, []).append((node, file))
                elif isinstance(node, ast.ClassDef):
                    self._functions.setdefault(node.name, []).extend(
                        (each, file)
                        for each in node.body
                        if isinstance(each, Function) and each.name == "__init__"
                    )

    def _add_call(self, effects: Effects, call: ast.Call, file: SourceFile) -> None:
        name = called_name(call)
        effects.calls.add(name)
        receivers = list(places(call.func.value)) if isinstance(call.func, ast.Attribute) else []
        if name in CHANGING_METHODS:
            effects.changes.update(place._replace(method=name) for place in receivers)
        elif name == "__init__":
            effects.changes.add(Place("self", method=name))
        elif name == "next" and call.args:
            effects.touches.update(places(call.args[0]))
        elif name in ("exec", "execfile") and isinstance(call.func, ast.Name):
            effects.calls.add(ANY_GLOBAL)
        if name in CHANGING_FUNCTIONS and call.args:
            effects.changes.update(places(call.args[0]))
        if name not in READING:
            effects.touches.update(receivers)
        is_function = name in self._functions or hasattr(builtins, name)
        if isinstance(call.func, ast.Name) and not is_function:
            effects.touches.add(Place(name))  # A layer is built by its first call.
        effects.changes.update(p for k in call.keywords if k.arg == "out" for p in places(k.value))
        if name != "__init__":
            for function, home in self._functions.get(name, ()):
                self._add_summary(effects, call, receivers, function, home)

    def _add_bare_call(self, effects: Effects, call: ast.Call, file: SourceFile) -> None:
        """A call whose result is dropped is made for what it does to its arguments."""
        name = called_name(call)
        if name in READING or name in self._functions:
            return
        arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
        given = {place for argument in arguments for place in places(argument)}
        if modules := [file.imported[p.root] for p in places(call.func) if p.root in file.imported]:
            if modules == ["numpy"] and not name.startswith(("save", "assert", "seed")):
                effects.changes |= given
            elif name in CHANGING_FUNCTIONS:
                effects.touches |= given
            return
        effects.touches |= given | set(places(call.func))
        if isinstance(call.func, ast.Name) and not hasattr(builtins, name) and name != "display":
            effects.changes |= given

    def _add_summary(
        self,
        effects: Effects,
        call: ast.Call,
        receivers: list[Place],
        function: Function,
        home: SourceFile,
    ) -> None:
        parameters = [each.arg for each in function.args.posonlyargs + function.args.args]
        given: dict[str, list[Place]] = {}
        if parameters[:1] in (["self"], ["cls"]):
            given[parameters.pop(0)] = [] if function.name == "__init__" else receivers
        pairs = [*zip(parameters, call.args, strict=False)]
        pairs += [(keyword.arg or "", keyword.value) for keyword in call.keywords]
        given |= {name: list(places(argument)) for name, argument in pairs}

        def outside(inner: set[Place]) -> Iterator[Place]:
            for place in inner:
                if place.file is not None:
                    yield place
                    continue
                for outer in given.get(place.root, ()):
                    path = outer.attributes + place.attributes
                    yield outer._replace(attributes=path[:_DEEPEST], method=place.method)

        summary = self._summary(function, home)
        effects.stores.update(outside(summary.stores))
        effects.changes.update(outside(summary.changes))
        effects.touches.update(outside(summary.touches))
        effects.binds |= summary.binds
        effects.calls |= summary.calls

    def _summary(self, function: Function, file: SourceFile) -> Effects:
        """What a call does to the function's parameters and to what is outside it."""
        if function not in self._summaries:
            self._summaries[function] = Effects()  # for a call of itself
            inner = self.effects(function.body, file)
            own = local_names(function)

            def placed(found: set[Place]) -> set[Place]:
                return {p if p.file or p.root in own else p._replace(file=file) for p in found}

            assigned = {Place(n, file=file) for n in inner.binds & _declared(function, ast.Global)}
            self._summaries[function] = Effects(
                inner.binds & _declared(function, ast.Nonlocal),
                placed(inner.stores) | assigned,
                placed(inner.changes),
                placed(inner.touches),
                inner.calls,
            )
        return self._summaries[function]


def called_name(call: ast.Call) -> str:
    match call.func:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name
    return ""


def places(node: ast.AST) -> Iterator[Place]:
    """The objects that an expression may be, or be a part of."""
    match node:
        case ast.Name(id=name):
            yield Place(name)
        case ast.Attribute(value=value, attr=name) if is_dotted(value):
            yield from (p._replace(attributes=(*p.attributes, name)) for p in places(value))
        case ast.Call(func=ast.Name(id="super")):
            yield Place("self")
        case ast.Call(func=ast.Name(id="globals" | "locals" | "vars"), args=[]):
            yield Place(ANY_GLOBAL)
        case ast.Call(func=ast.Name(id=name), args=items) if name in _VIEWS:
            yield from (place for item in items for place in places(item))
        case ast.List(elts=items) | ast.Tuple(elts=items):
            yield from (place for item in items for place in places(item))
        case ast.Call(func=ast.Attribute(value=value, attr=name)):
            if name in _VIEW_METHODS:
                yield from places(value)
        case ast.Attribute(value=value) | ast.Subscript(value=value) | ast.Starred(value=value):
            yield from places(value)


def _viewed(value: ast.expr, file: SourceFile) -> ast.expr:
    """`np.reshape(a)` is a view of `a`, and not, as a method's result would be, of `np`."""
    match value:
        case ast.Call(func=ast.Attribute(value=owner, attr="reshape" | "ravel"), args=[array, *_]):
            if is_dotted(owner) and read_names(owner) <= file.imported.keys():
                return array
    return value


def is_dotted(node: ast.AST) -> bool:
    return is_dotted(node.value) if isinstance(node, ast.Attribute) else isinstance(node, ast.Name)


def _is_stored_name(node: ast.AST) -> TypeGuard[ast.Name]:
    return isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)


def bound_names(node: ast.AST) -> set[str]:
    """The variables that a statement assigns in its own scope."""
    match node:
        case ast.Name(id=name, ctx=ast.Store()):
            return {name}
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return {node.name}
        case ast.alias(name=name, asname=asname):
            return {asname or name.partition(".")[0]} - {"*"}
        case ast.Lambda() | ast.comprehension() | ast.AnnAssign(value=None):
            return set()
    names = {name for child in ast.iter_child_nodes(node) for name in bound_names(child)}
    if isinstance(node, ast.MatchAs | ast.MatchStar) and node.name:
        names.add(node.name)
    return names


def local_names(function: Function | ast.Lambda) -> set[str]:
    names = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    if isinstance(function, ast.Lambda):
        return names
    names.update(*map(bound_names, function.body))
    return names - _declared(function, ast.Global, ast.Nonlocal)


def _declared(function: Definition, *kinds: type[ast.Global | ast.Nonlocal]) -> set[str]:
    nodes = (node for statement in function.body for node in in_scope(statement, _HOLD_STATEMENTS))
    return {name for node in nodes if isinstance(node, kinds) for name in node.names}


def read_names(node: ast.AST) -> set[str]:
    """The outer variables that a statement reads, now or when its functions are called."""
    if isinstance(node, ast.Name):
        return set() if isinstance(node.ctx, ast.Store) else {node.id}
    names = {name for child in ast.iter_child_nodes(node) for name in read_names(child)}
    if isinstance(node, ast.AugAssign):
        names |= bound_names(node.target)
    elif isinstance(node, Function | ast.Lambda):
        names = names - local_names(node) | read_names(node.args)
    return names
