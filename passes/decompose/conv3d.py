"""3-D convolution in terms of 2-D convolution."""

from functools import reduce

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import known, static, to_channels_first, to_channels_last
from kcc.compiler.ir.weights import Weight
from kcc.passes.driver import Rewriter, rule


@rule(root=ops.Conv)
def conv_3d_as_2d(op: ops.Conv, b: Rewriter, x: Value, kernel: Value, bias: Value) -> Value | None:
    """A sum over the kernel's depth of 2-D convolutions, with the frames as a larger batch."""
    if x.rank != 5 or op.pads == "same" or known(x.shape[1:]) is None:
        return None
    planar = ops.Conv(op.strides[1:], op.pads[1:], op.dilations[1:], op.groups)
    (depth,) = static(op.space(b.result.type)[:1])
    x = b.transpose(x, to_channels_last(5)) if op.channels_first else x
    x = b.pad(x, [(0, 0), op.pads[0], (0, 0), (0, 0), (0, 0)])
    terms = []
    for tap in range(kernel.weight.shape[0]):
        first = tap * op.dilations[0]
        frames = b.slice(x, 1, first, first + (depth - 1) * op.strides[0] + 1, op.strides[0])
        images = b.reshape(frames, (x.shape[0] * depth, *x.shape[2:]))
        shift = Weight.zeros(bias.weight.shape) if tap else bias
        terms.append(b.add(planar, images, kernel.weight[tap], shift))
    total = b.activate(op.activation, reduce(b.plus, terms))
    y = b.reshape(total, (x.shape[0], depth, *total.shape[1:]))
    return b.transpose(y, to_channels_first(5)) if op.channels_first else y
