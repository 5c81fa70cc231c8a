"""Gives builtins their int8 kernels, in a quantised graph.

The op table writes float operators. Here a FakeQuantize becomes QUANTIZE and DEQUANTIZE, and an
operator that would stand between a DEQUANTIZE and a QUANTIZE reads and writes the integers instead.
The conversions that nothing reads then are dropped, like any dead operator.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from kcc.backends.common.names import Names
from kcc.backends.common.op_table import OpTable
from kcc.backends.target import Target
from kcc.backends.tflite.emitter import Source, TfliteEmitter
from kcc.backends.tflite.schema import Quantization, Tensor
from kcc.compiler import ops
from kcc.compiler.ir.graph import Graph, Node, Port, Value
from kcc.compiler.ir.weights import Weight
from kcc.passes.analysis.int8 import (
    fixed_grid,
    has_int8_form,
    int8_bias,
    int8_form,
    port_grid,
    result_grid,
)

table = OpTable()

# The positions of the data, the kernel and the bias; and the kernel's axis of filters.
_KERNELS = {
    "CONV_2D": (0, 1, 2, 0),
    "DEPTHWISE_CONV_2D": (0, 1, 2, 3),
    "FULLY_CONNECTED": (0, 1, 2, 0),
    "TRANSPOSE_CONV": (2, 1, 3, 0),
}
# These are silently wrong unless their operands and their result have one grid.
_SAME_GRID = (
    *("AVERAGE_POOL_2D", "MAX_POOL_2D", "REDUCE_MAX", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"),
    *("CONCATENATION", "MAXIMUM", "MINIMUM", "MIRROR_PAD", "PAD", "PADV2", "BROADCAST_TO"),
    *("DEPTH_TO_SPACE", "EXPAND_DIMS", "RESHAPE", "SQUEEZE", "TRANSPOSE"),
    *("GATHER", "REVERSE_V2", "STRIDED_SLICE"),
)
_ROUNDING = ("AVERAGE_POOL_2D", "RESIZE_BILINEAR")
_JOINING = ("CONCATENATION", "MAXIMUM", "MINIMUM")
_PRODUCTS = ("BATCH_MATMUL", "MUL")
_FREE_GRID = ("ABS", "ADD", "ELU", "HARD_SWISH", "LEAKY_RELU", "MEAN", "PRELU", "SUB", *_PRODUCTS)
_FIXED_GRID = ("LOG_SOFTMAX", "LOGISTIC", "SOFTMAX", "TANH")
# XNNPACK refuses a kernel that would multiply its integers by more than this.
_MOST_GAIN = 127


def has_kernel(node: Node) -> bool:
    """LiteRT has one for every op that quantisation chooses, but 3-D convolution and division."""
    is_volume = isinstance(node.op, ops.Conv | ops.ConvTranspose) and node.result.rank == 5
    return not is_volume and node.op != ops.Binary("div")


@table.op(ops.FakeQuantize)
def fake_quantize(op: ops.FakeQuantize, e: Int8Emitter, x: Value) -> Tensor:
    return e.as_float(e.as_int8(e[x], op))


def grid_of(tensor: Tensor) -> ops.FakeQuantize | None:
    """Of an int8 tensor with one scale."""
    found = tensor.quantization
    if tensor.dtype != "int8" or found is None or found.scales.size > 1:
        return None
    return ops.FakeQuantize(found.scales.item(), int(found.zero_points.item()))


def _scale(tensor: Tensor) -> float:
    assert tensor.quantization is not None
    return float(tensor.quantization.scales.max())


class Int8Emitter(TfliteEmitter):
    def __init__(self, graph: Graph, target: Target, names: Names | None = None) -> None:
        super().__init__(graph, target, names)
        self._integers: dict[Tensor, Tensor] = {}
        """For a float tensor, the int8 one that holds the same numbers."""

    def emit_inputs(self) -> None:
        super().emit_inputs()
        for port, tensor in zip(self.graph.inputs, self.inputs, strict=True):
            if self.settings.int8_ports and (grid := port_grid(port)):
                self.tensors[port.value] = self.as_float(_on_grid(tensor, grid))

    def emit_output(self, port: Port) -> Tensor:
        if not (self.settings.int8_ports and (grid := port_grid(port, is_output=True))):
            return super().emit_output(port)
        tensor = self.as_int8(self[port.value], grid)
        return tensor if tensor.producer and tensor not in self.outputs else self.copy(tensor)

    def as_float(self, integers: Tensor, reals: Tensor | None = None) -> Tensor:
        reals = reals or self.tensor(integers.shape, "float32")
        self._integers[reals] = integers
        return super().add_many("DEQUANTIZE", [integers], [reals])[0]

    def as_int8(self, reals: Tensor, grid: ops.FakeQuantize) -> Tensor:
        source = self._integers.get(reals, reals)
        if grid_of(source) == grid:
            return source
        if reals.producer and reals.producer.kind == "DEQUANTIZE":  # of uint8 pixels, too
            source = reals.producer.inputs[0] or source
        is_near = source.quantization and 1 / _MOST_GAIN < _scale(source) / grid.scale < _MOST_GAIN
        rounded = _on_grid(self.tensor(reals.shape, "int8"), grid)
        return super().add_many("QUANTIZE", [source if is_near else reals], [rounded])[0]

    def _stored(self, weight: Weight) -> Tensor:
        if not has_int8_form(weight):
            return super()._stored(weight)
        integers, scale = int8_form(weight)
        axes = [axis for axis, size in enumerate(scale.shape) if size > 1]
        if len(axes) > 1:
            return super()._stored(weight)
        stored = super()._stored(integers)
        stored.quantization = Quantization(scale.ravel(), np.zeros(scale.size), *axes)
        if not (axes and self.settings.batch_size):
            return self.as_float(stored)
        # Micro's DEQUANTIZE would silently use the first scale for all.
        unscaled = self.as_float(_on_grid(super()._stored(integers), ops.FakeQuantize(1.0, 0)))
        reals = self.tensor(weight.shape, "float32")
        self._integers[reals] = stored
        return super().add_many("MUL", [unscaled, self.literal(scale, "float32")], [reals])[0]

    def add_many(
        self, kind: str, inputs: Sequence[Source | None], outputs: list[Tensor], **options: Any
    ) -> list[Tensor]:
        given = [None if x is None else self[x] for x in inputs]
        if kind == "SHAPE":
            given = [x and self._integers.get(x, x) for x in given]
        is_candidate = outputs[0].dtype == "float32" and any(x in self._integers for x in given)
        found = self._for_int8(kind, given) if is_candidate else None
        if found is None:
            return super().add_many(kind, given, outputs, **options)
        operands, grid = found
        (reals,), x = outputs, operands[0]
        if kind == "RESHAPE" and x and x.producer and x.producer.kind == kind:
            x = operands[0] = x.producer.inputs[0]  # as between two 1-D convolutions
            if x and x.shape == reals.shape:
                return [self.as_float(x, reals)]
        result = _on_grid(Tensor(reals.name, reals.shape, "int8"), grid)
        reals.name = self.names.fresh(reals.name)
        return [self.as_float(super().add_many(kind, operands, [result], **options)[0], reals)]

    def _for_int8(
        self, kind: str, given: list[Tensor | None]
    ) -> tuple[list[Tensor | None], ops.FakeQuantize] | None:
        """The operands and the result's grid, if the operator can run in int8."""
        after = result_grid(self.result)
        operands = [x and self._integers.get(x, x) for x in given]
        if kind in _KERNELS:
            return (operands, after) if after and self._set_bias(kind, operands, after) else None
        data = given[:1] if kind == "PADV2" else given  # its fill is put on the grid below
        reals = [x for x in data if x and x.dtype == "float32"]
        grids = [grid for x in reals if (grid := grid_of(self._integers.get(x, x)))]
        if len(grids) < len(reals):
            return None
        if kind in _JOINING and after:
            return [x and self.as_int8(x, after) for x in given], after
        if kind == "PADV2":
            fill = self.node.op.value if isinstance(self.node.op, ops.Pad) else 0
            operands[2] = _on_grid(self[Weight.of(grids[0].integers(fill), np.int8)], grids[0])
        if kind in _SAME_GRID:
            must_round = kind in _ROUNDING or kind == "PADV2"
            is_sound = len(set(grids)) == 1 and (after == grids[0] or not must_round)
            return (operands, grids[0]) if is_sound else None
        if after and kind in _FIXED_GRID:
            return (operands, after) if after == fixed_grid(self.node) else None
        scales = [grid.scale for grid in grids]
        scale = float(np.prod(scales)) if kind in _PRODUCTS else max(scales)
        if after and kind in _FREE_GRID and self._fits(scale, after):
            return operands, after
        return None

    def _set_bias(self, kind: str, operands: list[Tensor | None], after: ops.FakeQuantize) -> bool:
        """Makes a kernel's bias int32, if the operator can run in int8."""
        *positions, axis = _KERNELS[kind]
        x, kernel, bias = (operands[position] for position in positions)
        if not (x and (before := grid_of(x)) and kernel and (own := kernel.quantization)):
            return False
        is_by_filter = own.scales.size == 1 or own.axis == axis
        if not (is_by_filter and self._fits(before.scale * _scale(kernel), after)):
            return False
        if bias:
            reals = self.node.operands[2].weight.read()
            integers, scales = int8_bias(reals, before.scale, own.scales)
            stored = Tensor(bias.name, bias.shape, "int32", weight=Weight.of(integers, np.int32))
            stored.quantization = Quantization(scales, np.zeros(scales.size))
            operands[positions[2]] = stored
        return True

    def _fits(self, scale: float, after: ops.FakeQuantize) -> bool:
        if scale > _MOST_GAIN * after.scale:
            self.graph.warn(
                f"layer {self.origin!r} stays float: its result is too small beside its operands "
                "for an int8 kernel"
            )
            return False
        return True


def _on_grid(tensor: Tensor, grid: ops.FakeQuantize) -> Tensor:
    tensor.dtype = "int8"
    tensor.quantization = Quantization(np.array([grid.scale]), np.array([grid.zero_point]))
    return tensor
