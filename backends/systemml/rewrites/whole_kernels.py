"""A transposed convolution made plainer without zeros in its kernel, so that it trains alike."""

from dataclasses import replace

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.passes.driver import Rewriter, rule


@rule(root=ops.ConvTranspose)
def output_padding_as_input_padding(
    op: ops.ConvTranspose, b: Rewriter, x: Value, kernel: Value, bias: Value
) -> Value | None:
    """Cells added to the result -> zeros added to the input, and the surplus cropped."""
    if min(map(min, op.crops)) >= 0:
        return None
    pairs = list(zip(op.crops, op.strides, strict=True))
    pads = [(-(min(before, 0) // s), -(min(after, 0) // s)) for (before, after), s in pairs]
    crops = tuple(
        (crop[0] + pad[0] * s, crop[1] + pad[1] * s)
        for (crop, s), pad in zip(pairs, pads, strict=True)
    )
    return b.add(replace(op, crops=crops), b.pad(x, op.on_all_axes(pads)), kernel, bias)
