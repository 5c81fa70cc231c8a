"""The invariants of a graph, checked after every pass."""

from kcc.compiler.errors import TypeRuleError
from kcc.compiler.ir.graph import Graph, Node
from kcc.compiler.ir.sources import Input
from kcc.compiler.ir.types import TensorType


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


def _type_problem(node: Node) -> str | None:
    try:
        inferred = node.op.infer(*[operand.type for operand in node.operands])
    except TypeRuleError as error:
        return str(error)
    types = inferred if isinstance(inferred, tuple) else (inferred,)
    if len(types) != len(node.results):
        return f"it has {len(node.results)} results, but its op gives {len(types)}"
    for value, type_ in zip(node.results, types, strict=True):
        if not value.type.fits(type_):
            return f"its result is {value.type}, but its op gives {type_}"
    return None
