"""The table from which a backend picks the function that writes each op."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from kcc.compiler import ops
from kcc.compiler.errors import Refusal, UnsupportedError
from kcc.compiler.ir.graph import Graph, Node
from kcc.compiler.ir.op import Op

Result = TypeVar("Result")
Writer = TypeVar("Writer", bound=Callable[..., Any])


class Writers(Generic[Result]):
    """`@writes(ops.Conv)` registers `function(op, builder, *operands)`.

    That returns the backend's `Result` for the node, or a sequence of them if it has several.
    """

    def __init__(self, result_class: type[Result]) -> None:
        self._result_class = result_class
        self._functions: dict[type[Op], Callable[..., Any]] = {}

    def __call__(self, *kinds: type[Op]) -> Callable[[Writer], Writer]:
        def register(function: Writer) -> Writer:
            self._functions.update(dict.fromkeys(kinds, function))
            return function

        return register

    def covers(self, op: Op) -> bool:
        """Inputs and constants need no function: they are written where they are read."""
        return type(op) in self._functions or isinstance(op, ops.Input | ops.Load)

    def write(self, node: Node, builder: object) -> Sequence[Result]:
        return self.call(node.op, node.op, builder, *node.operands)

    def call(self, op: Op, *arguments: object) -> Sequence[Result]:
        """For a backend whose functions take other arguments, such as operands already written."""
        found = self._functions[type(op)](*arguments)
        return [found] if isinstance(found, self._result_class) else list(found)


def computing_nodes(graph: Graph) -> list[Node]:
    """The nodes that need a writer, in order."""
    return [node for node in graph.nodes() if not isinstance(node.op, ops.Input | ops.Load)]


def cannot_express(graph: Graph, target: str, refusals: Sequence[Refusal]) -> UnsupportedError:
    """For what came to light only in writing."""
    return graph.info.unsupported(f"the {target} target cannot express this model", refusals)
