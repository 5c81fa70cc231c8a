"""Recurrent layers that the runtime lacks, with every step written out."""

import math

from kcc.backends.kerasify.emulation.growth import check_growth
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import known
from kcc.passes.decompose.recurrent import unroll
from kcc.passes.driver import Replacement, Rewriter, rule


@rule(root=ops.Recurrent)
def unroll_in_chain(op: ops.Recurrent, b: Rewriter, *operands: Value) -> Replacement:
    """`unroll`, but it gives up at once if the file is sure to be too large.

    Each step's layers must also pass on the inputs of all the later steps.
    """
    if sizes := known((*operands[0].shape[1:], *b.node.results[1].shape[1:])):
        count, rank = sizes[0], operands[0].rank - 1
        features, units = math.prod(sizes[1:rank]), math.prod(sizes[rank:])
        width = count * min(features, units * op.cell.gates) // 2 + units * op.cell.gates
        check_growth(count * width**2 * (1 if isinstance(op.cell, ops.SimpleCell) else 16))
    return unroll.function(op, b, *operands)
