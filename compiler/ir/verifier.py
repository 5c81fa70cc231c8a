"""The invariants of a graph, checked after every pass."""

from kcc.compiler.errors import TypeRuleError, UsageError
from kcc.compiler.ir.graph import Graph, Node
from kcc.compiler.ir.op import result_types
from kcc.compiler.ir.sources import Input
from kcc.compiler.ir.traits import Reshaping
from kcc.compiler.ir.types import BATCH, TensorType, known, product


class GraphVerifier:
    """Checks one graph again and again, inferring types only for nodes that have changed."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._last_sound: list[object] = []
        self._output_types = self._current_output_types()

    def violation(self) -> str | None:
        """The first broken invariant, if any."""
        graph = self._graph
        nodes = graph.nodes()
        state: list[object] = [*graph.inputs, *graph.outputs, len(graph), nodes]
        state += [[node.op for node in nodes], [node.operands for node in nodes]]
        if state == self._last_sound:
            return None
        violation = self._first_violation()
        self._last_sound = [] if violation else state
        return violation

    def _first_violation(self) -> str | None:
        graph = self._graph
        defined: set[Node] = set()
        inputs = {port.value.node for port in graph.inputs}
        for node in graph.nodes():
            if node not in graph:
                return f"{node} is still read, but is not in the graph"
            for operand in node.operands:
                if operand.node not in defined:
                    return f"{node} is part of a cycle"
            defined.add(node)
            if isinstance(node.op, Input) and node not in inputs:
                return f"{node} is not among the graph's inputs"
            given = (node.op, [operand.type for operand in node.operands])
            if given != node.inferred_from:
                if problem := _type_problem(node):
                    return f"{node}: {problem}"
                node.inferred_from = given
        for port in (*graph.inputs, *graph.outputs):
            if port.value.node not in defined:
                return f"port {port.name!r} has lost its node"
        now = self._current_output_types()
        for name, before in self._output_types.items():
            if name not in now:
                return f"output {name!r} is gone"
            if not before.fits(now[name]):
                return f"output {name!r} was {before} and is now {now[name]}"
        return None

    def _current_output_types(self) -> dict[str, TensorType]:
        return {port.name: port.keras_type for port in self._graph.outputs}


def require_sound(graph: Graph) -> Graph:
    """For a graph that a program has built or changed, so that no pass gets the blame."""
    if not graph.outputs:
        raise UsageError("the graph has no outputs; give it one with Builder.output")
    if violation := GraphVerifier(graph).violation():
        raise UsageError(f"the graph is not sound: {violation}")
    return graph


def _type_problem(node: Node) -> str | None:
    try:
        types = result_types(node.op, [operand.type for operand in node.operands])
    except TypeRuleError as error:
        return str(error)
    if len(types) != len(node.results):
        return f"it has {len(node.results)} results, but its op gives {len(types)}"
    for value, type_ in zip(node.results, types, strict=True):
        if not value.type.fits(type_):
            return f"its result is {value.type}, but its op gives {type_}"
    if isinstance(node.op, Reshaping):
        before, after = (x.type for x in (node.operands[0], node.result))
        by_sample = all(
            each.shape[:1] == (BATCH,) and known(each.shape[1:]) is not None
            for each in (before, after)
        )
        if by_sample and product(before.shape) != product(after.shape):
            return f"cannot reshape {before} to {after}"
    return None
