"""Chooses the weights to store as float16."""

import numpy as np

from kcc.compiler import ops
from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.graph import Graph, Value
from kcc.compiler.ir.types import Array
from kcc.compiler.ir.weights import Origin, Weight
from kcc.passes.manager import Context, Pass
from kcc.passes.transforms.fuse_loads import replace_loads

_OWNS_WEIGHTS = ops.Conv | ops.ConvTranspose | ops.Linear | ops.Recurrent | ops.Gather | ops.MatMul
_SMALL_CONSTANT = 1024
_FLOAT16 = np.finfo(np.float16)


@Pass.of("compress-f16", enters_bodies=True)
def compress_f16(graph: Graph, context: Context) -> None:
    """Stores weights as float16. Indices, statistics, scales and small constants stay exact."""
    selective = context.target is None or context.target.keeps_small_constants_exact
    warnings: dict[str, str] = {}
    graph.late_warnings.append(warnings)
    for node in graph.nodes():
        if not isinstance(node.op, ops.Load):
            continue
        weights = tuple(
            _as_float16(value, graph.info.source, warnings)
            if value.weight.dtype == np.float32
            and not (selective and _is_precision_sensitive(graph, value))
            else value.weight
            for value in node.results
        )
        if weights != node.op.weights:
            replace_loads(graph, [node], ops.Load(weights))


def _is_precision_sensitive(graph: Graph, value: Value) -> bool:
    """Thresholds, epsilons and statistics save few bytes, and rounding them costs much."""
    weight, users = value.weight, [user.op for user in graph.users(value)]
    if weight.origin is Origin.SYNTHETIC or weight.precision_sensitive:
        return True
    if weight.origin is Origin.LITERAL and (value.rank < 2 or weight.size == 1):
        return True  # no kernel, but a factor, or a bias that may be a threshold
    if all(isinstance(op, _OWNS_WEIGHTS) for op in users):
        return False
    # A mean or a variance is never trained; a large table that is, of positions say, can shrink.
    scales = any(isinstance(op, ops.BatchNorm | ops.ChannelAffine) for op in users)
    return scales or not weight.trainable or weight.size <= _SMALL_CONSTANT


def _as_float16(value: Value, source: str, warnings: dict[str, str]) -> Weight:
    name = value.weight.name or value.name

    def narrow(data: Array) -> Array:
        try:
            with np.errstate(over="raise"):
                half = data.astype(np.float16)
        except FloatingPointError:
            largest = np.abs(data[np.isfinite(data)]).max()
            raise UnsupportedError(
                f"{source}: weight {name!r} reaches {largest:.6g}, and float16 ends at "
                "65504; leave out --compress-f16"
            ) from None
        if data.ndim > 1 and 0 < (largest := max(data.max(), -data.min())) < _FLOAT16.tiny:
            warnings[name] = (
                f"weight {name!r} reaches only {largest:.2g}, where float16 has few digits or "
                "none; leave out --compress-f16"
            )
        return half

    narrowed = value.weight.map(narrow, dtype=np.float16)
    narrowed.parameter = value.weight.parameter
    return narrowed
