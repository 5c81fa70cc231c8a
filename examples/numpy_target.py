"""A target of one's own: a dense network as an .npz of matrices, for a few lines of NumPy.

Use it with: kcc MODEL --plugin examples/numpy_target.py --target npz --verify
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import kcc
from kcc import ops

FUNCTIONS: dict[str, Callable[..., kcc.Array]] = {
    "Linear": lambda x, kernel, bias: x @ kernel + bias,
    "Unary": lambda x: np.maximum(x, 0),
    "Softmax": lambda x: np.exp(x - np.logaddexp.reduce(x, axis=-1, keepdims=True)),
    "Flatten": lambda x: x.reshape(len(x), -1),
}
table = kcc.OpTable()


@table.op(ops.Linear, why_illegal=lambda op, *_: "it reads one axis" if op.axes > 1 else None)
@table.op(ops.Unary, why_illegal=lambda op, *_: None if op.fn == "relu" else f"it has no {op.fn}")
@table.op(ops.Softmax, why_illegal=lambda op, _, x: "wrong axis" if op.axis < x.rank - 1 else None)
@table.op(ops.Flatten)
def layer(op: kcc.Op, e: kcc.InstructionEmitter, *operands: kcc.Value) -> kcc.Instruction:
    return e.add(type(op).__name__, *operands)


@kcc.target("npz", summary="a chain of matrices, for NumPy", suffix=".npz")
class NumpyTarget(kcc.Target):
    table = table

    def emit(self, graph: kcc.Graph) -> kcc.Program:
        if len(graph.inputs) > 1 or len(graph.outputs) > 1:
            raise kcc.UnsupportedError("the npz target has one input and one output")
        e = kcc.InstructionEmitter(graph, self).run()
        steps = [step for step in e.live_layers() if step.kind in FUNCTIONS]

        def write(destination: kcc.Destination) -> None:
            weights = [(i, j, w) for i, s in enumerate(steps) for j, w in enumerate(s.weights)]
            arrays: dict[str, Any] = {f"{i}_{j}": weight.read() for i, j, weight in weights}
            with destination.open() as file:
                np.savez(file, kinds=[step.kind for step in steps], **arrays)

        return e.program(write)

    def execute(self, path: Path, _: kcc.Program, inputs: Sequence[kcc.Array]) -> list[kcc.Array]:
        (x,) = inputs
        with np.load(path) as saved:
            for i, kind in enumerate(saved["kinds"]):
                x = FUNCTIONS[kind](x, *(saved[key] for key in saved if key.startswith(f"{i}_")))
        return [x]
