"""The relatives of Dense and Embedding: EinsumDense, TernaryDense and ReversibleEmbedding."""

from __future__ import annotations

from functools import partial

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Array, Dim, DType, expect
from kcc.compiler.keras.builders.casts import as_ids, floats
from kcc.compiler.keras.builders.einsum import einsum, project, subscripts
from kcc.compiler.keras.layers.activations import lower_activation
from kcc.compiler.keras.layers.common import bias_of
from kcc.compiler.keras.lowering.layer import Layer
from kcc.compiler.keras.registry import LayerTable

table = LayerTable()


@table.lowers("EinsumDense")
def einsum_dense(layer: Layer, b: Builder, x: Value) -> Value:
    x = floats(b, x)
    equation = layer.get("equation", str)
    (given, weighted), wanted = subscripts(equation, [x.rank, None])
    sizes = _letter_sizes(layer, equation, dict(zip(given, x.shape, strict=True)))
    expect(set(weighted) <= set(sizes), f"the equation {equation!r} leaves a kernel size dynamic")
    kernel = b.constant(layer.weight("kernel", [sizes[letter] for letter in weighted]))
    bias_axes = layer.get("bias_axes", str, "")
    expect(set(bias_axes) <= set(wanted), f"the bias axes {bias_axes!r} are not in the output")
    if not bias_axes:
        return lower_activation(layer, b, einsum(b, equation, x, kernel))
    biased = wanted[min(map(wanted.index, bias_axes)) :]
    bias = layer.weight("bias", [sizes[c] if c in bias_axes else 1 for c in biased])
    kept, inner = wanted.removesuffix(biased), weighted.removesuffix(biased)
    if (
        inner
        and (given, weighted) == (kept + inner, inner + biased)
        and set(bias_axes) == set(biased)
    ):
        y = project(b, x, kernel, len(inner), bias.reshape(-1))
    else:
        y = b.plus(einsum(b, equation, x, kernel), bias)
    return lower_activation(layer, b, y)


def _letter_sizes(layer: Layer, equation: str, of_input: dict[str, Dim]) -> dict[str, Dim]:
    """`output_shape` lists the named axes of the output, less the batch."""
    shape = layer.get("output_shape", object)
    listed = list(shape) if isinstance(shape, list | tuple) else [shape]
    named = equation.replace(" ", "").partition("->")[2].replace("...", "")
    pairs = zip(reversed(named), reversed(listed), strict=False)
    return {letter: size for letter, size in pairs if isinstance(size, int)} | of_input


@table.lowers("TernaryDense", keeps_mask=True)
def ternary_dense(layer: Layer, b: Builder, x: Value) -> Value:
    units = layer.size("units")
    kernel = layer.weight("kernel", (x.shape[-1], units))
    bias = bias_of(layer, units)
    ternary = kernel.map(partial(_ternarize, threshold=layer.get("threshold", float, None)))
    return lower_activation(layer, b, b.linear(floats(b, x), ternary, bias))


def _ternarize(kernel: Array, threshold: float | None) -> Array:
    scale = 1 if threshold is not None else np.abs(kernel).mean()
    cut = np.float32(scale / 2 if threshold is None else threshold)
    return np.asarray(np.sign(kernel) * (np.abs(kernel) > cut) * scale)


@table.lowers("ReversibleEmbedding")
def reversible_embedding(layer: Layer, b: Builder, x: Value, reverse: bool = False) -> Value:
    layer.ignore("reverse_dtype")  # kcc computes in float32
    shape = (layer.size("input_dim"), layer.size("output_dim"))
    embeddings = layer.weight("embeddings", shape)
    tied = layer.get("tie_weights", bool, True)
    kernel = embeddings.transpose(1, 0) if tied else layer.weight("reverse_embeddings", shape[::-1])
    cap, mask_zero = layer.get("logit_soft_cap", float, None), layer.get("mask_zero", bool, False)
    if layer.argument("reverse", reverse):
        logits = b.linear(floats(b, x), kernel)
        return logits if cap is None else b.times(b.unary("tanh", b.divide(logits, cap)), cap)
    if mask_zero:
        layer.output_masks = [b.cast(x, DType.BOOL)]
    return b.add(ops.Gather(0), embeddings, as_ids(b, x))
