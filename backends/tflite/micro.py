"""What TFLite Micro can run. It has fewer builtins than LiteRT, and fewer types for each."""

from collections.abc import Iterator, Sequence

from kcc.backends.common.op_table import Query
from kcc.backends.common.shapes import with_batch
from kcc.backends.tflite.schema import Operator, Subgraph
from kcc.compiler.ir.types import known

_MISSING = ("CONV_3D", "CONV_3D_TRANSPOSE", "GELU", "POW", "REDUCE_PROD", "TOPK_V2")
# Beside float32 and int8, the types that a builtin reads and writes. Those not listed take any.
_TYPES = {
    **dict.fromkeys(("ADD", "SUB", "MUL", "PAD", "PADV2"), ("int32",)),
    **dict.fromkeys(("GATHER", "TRANSPOSE", "MIRROR_PAD"), ()),
    **dict.fromkeys(("CAST", "STRIDED_SLICE"), ("int32", "bool")),
    "DEQUANTIZE": ("uint8",),
    "SELECT_V2": (),
}
_ODD_METHODS = {"BATCH_MATMUL": "BatchMatMul", "CUMSUM": "CumSum", "PADV2": "PadV2"}
_ODD_METHODS["UNIDIRECTIONAL_SEQUENCE_LSTM"] = "UnidirectionalSequenceLSTM"


def why_not_for_micro(query: Query, kind: str) -> str | None:
    """A reason to do without a builtin that Micro lacks, where all sizes are fixed."""
    batch = query.settings.batch_size
    is_fixed = batch and all(known(with_batch(x.shape, batch)) for x in query.node.operands)
    return f"TFLite Micro has no {kind}" if is_fixed else None


def describe(subgraphs: Sequence[Subgraph], is_huge: bool) -> dict[str, list[str]]:
    """For the report: the resolver's methods to call, and all that keeps Micro from running it."""
    operators = [operator for graph in subgraphs for operator in graph.operators]
    lacks = {lack for operator in operators for lack in _lacks(operator)}
    shapes = {tensor.shape for graph in subgraphs for tensor in graph.tensors()}
    if any(known(with_batch(shape, 1)) is None for shape in shapes):
        lacks.add("open sizes")
    if is_huge:
        lacks.add("files of over 2 GiB")
    kinds = {operator.kind for operator in operators}.difference(_MISSING)
    methods = (_ODD_METHODS.get(kind, kind.title().replace("_", "")) for kind in kinds)
    return {"register": sorted(f"Add{method}" for method in methods), "lacks": sorted(lacks)}


def _lacks(operator: Operator) -> Iterator[str]:
    kind, inputs = operator.kind, [x for x in operator.inputs if x]
    if kind in _MISSING:
        yield kind
    if (rank := len(operator.outputs[0].shape)) > (5 if kind == "BROADCAST_TO" else 6):
        yield f"{kind} of {rank} axes"
    if kind == "DEQUANTIZE" and (grid := inputs[0].quantization) and grid.scales.size > 1:
        yield "DEQUANTIZE with several scales, which it gets wrong; give --batch-size"
    if kind == "SHAPE":
        yield "sizes computed from SHAPE"
    if kind == "GATHER" and inputs[1].dtype == "int64":
        yield "GATHER by int64"
    if kind in _TYPES:
        data = inputs[1] if kind == "SELECT_V2" else inputs[0]
        for tensor in (data, *operator.outputs):
            if tensor.dtype not in ("float32", "int8", *_TYPES[kind]):
                yield f"{kind} of {tensor.dtype}"
