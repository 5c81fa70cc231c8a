"""Channel pruning: removes the weaker filters of each convolution, and goes back to Keras.

    python examples/prune_channels.py [MODEL [OUTPUT.keras]]
    kcc MODEL --plugin examples/prune_channels.py --add-pass prune-channels --train -o pruned.keras

The result is a smaller model with the same layer names, ready for `model.fit`.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import numpy.typing as npt

import kcc
from kcc import ops

Indices = npt.NDArray[np.intp]
Cut = tuple[kcc.Node, int, int, Indices]
"""A node, the position of one of its weights, an axis of that, and the indices that stay."""


def cuts_after(x: kcc.Value, kept: Indices) -> list[Cut] | None:
    """What must shrink if the last axis of `x` keeps only `kept`. None if it cannot."""
    graph, width = x.node.graph, x.shape[-1]
    if graph.is_output(x) or not isinstance(width, int):
        return None
    cuts: list[Cut] = []
    for node in graph.users(x):
        op, passed_on = node.op, None
        if isinstance(op, ops.Conv) and op.groups == 1 and not op.channels_first:
            cuts.append((node, 1, -2, kept))
        elif is_depthwise(node):
            cuts += [(node, 1, -1, kept), (node, 2, 0, kept)]
            passed_on = kept
        elif isinstance(op, ops.Linear) and node.operands[1].is_constant:
            cuts.append((node, 1, 0, flattened(kept, width, node.operands[1].weight.shape[0])))
        elif isinstance(op, ops.BatchNorm | ops.ChannelAffine) and op.axis == x.rank - 1:
            cuts += [(node, position, 0, kept) for position in range(1, len(node.operands))]
            passed_on = kept
        elif isinstance(op, ops.Flatten) and isinstance(size := node.result.shape[1], int):
            passed_on = flattened(kept, width, size)
        elif leaves_channels_alone(node):
            passed_on = kept
        else:  # such as a residual sum, whose other side would have to lose the same channels
            return None
        if passed_on is not None:
            if (later := cuts_after(node.result, passed_on)) is None:
                return None
            cuts += later
    return cuts


def flattened(kept: Indices, width: int, size: int) -> Indices:
    """Where the kept channels are among `size` elements, in which the channels repeat."""
    return np.arange(size).reshape(-1, width)[:, kept].ravel()


def is_depthwise(node: kcc.Node) -> bool:
    op, widths = node.op, (node.operands[0].shape[-1], node.result.shape[-1])
    return isinstance(op, ops.Conv) and not op.channels_first and widths == (op.groups, op.groups)


def leaves_channels_alone(node: kcc.Node) -> bool:
    x, *others = node.operands
    if others or isinstance(node.op, ops.Reshape | ops.Broadcast) or len(node.results) > 1:
        return False
    if isinstance(node.op, ops.Pool | ops.Resize):
        return not node.op.channels_first
    return x.rank - 1 not in node.op.mixed_axes(x.type)


@kcc.graph_pass("prune-channels", changes_results=True, preserves_training=True)
def prune_channels(graph: kcc.Graph, share: float = 0.25) -> None:
    """Removes a share of each convolution's filters: those whose weights are smallest."""
    for conv in graph.nodes():
        if not isinstance(conv.op, ops.Conv) or conv.op.groups > 1 or conv.op.channels_first:
            continue
        kernel = conv.operands[1].weight.read()
        strength = np.abs(kernel).reshape(-1, kernel.shape[-1]).sum(axis=0)
        kept = np.sort(np.argsort(strength)[int(len(strength) * share) :])
        if (later := cuts_after(conv.result, kept)) is None:
            continue
        cuts = [(conv, 1, -1, kept), (conv, 2, 0, kept), *later]
        # A layer that is called twice would have to lose the same channels in both places.
        if all(graph.has_one_use(node.operands[position]) for node, position, _, _ in cuts):
            for node, position, axis, indices in cuts:
                old = node.operands[position]
                graph.set_weight(old, old.weight.take(indices, axis))
                if isinstance(node.op, ops.Conv) and node.op.groups > 1:
                    graph.set_op(node, replace(node.op, groups=len(indices)))


def main(model: str | Path, output: str | Path) -> None:
    whole = kcc.load(model)
    pruned = kcc.optimize(whole, opt_level=0, add_passes=[prune_channels], train=True)
    for name, graph in (("whole", whole), ("pruned", pruned)):
        print(f"{name}: {sum(layer.parameters for layer in kcc.summary(graph)):,} parameters")
    kcc.compile(pruned, "keras", train=True).save(output)
    print(f"wrote {output}")


if __name__ == "__main__":
    main(
        sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("digits.h5"),
        sys.argv[2] if len(sys.argv) > 2 else "pruned.keras",
    )
