"""The dataflow graph. Only this module touches networkx."""

from __future__ import annotations

import operator
import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

import networkx as nx

from kcc.compiler import limits
from kcc.compiler.errors import Refusal, TypeRuleError, UnsupportedError
from kcc.compiler.ir.annotations import Annotations
from kcc.compiler.ir.model_info import ModelInfo
from kcc.compiler.ir.op import Op, result_types
from kcc.compiler.ir.printer import format_graph
from kcc.compiler.ir.sources import Input, Load
from kcc.compiler.ir.traits import Reshaping
from kcc.compiler.ir.types import BATCH, Array, Axes, Shape, TensorType, inverse
from kcc.compiler.ir.weights import Weight


class LayerOutput(NamedTuple):
    """Says that a value, transposed by `axes` if any, is what a Keras layer returns."""

    layer: str
    position: int = 0
    """Counts the layer's results, through all its calls."""
    axes: Axes | None = None

    def to_keras(self, array: Array) -> Array:
        return array.transpose(self.axes) if self.axes else array


class Value:
    """One result of a node."""

    __slots__ = ("index", "label", "layer_outputs", "node", "type")

    def __init__(self, node: Node, index: int, type_: TensorType) -> None:
        self.node = node
        self.index = index
        self.type = type_
        self.layer_outputs: list[LayerOutput] = []
        self.label = ""

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def op(self) -> Op:
        """The op that produces it."""
        return self.node.op

    @property
    def taps(self) -> list[LayerOutput]:
        """The earlier name of `layer_outputs`."""
        return self.layer_outputs

    @property
    def is_constant(self) -> bool:
        return isinstance(self.node.op, Load)

    @property
    def weight(self) -> Weight:
        """The data of a constant."""
        if not isinstance(self.node.op, Load):
            raise TypeError(f"{self} is not a constant")
        return self.node.op.weights[self.index]

    @property
    def name(self) -> str:
        if self.label:
            return self.label
        return self.node.name if len(self.node.results) == 1 else f"{self.node.name}#{self.index}"

    def __reduce__(self) -> tuple[Any, ...]:
        return _result_of, (self.node, self.index)

    def __repr__(self) -> str:
        return f"%{self.name}: {self.type}"


class Node:
    """An op applied to operands. `layers` are the Keras layers that it came from."""

    __slots__ = ("graph", "inferred_from", "layers", "name", "op", "operands", "results")

    graph: Graph
    """The graph that it was added to, which knows who reads its results."""

    def __init__(
        self, op: Op, operands: tuple[Value, ...], name: str, layers: tuple[str, ...]
    ) -> None:
        self.op = op
        self.operands = operands
        self.name = name
        self.layers = layers
        self.results: tuple[Value, ...] = ()
        self.inferred_from: tuple[Op, list[TensorType]] | None = None
        """The op and the operand types for which the results' types are known to be right."""

    @property
    def result(self) -> Value:
        return self.results[0]

    @property
    def origin(self) -> str:
        """The Keras layer that a message about it names."""
        return self.layers[0] if self.layers else self.name

    @property
    def layer(self) -> str:
        """The chief one of its layers: the Dense, if a Flatten and a Dense were fused into it."""
        known = self.graph.info.layers
        return max(
            self.layers,
            key=lambda name: (name == self.name, name in known and known[name].parameters > 0),
            default=self.name,
        )

    def refusal(self, reason: str) -> Refusal:
        return self.graph.info.refusal(self.origin, reason)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is the same node in a copy of its graph."""
        if self not in self.graph:
            raise TypeError(f"cannot copy {self}, which has been removed from its graph")
        return operator.getitem, (self.graph, self.name)

    def __repr__(self) -> str:
        return f"<{type(self.op).__name__} {self.name!r}>"


def _resizes_batch(old: TensorType, new: TensorType) -> bool:
    return old.shape[:1] == (BATCH,) != new.shape[:1]


def _result_of(node: Node, index: int) -> Value:
    return node.results[index]


@dataclass(frozen=True)
class Port:
    """An input or output of the graph. Its value is Keras's tensor, transposed by `axes` if any."""

    name: str
    value: Value
    axes: Axes | None = None
    state: str = ""
    """The same on the input and the output that carry one state of a stateful layer."""

    @property
    def perm(self) -> Axes:
        return self.axes or tuple(range(self.value.rank))

    @property
    def keras_type(self) -> TensorType:
        return self.value.type.with_shape(self.value.shape[axis] for axis in inverse(self.perm))


class Graph:
    """A model as nodes and ports. Change it through these methods, which keep the edges true."""

    def __init__(self, info: ModelInfo | None = None, *, facts: ModelInfo | None = None) -> None:
        self.info = info or facts or ModelInfo()
        self.inputs: list[Port] = []
        self.outputs: list[Port] = []
        self.warnings: list[str] = []
        self.late_warnings: list[dict[str, str]] = []
        """Warnings by weight name, which appear as lazy weights are read. Code that makes such
        weights appends a dict of its own, so a copy that was made earlier never sees them."""
        self.inference_only = False
        """True once passes have run that were free to drop what training needs."""
        self.edited = False
        """True once a node has been given another operand, so that `info.layers` may be stale."""
        # An edge runs from producer to user, and its key is the operand's position.
        self._edges: nx.MultiDiGraph[Node] = nx.MultiDiGraph()
        self._by_name: dict[str, Node] = {}
        self._labels: set[str] = set()
        self._last_suffix: dict[str, int] = {}
        self._suffix_log: list[tuple[str, int]] = []
        self._loads: dict[Weight, Value] = {}
        self._order: list[Node] | None = None

    @property
    def networkx(self) -> nx.MultiDiGraph[Node]:
        """A read-only view for analysis. Its nodes are `Node`s; edge keys are operand positions."""
        return self._edges.copy(as_view=True)

    @property
    def facts(self) -> ModelInfo:
        """The earlier name of `info`."""
        return self.info

    @facts.setter
    def facts(self, info: ModelInfo) -> None:
        self.info = info

    def __len__(self) -> int:
        return len(self._by_name)

    def __contains__(self, node: Node) -> bool:
        return self._by_name.get(node.name) is node

    def __getitem__(self, name: str) -> Node:
        return self._by_name[name]

    def __str__(self) -> str:
        return format_graph(self)

    def _repr_svg_(self) -> str | None:
        """A notebook shows the picture if it can be drawn, and else the text."""
        from kcc.compiler.ir.drawing import render_svg, to_dot
        from kcc.compiler.ir.snapshot import Snapshot

        try:
            return render_svg(to_dot(Snapshot.of(self)))
        except UnsupportedError:
            return None

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def has_name(self, name: str) -> bool:
        return name in self._by_name or name in self._labels

    def nodes(self) -> list[Node]:
        """Every node, operands before their users, and otherwise in stored order."""
        if self._order is None:
            self._order = operands_first(self._edges)
        return list(self._order)

    def uses(self, value: Value) -> Iterator[tuple[Node, int]]:
        """Each node that reads `value`, with the operand's position."""
        for user in self._edges.successors(value.node):
            for position, operand in enumerate(user.operands):
                if operand is value:
                    yield user, position

    def users(self, value: Value) -> list[Node]:
        return [user for user in self._edges.successors(value.node) if value in user.operands]

    def is_output(self, value: Value) -> bool:
        return any(port.value is value for port in self.outputs)

    def is_used(self, value: Value) -> bool:
        return next(self.uses(value), None) is not None or self.is_output(value)

    def has_one_use(self, value: Value) -> bool:
        """Whether exactly one operand reads it, and it is no output."""
        return len(list(islice(self.uses(value), 2))) == 1 and not self.is_output(value)

    def is_dead(self, node: Node) -> bool:
        if isinstance(node.op, Input) and any(port.value.node is node for port in self.inputs):
            return False
        if next(self._edges.successors(node), None) is not None:
            return False
        return not any(port.value.node is node for port in self.outputs)

    def load_of(self, weight: Weight) -> Value | None:
        return self._loads.get(weight)

    def add(
        self, op: Op, operands: Sequence[Value], name: str, layers: tuple[str, ...] = ()
    ) -> Node:
        """Adds a node, inferring its types. A name that is taken gets a number."""
        if len(self._by_name) >= limits.MAX_NODES:
            raise UnsupportedError(f"the graph grows past the limit of {limits.MAX_NODES:,} nodes")
        operand_types = [operand.type for operand in operands]
        types = result_types(op, operand_types)
        for operand in operands:
            if operand.node.graph is not self:
                raise TypeRuleError(f"{operand} belongs to another graph")
        node = Node(op, tuple(operands), self._free_name(name), layers)
        node.results = tuple(Value(node, index, type_) for index, type_ in enumerate(types))
        node.inferred_from = (op, operand_types)
        self._insert(node)
        return node

    def rename(self, node: Node, name: str) -> None:
        del self._by_name[node.name]
        node.name = self._free_name(name)
        self._by_name[node.name] = node

    def label(self, value: Value, name: str) -> None:
        """Gives one of a node's several results a name of its own."""
        value.label = name if name == value.node.name else self._free_name(name)
        self._labels.add(value.label)

    def set_operand(self, node: Node, position: int, value: Value) -> None:
        """Makes `node` read `value`, and infers the types downstream again if its type is new.

        A node whose operands no longer fit keeps its types, until a later change makes them fit.
        """
        old = node.operands[position]
        self._edges.remove_edge(old.node, node, position)
        self._edges.add_edge(value.node, node, position)
        node.operands = (*node.operands[:position], value, *node.operands[position + 1 :])
        self._order = None
        self.edited = True
        if not old.type.fits(value.type):
            self._infer_again(node)

    def set_weight(self, constant: Value, data: Weight | Array) -> Value:
        """Gives a constant other values, of any shape, for all its readers. Returns the new one.

        It keeps its name, and trains as it did.
        """
        name, old = constant.name, constant.node
        if old not in self or not constant.is_constant:
            raise TypeRuleError(f"{constant} is not a constant of this graph")
        new = self.add(Load((constant.weight.with_data(data),)), (), name, old.layers)
        self.replace(constant, new.result)
        if self.remove_dead([old]):
            self.rename(new, name)
        return new.result

    def set_op(self, node: Node, op: Op) -> None:
        """Changes a field that follows a weight's shape, say. Types are inferred again."""
        node.op, self.edited = op, True
        self._infer_again(node)

    def _infer_again(self, start: Node) -> None:
        pending = deque([start])
        # A sound graph settles long before this. The verifier reports one with a cycle.
        for _ in range(len(self) ** 2):
            if not pending:
                return
            node = pending.popleft()
            try:
                types = result_types(node.op, [operand.type for operand in node.operands])
            except TypeRuleError:
                continue
            if isinstance(node.op, Reshaping) and _resizes_batch(node.result.type, types[0]):
                continue  # its -1 has made up for a stale size
            for value, type_ in zip(node.results, types, strict=False):
                if value.type != type_:
                    value.type = type_
                    pending += [user for user in self.users(value) if user not in pending]

    def _only_feeding(self, new: Value, old: Value) -> set[Node]:
        """The nodes after `old` that were built to make `new`, if nothing reads that yet."""
        found: set[Node] = set()
        other_users: dict[Node, int] = {}  # counted down, since a weight may have thousands
        pending = [] if self._edges[new.node] else [new.node]
        while pending:
            if (node := pending.pop()) is old.node:
                continue
            found.add(node)
            for source in {operand.node for operand in node.operands}:
                other_users[source] = (other_users.get(source) or len(self._edges[source])) - 1
                if not other_users[source]:
                    pending.append(source)
        return found

    def replace(self, old: Value, new: Value) -> None:
        """Makes every user and output of `old` read `new`, which may be computed from `old`."""
        if old is new:
            return
        wrapping = self._only_feeding(new, old)
        for user, position in list(self.uses(old)):
            if user not in wrapping:
                self.set_operand(user, position, new)
        if self.is_output(old):
            self.outputs = [replace(p, value=new) if p.value is old else p for p in self.outputs]
        # Moving the shorter list keeps long chains linear.
        if len(old.layer_outputs) > len(new.layer_outputs):
            old.layer_outputs, new.layer_outputs = new.layer_outputs, old.layer_outputs
        new.layer_outputs += old.layer_outputs
        old.layer_outputs = []

    def remove(self, node: Node) -> None:
        """Deletes a node that nothing reads."""
        if perm := node.op.permutation():
            node.operands[0].layer_outputs += [
                output._replace(
                    axes=tuple(perm[axis] for axis in output.axes) if output.axes else perm
                )
                for output in node.result.layer_outputs
            ]
        elif isinstance(node.op, Load):
            for value in node.results:
                self._labels.discard(value.label)
                if self._loads.get(value.weight) is value:
                    del self._loads[value.weight]
        self._edges.remove_node(node)
        del self._by_name[node.name]
        self._order = None

    def remove_dead(self, candidates: Iterable[Node]) -> list[Node]:
        """Deletes those that are unused, then whatever only they used. Returns what went."""
        removed = []
        pending = list(candidates)
        while pending:
            node = pending.pop()
            if node in self and self.is_dead(node):
                self.remove(node)
                removed.append(node)
                pending += [operand.node for operand in node.operands]
        return removed

    def reorder(self, order: Sequence[Node]) -> None:
        """Stores all the nodes in this order, which must have operands first."""
        if list(self._edges) != list(order):
            self._edges = nx.MultiDiGraph()
            self._by_name = {}
            for node in order:
                self._insert(node)
        self._order = list(order)

    def copy(self) -> Graph:
        """An independent graph; ops and weights, being immutable, are shared."""
        copy = Graph(self.info)
        copy.warnings = list(self.warnings)
        copy.late_warnings = list(self.late_warnings)
        copy.inference_only = self.inference_only
        copy.edited = self.edited
        copy._labels = set(self._labels)
        copy._last_suffix = dict(self._last_suffix)
        clones: dict[Value, Value] = {}
        for node in self.nodes():
            clone = Node(node.op, tuple(clones[v] for v in node.operands), node.name, node.layers)
            clone.results = tuple(Value(clone, v.index, v.type) for v in node.results)
            clone.inferred_from = node.inferred_from
            for original, value in zip(node.results, clone.results, strict=True):
                value.layer_outputs, value.label = list(original.layer_outputs), original.label
                clones[original] = value
            copy._insert(clone)
        copy.inputs = [replace(port, value=clones[port.value]) for port in self.inputs]
        copy.outputs = [replace(port, value=clones[port.value]) for port in self.outputs]
        return copy

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the graph and its weights as one file for `kcc.load`, whole or not at all."""
        from kcc.compiler.saved.writer import save_graph

        save_graph(self, path)

    def annotations(self) -> Annotations:
        outputs = {
            node.name: tuple((x.index, *output) for x in node.results for output in x.layer_outputs)
            for node in self.nodes()
        }
        return Annotations(
            tuple(self.all_warnings()),
            self.inference_only,
            {name: own for name, own in outputs.items() if own},
            tuple(sorted(self._labels)),
            dict(sorted(self._last_suffix.items())),
        )

    def annotate(self, annotations: Annotations) -> None:
        """Gives a graph that was rebuilt from its nodes what `annotations` returned."""
        self.warnings = list(annotations.warnings)
        self.inference_only = annotations.inference_only
        self._labels.update(annotations.labels)
        self._last_suffix = dict(annotations.last_suffixes)
        for name, outputs in annotations.layer_outputs.items():
            for index, *fields in outputs:
                self[name].results[index].layer_outputs.append(LayerOutput._make(fields))

    def __copy__(self) -> Graph:
        return self.copy()

    def __getstate__(self) -> tuple[Any, ...]:
        """Flat lists, since `pickle` and `deepcopy` would recurse along a chain of nodes."""
        nodes = self.nodes()
        numbers = {x: i for i, x in enumerate(x for node in nodes for x in node.results)}
        rows = [
            (
                node.op,
                [numbers[x] for x in node.operands],
                node.name,
                node.layers,
                [(x.type, x.label) for x in node.results],
            )
            for node in nodes
        ]
        ports = [
            [(port.name, numbers[port.value], port.axes, port.state) for port in side]
            for side in (self.inputs, self.outputs)
        ]
        public = {key: value for key, value in vars(self).items() if not key.startswith("_")}
        del public["inputs"], public["outputs"]
        # The rows go first: copying them reads the weights, which can add warnings.
        return rows, ports, self.annotations(), public

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        rows, ports, annotations, public = state
        Graph.__init__(self)
        values: list[Value] = []
        for op, operands, name, layers, results in rows:
            node = Node(op, tuple(values[number] for number in operands), name, layers)
            node.results = tuple(Value(node, i, type_) for i, (type_, _) in enumerate(results))
            for value, (_, label) in zip(node.results, results, strict=True):
                value.label = label
            values += node.results
            self._insert(node)
        self.inputs, self.outputs = (
            [Port(name, values[number], axes, state) for name, number, axes, state in side]
            for side in ports
        )
        self.annotate(annotations)
        vars(self).update(public)

    def all_warnings(self) -> list[str]:
        late = (text for found in self.late_warnings for text in found.values())
        return list(dict.fromkeys([*self.warnings, *late]))

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def name_mark(self) -> int:
        return len(self._suffix_log)

    def rewind_names(self, mark: int) -> None:
        """Frees the numbers given out since `name_mark`, so an abandoned rewrite leaves no gaps."""
        while len(self._suffix_log) > mark:
            wanted, suffix = self._suffix_log.pop()
            self._last_suffix[wanted] = suffix - 1

    def _insert(self, node: Node) -> None:
        node.graph = self
        self._by_name[node.name] = node
        self._edges.add_node(node)
        for position, operand in enumerate(node.operands):
            self._edges.add_edge(operand.node, node, position)
        if isinstance(node.op, Load):
            self._loads.update(zip(node.op.weights, node.results, strict=True))
        self._order = None

    def _free_name(self, wanted: str) -> str:
        name = wanted
        while name in self._by_name or name in self._labels:
            self._last_suffix[wanted] = suffix = self._last_suffix.get(wanted, 1) + 1
            self._suffix_log.append((wanted, suffix))
            name = f"{wanted}.{suffix}"
        return name


def operands_first(roots: Iterable[Node]) -> list[Node]:
    """The roots and all that they depend on, depth first and without recursion."""
    order: list[Node] = []
    seen: set[Node] = set()
    for root in roots:
        if root in seen:
            continue
        seen.add(root)
        stack = [(root, iter(root.operands))]
        while stack:
            node, operands = stack[-1]
            for operand in operands:
                if operand.node not in seen:
                    seen.add(operand.node)
                    stack.append((operand.node, iter(operand.node.operands)))
                    break
            else:
                stack.pop()
                order.append(node)
    return order
