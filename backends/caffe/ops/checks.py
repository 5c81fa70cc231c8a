"""Conditions that several of Caffe's layers share."""

from kcc.backends.common.op_table import Query
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.op import Op
from kcc.compiler.ir.types import BATCH, Sym


def only_the_batch_dynamic(op: Op, query: Query, *operands: Value) -> str | None:
    for value in query.node.results:
        sizes = [size for size in value.shape if isinstance(size, Sym)]
        if any(size.names != BATCH.names or size.offset for size in sizes):
            return "Caffe needs every size but the batch; give them with --input-shape"
        if len(sizes) > 1:
            return "a Caffe Reshape can leave only one axis to the batch size"
    return None


def cuts_the_batch(op: Op, query: Query, x: Value, *others: Value) -> str | None:
    """For an op that is written with Slice layers along the axes that it mixes."""
    axes = op.mixed_axes(x.type, *(other.type for other in others))
    if any(isinstance(x.shape[axis], Sym) for axis in axes):
        return "Caffe cannot cut or pad along the batch"
    return None
