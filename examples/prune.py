"""A pass of one's own: zeroes the smaller half of each kernel.

Run this file, or: kcc MODEL --plugin examples/prune.py --add-pass prune --target onnx
"""

from pathlib import Path

import numpy as np

import kcc


def without_small_half(kernel: kcc.Array) -> kcc.Array:
    return np.where(np.abs(kernel) > np.median(np.abs(kernel)), kernel, 0)


@kcc.graph_pass("prune", changes_results=True)
def prune(graph: kcc.Graph) -> None:
    """Zeroes the smaller half of each kernel, by magnitude."""
    for node in graph.nodes():
        if isinstance(node.op, kcc.ops.Conv | kcc.ops.Linear):
            kernel = node.operands[1]
            graph.set_weight(kernel, kernel.weight.map(without_small_half))


if __name__ == "__main__":
    here = Path(__file__).parent
    data = np.load(here / "digits.npz")
    model = kcc.load(here / "digits.h5")
    for name, graph in (("whole", model), ("pruned", kcc.optimize(model, passes=[prune]))):
        right = kcc.run(graph, data["in_0"]).argmax(axis=1) == data["labels"]
        print(f"{name}: {right.sum()} of {len(right)} digits right")
