"""Runs a graph with NumPy. This is the meaning that every pass and every writer must keep."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from kcc.compiler.errors import InputError
from kcc.compiler.ir.graph import Graph, Value, operands_first
from kcc.compiler.ir.sources import Input, Load
from kcc.compiler.ir.types import Array, DType, inverse, shapes_fit

Observer = Callable[[Value, Array], None]


def evaluate(
    graph: Graph,
    inputs: Sequence[Array],
    wanted: Sequence[Value] | None = None,
    observe: Observer | None = None,
) -> list[Array]:
    """The outputs, in Keras's layout, for inputs in Keras's layout; or else the `wanted` values."""
    if len(inputs) != len(graph.inputs):
        names = ", ".join(repr(port.name) for port in graph.inputs)
        raise InputError(f"the model has {len(graph.inputs)} inputs ({names}), not {len(inputs)}")
    arrays: dict[Value, Array] = {}
    for port, data in zip(graph.inputs, inputs, strict=True):
        if not shapes_fit(np.shape(data), port.keras_type.shape):
            raise InputError(
                f"input {port.name!r} needs shape {port.keras_type.shape}, not {np.shape(data)}"
            )
        arrays[port.value] = np.asarray(data).astype(port.value.type.dtype).transpose(port.perm)
    results = [port.value for port in graph.outputs] if wanted is None else wanted
    nodes = operands_first(value.node for value in results)
    reads_left = Counter([*results, *(operand for node in nodes for operand in node.operands)])

    def fetch(value: Value) -> Array:
        if value not in arrays:  # a constant: read as late as possible
            arrays[value] = value.weight.read().astype(value.type.dtype, copy=False)
        reads_left[value] -= 1
        return arrays[value] if reads_left[value] else arrays.pop(value)

    with np.errstate(all="ignore"):
        for node in nodes:
            if isinstance(node.op, Input | Load):
                continue
            computed = node.op.evaluate(*map(fetch, node.operands))
            several = computed if isinstance(computed, tuple) else (computed,)
            for value, array in zip(node.results, several, strict=True):
                dtype = None if value.type.dtype is DType.UNKNOWN else value.type.dtype
                arrays[value] = np.asarray(array, dtype)
                if observe:
                    observe(value, arrays[value])
    found = [fetch(value) for value in results]
    if wanted is not None:
        return found
    return [a.transpose(inverse(port.perm)) for a, port in zip(found, graph.outputs, strict=True)]
