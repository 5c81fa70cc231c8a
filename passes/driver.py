"""Rules, and the worklist that applies them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from types import UnionType
from typing import TypeAlias

from kcc.compiler import ops
from kcc.compiler.errors import InternalError, TypeRuleError, UnsupportedError
from kcc.compiler.ir.builder import Builder, Operand
from kcc.compiler.ir.graph import Graph, Node, Value
from kcc.compiler.ir.op import Op

Replacement: TypeAlias = Value | Sequence[Value] | None
Root: TypeAlias = type[Op] | UnionType

# Rules that undo each other would never end, so a node's line of descent is cut off here.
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
        self.repeats: dict[Node, Node] = {}

    @property
    def result(self) -> Value:
        return self.node.result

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


class Driver:
    """Applies rules until none fires. It owns rewiring, names, and the removal of dead nodes."""

    def __init__(
        self,
        graph: Graph,
        *,
        training: bool = False,
        storage: str = "float32",
        on_fire: Callable[[str, Node], None] | None = None,
    ) -> None:
        self.graph = graph
        self.gave_up: dict[Node, str] = {}
        """Why a rule that would have fitted a node did not fire."""
        self._training = training
        self._storage = storage
        self._on_fire = on_fire

    def apply(
        self,
        rules: Iterable[Rule],
        wanted: Callable[[Node], bool] | None = None,
        allowed: Callable[[Node], bool] | None = None,
    ) -> int:
        """Tries the rules in order on each `wanted` node, keeping a rewrite only if every node it
        adds is `allowed`. Returns how many fired.
        """
        usable = [rule for rule in rules if rule.preserves_training or not self._training]
        by_class: dict[type[Op], list[Rule]] = {}
        generations: dict[Node, int] = {}
        pending = self.graph.nodes()[::-1]
        queued = set(pending)
        fired = 0
        while pending:
            node = pending.pop()
            queued.discard(node)
            kind = type(node.op)
            if kind not in by_class:
                by_class[kind] = [rule for rule in usable if issubclass(kind, rule.root)]
            if not by_class[kind] or node not in self.graph or (wanted and not wanted(node)):
                continue
            generation = generations.get(node, 0) + 1
            if generation > _MAX_GENERATIONS:
                continue
            for candidate in by_class[kind]:
                if (change := self._try(candidate, node, allowed)) is None:
                    continue
                added, affected = change
                generations.update(dict.fromkeys(added, generation))
                fresh = [n for n in dict.fromkeys(added + affected) if n not in queued]
                pending += reversed(fresh)
                queued.update(fresh)
                fired += 1
                break
        return fired

    def _try(
        self, rule: Rule, node: Node, allowed: Callable[[Node], bool] | None
    ) -> tuple[list[Node], list[Node]] | None:
        """If the rule fires: the nodes that it added, and the old ones worth another look."""
        if rule.condition and not rule.condition(node):
            return None
        b = Rewriter(self.graph, node, self._training, self._storage)
        try:
            found = rule.function(node.op, b, *node.operands)
        except UnsupportedError as error:
            self.gave_up[node], found = error.headline, None
        except TypeRuleError as error:
            raise InternalError(f"rewrite {rule.name!r} failed on {node}: {error}") from error
        if found is None and not b.added:
            return None
        values = [found] if isinstance(found, Value) else list(found or ())
        added = self._drop_unneeded(b.added, values)
        if self._training and _upsets_training(self.graph, node, added):
            self.gave_up[node] = "working round that would change how its weights train"
        elif values and (allowed is None or all(map(allowed, added))):
            return added, self._commit(rule, b, values, added)
        self._drop_unneeded(added, [])
        return None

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
        for twin, original in b.repeats.items():
            if twin in graph and original not in graph:
                graph.rename(twin, original.name)
        if node not in b.repeats.values():
            heirs = [new for new in added if new not in b.repeats]
            gone = [old for old in removed if old not in b.repeats.values()]
            _inherit(graph, node, values[0].node, heirs, gone)
        graph.remove_dead(value.node for value in values)
        # A value left with one reader may now fuse into it.
        for operand in {v: 0 for gone in removed for v in gone.operands if v.node in graph}:
            if not operand.is_constant and graph.has_one_use(operand):
                affected += graph.users(operand)
        return affected


def _upsets_training(graph: Graph, node: Node, added: list[Node]) -> bool:
    """Whether the new constants are computed from trainable ones, or untie a shared one."""
    weights = [w for new in added if isinstance(new.op, ops.Load) for w in new.op.weights]
    if any(weight.folded for weight in weights):
        return True
    rearranged = {weight.name for weight in weights if weight.trainable}
    shared = [x for x in node.operands if x.is_constant and x.weight.name in rearranged]
    # A user with the same op will get the same rewrite, and so share the new weight too.
    return any(u.op != node.op and u not in added for x in shared for u in graph.users(x))


_BYSTANDERS = ops.Load | ops.Transpose | ops.Reshape


def _inherit(graph: Graph, old: Node, last: Node, added: list[Node], removed: list[Node]) -> None:
    """Gives the layers of what went, and the name that a user would look for, to its heir."""
    computing = [node for node in added if not isinstance(node.op, _BYSTANDERS)]
    for node in added:
        name = node.op.weights[0].name if isinstance(node.op, ops.Load) else ""
        if name and not graph.has_name(name):
            graph.rename(node, name)
    sources = [n for n in reversed(removed) if n is old or not isinstance(n.op, _BYSTANDERS)]
    kinds = {type(node.op) for node in sources}
    weighty = [
        n for n in computing if type(n.op) in kinds or isinstance(n.op, ops.Conv | ops.Linear)
    ]
    heir = weighty[0] if len(weighty) == 1 else computing[-1] if computing else last
    if heir not in added or isinstance(heir.op, ops.Load):
        return
    heir.layers = tuple(dict.fromkeys(layer for node in sources for layer in node.layers))
    graph.rename(heir, next((n for n in sources if type(n.op) is type(heir.op)), old).name)
