"""Rules, and the worklist that applies them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from types import UnionType
from typing import NamedTuple, TypeAlias

from kcc.compiler import ops
from kcc.compiler.errors import InternalError, TypeRuleError, UnsupportedError
from kcc.compiler.ir.builder import Builder, Operand
from kcc.compiler.ir.graph import Graph, Node, Value
from kcc.compiler.ir.op import Op
from kcc.compiler.ir.printer import format_op
from kcc.passes.abridgement import Abridgement

Replacement: TypeAlias = Value | Sequence[Value] | None
Root: TypeAlias = type[Op] | UnionType

# A node that descends from this many rewrites, none of which shrank the graph, is going in circles.
_MAX_GENERATIONS = 200


class Rewriter(Builder):
    """The builder that a rule gets. `node` is the node to be replaced."""

    def __init__(
        self, graph: Graph, node: Node, training: bool = False, storage: str = "float32"
    ) -> None:
        super().__init__(graph, node.layers, "" if node.layers else node.name)
        self.node = node
        self.training = training
        self.storage = storage
        """The type that the weights will be stored in."""
        self.abridgement: Abridgement | None = None
        self.repeats: dict[Node, Node] = {}
        self.declined: tuple[Node, str] | None = None

    @property
    def result(self) -> Value:
        return self.node.result

    def decline(self, reason: str, about: Node | None = None) -> Value | None:
        """Returns None, for the rule to return. `--remarks` shows the reason.

        It is about the rule's node, or about another that the rule would have removed.
        """
        self.declined = (about or self.node, reason)
        return None

    def repeat(self, original: Node, *operands: Operand, op: Op | None = None) -> Value:
        """Does what `original` does on other operands, and takes over its name if it goes."""
        node = self.add_node(op or original.op, *operands)
        node.layers = original.layers
        self.repeats[node] = original
        return node.result


@dataclass(frozen=True)
class Rule:
    """`function(op, b, *operands)` returns what replaces the node's results, or None.

    It may raise `UnsupportedError` to say why it gives up. Whatever it added is then taken back.
    """

    name: str
    root: Root
    function: Callable[..., Replacement]
    preserves_training: bool = True
    condition: Callable[[Node], bool] | None = None

    def when(self, condition: Callable[[Node], bool]) -> Rule:
        """The same rule, only for nodes that meet `condition`."""
        earlier = self.condition
        if earlier is None:
            return replace(self, condition=condition)
        return replace(self, condition=lambda node: earlier(node) and condition(node))


def rule(
    root: Root, preserves_training: bool = True
) -> Callable[[Callable[..., Replacement]], Rule]:
    """Makes a function a rule for nodes whose op is a `root`.

    Under `--train` a rewrite that computes on a trainable weight is turned down automatically, so
    `preserves_training=False` is only for rules that change gradients in some other way.
    """

    def decorate(function: Callable[..., Replacement]) -> Rule:
        return Rule(function.__name__.replace("_", "-"), root, function, preserves_training)

    return decorate


class Attempt(NamedTuple):
    """What a rule has built, before anything reads it."""

    rule: Rule
    builder: Rewriter
    results: list[Value]
    added: list[Node]


class Driver:
    """Applies rules until none fires. It owns rewiring, names, and the removal of dead nodes."""

    def __init__(
        self,
        graph: Graph,
        *,
        training: bool = False,
        storage: str = "float32",
        on_fire: Callable[[str, Node], None] | None = None,
        on_miss: Callable[[str, Node, str], None] = lambda rule, node, reason: None,
        abridgement: Abridgement | None = None,
    ) -> None:
        self.graph = graph
        self.gave_up: dict[Node, str] = {}
        """Why a rule that would have fitted a node did not fire."""
        self._training = training
        self._storage = storage
        self._abridgement = abridgement
        self._on_fire = on_fire
        self._on_miss = on_miss
        self._outgoing: set[Node] = set()
        """The nodes whose replacements stand beside them, neither committed nor discarded yet."""

    def apply(
        self,
        rules: Iterable[Rule],
        wanted: Callable[[Node], bool] | None = None,
        allowed: Callable[[Node], bool] | None = None,
        accept: Callable[[Attempt], bool] | None = None,
    ) -> int:
        """Tries the rules in order on each `wanted` node, and returns how many fired.

        A rewrite is kept only if every node that it adds is `allowed`, and if `accept` agrees.
        """
        rules_for = self.index(rules)
        descent: dict[Node, tuple[str, ...]] = {}
        pending = self.graph.nodes()[::-1]
        queued = set(pending)
        fired = 0
        while pending:
            node = pending.pop()
            queued.discard(node)
            candidates = rules_for(node.op)
            if not candidates or node not in self.graph or (wanted and not wanted(node)):
                continue
            size = len(self.graph)
            for candidate in candidates:
                mark = self.graph.name_mark()
                if (attempt := self.attempt(candidate, node)) is None:
                    continue
                barred = next((n for n in attempt.added if allowed and not allowed(n)), None)
                if barred:
                    reason = f"the target cannot take the {format_op(barred.op)} that it would make"
                    self._on_miss(candidate.name, node, reason)
                if barred or (accept and not accept(attempt)):
                    self.discard(attempt, mark)
                    continue
                affected = self._commit(candidate, attempt.builder, attempt.results, attempt.added)
                line = descent.pop(node, ()) + (candidate.name,) * (len(self.graph) >= size)
                if len(line) > _MAX_GENERATIONS:
                    raise _unsettled(self.graph, node, line)
                descent.update(dict.fromkeys(attempt.added, line))
                fresh = [n for n in dict.fromkeys(attempt.added + affected) if n not in queued]
                pending += reversed(fresh)
                queued.update(fresh)
                fired += 1
                break
        return fired

    def index(self, rules: Iterable[Rule]) -> Callable[[Op], list[Rule]]:
        """A function from an op to those of the rules that may be tried on it, in order."""
        usable = [rule for rule in rules if rule.preserves_training or not self._training]
        by_class: dict[type[Op], list[Rule]] = {}

        def rules_for(op: Op) -> list[Rule]:
            if type(op) not in by_class:
                by_class[type(op)] = [rule for rule in usable if isinstance(op, rule.root)]
            return by_class[type(op)]

        return rules_for

    def attempt(self, rule: Rule, node: Node) -> Attempt | None:
        """Builds the rule's replacement beside the node. None if it declines."""
        if rule.condition and not rule.condition(node):
            return None
        b = Rewriter(self.graph, node, self._training, self._storage)
        b.abridgement = self._abridgement
        mark = self.graph.name_mark()
        try:
            found = rule.function(node.op, b, *node.operands)
        except UnsupportedError as error:
            self.gave_up[node], found = error.headline, b.decline(error.headline)
        except TypeRuleError as error:
            raise InternalError(f"rewrite {rule.name!r} failed on {node}: {error}") from error
        if found is None and b.declined:
            self._on_miss(rule.name, *b.declined)
        elif found is None and not _is_built_in(rule):
            self._on_miss(rule.name, node, "the rule returned None")
        if found is None and not b.added:
            return None
        values = [found] if isinstance(found, Value) else list(found or ())
        attempt = Attempt(rule, b, values, self._drop_unneeded(b.added, values))
        if self._training and _upsets_training(node, attempt.added, self._outgoing):
            self.gave_up[node] = "working round that would change how its weights train"
            self._on_miss(rule.name, node, "it would change how the weights train")
        elif values:
            self._outgoing.add(node)
            return attempt
        self.discard(attempt, mark)
        return None

    def discard(self, attempt: Attempt, name_mark: int) -> None:
        self._outgoing.discard(attempt.builder.node)
        self._drop_unneeded(attempt.added, [])
        self.graph.rewind_names(name_mark)

    def _drop_unneeded(self, added: list[Node], results: list[Value]) -> list[Node]:
        needed = {value.node for value in results}
        for node in reversed(added):
            if node not in needed and self.graph.is_dead(node):
                self.graph.remove(node)
        return [node for node in added if node in self.graph]

    def _commit(
        self, rule: Rule, b: Rewriter, values: list[Value], added: list[Node]
    ) -> list[Node]:
        graph, node = self.graph, b.node
        self._outgoing.discard(node)
        if len(values) != len(node.results) or not all(
            old.type.fits(new.type) for old, new in zip(node.results, values, strict=True)
        ):
            raise InternalError(f"rewrite {rule.name!r} turned {node.results} into {values}")
        if self._on_fire:
            self._on_fire(rule.name, node)
        affected = [user for old in node.results for user in graph.users(old)]
        for old, new in zip(node.results, values, strict=True):
            graph.replace(old, new)
        removed = graph.remove_dead([node])
        for clone, original in b.repeats.items():
            if clone in graph and original not in graph:
                graph.rename(clone, original.name)
        if removed and node not in b.repeats.values():
            successors = [new for new in added if new not in b.repeats]
            gone = [old for old in removed if old not in b.repeats.values()]
            _inherit(graph, node, values[0].node, successors, gone)
        graph.remove_dead(value.node for value in values)
        # A value left with one reader may now fuse into it.
        for operand in {v: 0 for gone in removed for v in gone.operands if v.node in graph}:
            if not operand.is_constant and graph.has_one_use(operand):
                affected += graph.users(operand)
        return affected


def _is_built_in(rule: Rule) -> bool:
    """Most nodes are no match for one of these, which is not worth a remark."""
    return getattr(rule.function, "__module__", "kcc.").startswith(("kcc.", "functools"))


def _unsettled(graph: Graph, node: Node, line: Sequence[str]) -> InternalError:
    names = list(dict.fromkeys(line[len(line) // 2 :]))
    subject = f"rule {names[0]!r} does" if len(names) == 1 else f"rules {names} do"
    return InternalError(
        f"{graph.info.source}: {subject} not settle: layer {node.origin!r} has been rewritten "
        f"{len(line)} times over. A rule must return None for the nodes that it has made, "
        "unless it is applied with context.rewrite(graph, rules, once=True)"
    )


def _upsets_training(node: Node, added: list[Node], outgoing: set[Node]) -> bool:
    """Whether the new constants are computed from trainable ones, or untie a shared one."""
    weights = [w for new in added if isinstance(new.op, ops.Load) for w in new.op.weights]
    if any(weight.folded for weight in weights):
        return True
    rearranged = {weight.name for weight in weights if weight.trainable}
    shared = [x for x in node.operands if x.is_constant and x.weight.name in rearranged]
    # A user with the same op will get the same rewrite, and so share the new weight too.
    users = (user for x in shared for user in node.graph.users(x) if user not in outgoing)
    return any(user.op != node.op and user not in added for user in users)


_AUXILIARY = ops.Load | ops.Transpose | ops.Reshape


def _inherit(graph: Graph, old: Node, last: Node, added: list[Node], removed: list[Node]) -> None:
    """Gives the layers and the name of what went to the node that a user would look for."""
    computing = [node for node in added if not isinstance(node.op, _AUXILIARY)]
    for node in added:
        name = node.op.weights[0].name if isinstance(node.op, ops.Load) else ""
        if name and not graph.has_name(name):
            graph.rename(node, name)
    sources = [n for n in reversed(removed) if n is old or not isinstance(n.op, _AUXILIARY)]
    kinds = {type(node.op) for node in sources}
    primary = [
        n for n in computing if type(n.op) in kinds or isinstance(n.op, ops.Conv | ops.Linear)
    ]
    replacement = primary[0] if len(primary) == 1 else computing[-1] if computing else last
    if replacement not in added or isinstance(replacement.op, ops.Load):
        return
    replacement.layers = tuple(dict.fromkeys(layer for node in sources for layer in node.layers))
    graph.rename(
        replacement, next((n for n in sources if type(n.op) is type(replacement.op)), old).name
    )
