"""A target of one's own: a dense network as an .npz of matrices, for a few lines of NumPy.

Use it with: kcc MODEL --plugin examples/numpy_target.py --target npz --verify
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

import kcc
from kcc import ops

FUNCTIONS = {
    "Linear": lambda x, kernel, bias: x @ kernel + bias,
    "relu": lambda x: np.maximum(x, 0),
    "Softmax": lambda x: np.exp(x - np.logaddexp.reduce(x, axis=-1, keepdims=True)),
    "Flatten": lambda x: x.reshape(len(x), -1),
}


def kind(node: kcc.Node) -> str:
    return node.op.fn if isinstance(node.op, ops.Unary) else type(node.op).__name__


@kcc.target("npz", summary="a chain of matrices, for NumPy", suffix=".npz")
class NumpyTarget(kcc.Target):
    rewrites = (
        kcc.rewrites.restore_flatten,
        kcc.rewrites.batchnorm_as_affine,
        kcc.rewrites.affine_as_diagonal,
    )

    def why_illegal(self, node: kcc.Node) -> str | None:
        if isinstance(node.op, ops.Input | ops.Load):
            return None
        if kind(node) not in FUNCTIONS or getattr(node.op, "axes", 1) > 1:
            return f"it has no such {kind(node)}"
        if isinstance(node.op, ops.Softmax) and node.op.axis != node.result.rank - 1:
            return "its softmax is over the last axis"
        return None

    def emit(self, graph: kcc.Graph) -> kcc.Program:
        if len(graph.inputs) > 1 or len(graph.outputs) > 1:
            raise kcc.UnsupportedError("the npz target has one input and one output")
        steps = [node for node in graph.nodes() if node.operands]

        def write(destination: kcc.Destination) -> None:
            arrays = {
                f"{step}_{position}": constant.weight.read()
                for step, node in enumerate(steps)
                for position, constant in enumerate(node.operands[1:])
            }
            with destination.open() as file:
                np.savez(file, kinds=[kind(node) for node in steps], **arrays)

        ports = [[kcc.PortInfo.of(port) for port in side] for side in (graph.inputs, graph.outputs)]
        return kcc.Program(ports[0], ports[1], write)

    def execute(
        self, path: Path, program: kcc.Program, inputs: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        (x,) = inputs
        with np.load(path) as saved:
            for step, name in enumerate(saved["kinds"]):
                x = FUNCTIONS[name](x, *(saved[key] for key in saved if key.startswith(f"{step}_")))
        return [x]
