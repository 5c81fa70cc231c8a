"""Imitates another correct runtime, to see how far rounding alone can move a model's results."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.graph import Graph, Node, Value, operands_first
from kcc.compiler.ir.op import Op
from kcc.compiler.ir.types import Array, DType
from kcc.passes.analysis.constants import is_synthetic

DRAWS = 6
_FLOAT32_NOISE = 8 * 2.0**-23
_FLOAT16_NOISE = 4 * 2.0**-11
_INT8_NOISE = 0.5  # of a step: integer kernels round twice, or look a curve up in a table
SIGMOID_ERROR = 2.0**-22  # absolute: runtimes add 0.5 to a curve, even for a tiny result

_SUMS = ops.Linear | ops.MatMul | ops.Attention | ops.Conv | ops.ConvTranspose | ops.Recurrent
_SCALES = ops.BatchNorm | ops.Normalize | ops.ChannelAffine | ops.Softmax | ops.CumSum | ops.Resize
_OFFSETS = (ops.Binary("add"), ops.Binary("sub"))
_STEPS = ("round", "floor", "ceil", "sign", "thresholded_relu")
ORDERINGS = ("less", "less_equal", "greater", "greater_equal")
_EXACT = (*_STEPS, "linear", "relu", "abs", "neg", "clip", "max", "min")


def perturbed(graph: Graph, draw: int, float16: bool = False) -> Graph:
    """A graph to evaluate once, in which every inexact op is off by a few ULPs, at random.

    Odd draws mirror the even ones, so that a number near a threshold crosses it in one of the two.
    """
    clone = graph.copy()
    random, sign = np.random.default_rng(draw // 2), (-1) ** draw
    noisy_ops: dict[Node, Op] = {}
    for node in clone.nodes():
        operand_noise = tuple(
            sign * _operand_noise(node, position, float16) for position in range(len(node.operands))
        )
        rounds = _is_inexact(node.op) or _may_be_reassociated(clone, node)
        result_noise = sign * _FLOAT32_NOISE * rounds
        if isinstance(node.op, ops.FakeQuantize):
            noisy_ops[node] = _Dithered(
                node.op, sign * _INT8_NOISE * _is_rounded_anew(node), random
            )
        elif result_noise or any(operand_noise):
            noisy_ops[node] = _Perturbed(node.op, operand_noise, result_noise, random)
    for node, noisy_op in noisy_ops.items():
        node.op = noisy_op
    return clone


def follows_discontinuity(value: Value) -> bool:
    """Whether it depends on a weight through a discontinuous op, such as round or argmax."""
    nodes = operands_first([value.node])
    weighted: set[Node] = set()
    for node in nodes:
        if any(x.node in weighted or _is_weight(node, i) for i, x in enumerate(node.operands)):
            weighted.add(node)
    return any(_is_discontinuous(node) for node in weighted)


def _is_discontinuous(node: Node) -> bool:
    op = node.op
    if isinstance(op, ops.Cast):
        return node.operands[0].type.dtype is DType.FLOAT32 and op.dtype is not DType.FLOAT32
    if isinstance(op, ops.Unary | ops.Binary):
        return op.fn in (*_STEPS, *ORDERINGS)
    return isinstance(op, ops.ArgReduce | ops.TopK)


def _is_rounded_anew(node: Node) -> bool:
    return not isinstance(node.operands[0].op, ops.Input)


def _operand_noise(node: Node, position: int, float16: bool) -> float:
    """The relative noise for an operand. A sum gets it on its terms, a function on its result."""
    if float16 and (_is_weight(node, position) or _acts_as_bias(node, position)):
        return _FLOAT16_NOISE
    is_mask = isinstance(node.op, ops.Attention) and position == 3  # its -1e9 is exact
    is_function = isinstance(node.op, ops.Unary | ops.Softmax)
    return _FLOAT32_NOISE if _is_inexact(node.op) and not (is_mask or is_function) else 0.0


def _is_inexact(op: Op) -> bool:
    """Whether two runtimes may differ on it. Plain arithmetic is the same on all."""
    if isinstance(op, ops.Unary | ops.Reduce | ops.Pool):
        return op.fn not in _EXACT
    return isinstance(op, _SUMS | _SCALES) or op == ops.Binary("pow")


def _may_be_reassociated(graph: Graph, node: Node) -> bool:
    """Whether a runtime may reassociate this arithmetic.

    It must not if a constant offset comes next, since that has to cancel as it does in Keras.
    """
    return isinstance(node.op, ops.Binary) and not (
        node.op.fn in _EXACT
        or any(
            user.op in _OFFSETS and any(x.is_constant for x in user.operands)
            for user in graph.users(node.result)
        )
    )


def _is_weight(node: Node, position: int) -> bool:
    """Whether float16 may round this operand. Means, variances and input scales stay exact."""
    value = node.operands[position]
    if not value.is_constant or is_synthetic(value):
        return False
    if isinstance(node.op, ops.BatchNorm):
        return position < 3
    return value.weight.trainable or not isinstance(node.op, ops.Binary)


def _acts_as_bias(node: Node, position: int) -> bool:
    """Whether it is a synthetic constant added to a layer's sums, which may fold into its bias."""
    value = node.operands[position]
    if node.op not in _OFFSETS or not (value.is_constant and is_synthetic(value)):
        return False
    while isinstance(node.op, ops.Binary | ops.BatchNorm | ops.TrainingOnly):
        variables = [x for x in node.operands if not x.is_constant]
        if len(variables) != 1:
            return False
        node = variables[0].node
    return isinstance(node.op, ops.Linear | ops.Conv | ops.ConvTranspose)


@dataclass(frozen=True)
class _Perturbed(Op):
    op: Op
    operand_noise: tuple[float, ...]
    result_noise: float
    random: np.random.Generator

    def evaluate(self, *operands: Any, **unused: Any) -> Array | tuple[Array, ...]:
        result = self.op.evaluate(*map(self._perturb, operands, self.operand_noise))
        if isinstance(result, tuple):
            return tuple(self._perturb(each, self.result_noise) for each in result)
        if self.op == ops.Unary("sigmoid"):
            signs = self.random.choice([-1, 1], result.shape) * np.sign(self.result_noise)
            return np.asarray(np.abs(result + signs * SIGMOID_ERROR), np.float32)
        return self._perturb(result, self.result_noise)

    def _perturb(self, data: Array, noise: float) -> Array:
        if not noise or data.dtype.kind != "f":
            return data
        moved = np.array(self.random.integers(-127, 128, data.shape, np.int8), np.float32)
        moved *= noise / 127
        moved += 1
        moved *= data
        may_count = isinstance(self.op, ops.Binary | ops.CumSum | ops.Reduce)
        if may_count and abs(noise) == _FLOAT32_NOISE:  # ids and counts are exact
            return np.where(data == np.rint(data), data, moved)
        return moved


@dataclass(frozen=True)
class _Dithered(Op):
    grid: ops.FakeQuantize
    steps: float
    random: np.random.Generator

    def evaluate(self, *operands: Any, **unused: Any) -> Array:
        (x,) = operands
        noise = self.random.uniform(-1, 1, x.shape) * self.steps * self.grid.scale
        return self.grid.evaluate(np.asarray(x + noise, np.float32))
