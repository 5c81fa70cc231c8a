"""Elementwise ops on vectors of floats, and how a function takes in those that follow its node."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from kcc.backends.c import text
from kcc.backends.c.emitter import CEmitter
from kcc.backends.c.function import Function
from kcc.backends.c.tensors import Tensor
from kcc.compiler import ops
from kcc.compiler.ir.graph import Node, Value
from kcc.compiler.ir.types import DType

_KERNELS = "abs elu erf exp gelu gelu_tanh hard_swish mish relu selu sigmoid softplus softsign"
_UNARY = {fn: f"v_{fn}({{0}})" for fn in (*_KERNELS.split(), "swish", "tanh")} | {
    "linear": "{0}",
    "neg": "-{0}",
    "reciprocal": "1.0f / {0}",
    "elu": "v_elu({0}, ALPHA)",
    "leaky_relu": "v_prelu({0}, v_splat(ALPHA))",
    "thresholded_relu": "v_thresholded_relu({0}, ALPHA)",
    "hard_sigmoid": "v_hard_sigmoid({0}, ALPHA, BETA)",
    "clip": "v_clip({0}, ALPHA, BETA)",
}
_BINARY = {"add": "{0} + {1}", "sub": "{0} - {1}", "div": "{0} / {1}"}
_BINARY |= {fn: f"v_{fn}({{0}}, {{1}})" for fn in ("mul", "min", "max")}
SCALE_AND_SHIFT = "v_mul({0}, {1}) + {2}"


def unary_formula(op: ops.Unary) -> str | None:
    """In C, with {0} for the vector. None if only libm has the function."""
    if op.fn == "power" and op.alpha == 2:
        return "v_mul({0}, {0})"
    formula = _UNARY.get(op.fn)
    alpha, beta = text.number(op.alpha), text.number(op.beta)
    return formula and formula.replace("ALPHA", alpha).replace("BETA", beta)


def vector_formula(node: Node) -> str | None:
    if node.result.type.dtype is not DType.FLOAT32:
        return None
    match node.op:
        case ops.Unary():
            return unary_formula(node.op)
        case ops.Binary(fn):
            return _BINARY.get(fn)
        case ops.PRelu():
            return "v_prelu({0}, {1})"
        case ops.ChannelAffine():
            return SCALE_AND_SHIFT
    return None


def take_followers(e: CEmitter) -> list[Node]:
    """Fuses the chain of elementwise nodes after the current result, and returns them.

    The chain ends at a value with a second reader, or at a node whose other operand is not ready.
    """
    value, graph, first = e.last_result, e.node.graph, len(e.fused)
    while graph.has_one_use(value):
        (user,) = graph.users(value)
        is_ready = all(x is value or x.is_constant or x in e.tensors for x in user.operands)
        if not (is_ready and vector_formula(user) and user.result.shape == value.shape):
            break
        e.fused.append(user)
        value = user.result
    return e.fused[first:]


def compute_chain(
    e: CEmitter,
    f: Function,
    y: Tensor,
    nodes: Sequence[Node],
    start: str = "",
    operands: Sequence[Tensor] = (),
) -> None:
    """Computes the nodes in one pass into `y`. `start` is a formula for the value before them."""
    formulas, tensors = [start] * bool(start), list(operands)
    held = {e.result, *(node.result for node in e.fused)}

    def term(node: Node, position: int, x: Value) -> str:
        if x in held:
            return "v"
        tensor = e.vectors(x)
        if isinstance(node.op, ops.ChannelAffine) and position:
            sizes = [size if axis == node.op.axis else 1 for axis, size in enumerate(y.shape)]
            tensor = e.dense(x).reshape(*sizes)
        tensors.append(tensor)
        return f"{{{len(tensors) - 1}}}"

    for node in nodes:
        formula = vector_formula(node)
        assert formula is not None
        formulas.append(formula.format(*(term(node, *pair) for pair in enumerate(node.operands))))
    f.assign_vectors(y, formulas, *tensors)


def apply_in_place(e: CEmitter, f: Function, y: Tensor, nodes: Sequence[Node]) -> None:
    if nodes:
        compute_chain(e, f, y, nodes, "{0}", [y])


class Epilogue(NamedTuple):
    """As in `epilogue.h`."""

    adds: bool = False
    has_low: bool = False
    has_high: bool = False
    low: float = 0.0
    high: float = 0.0


class Summing(NamedTuple):
    """A function whose kernel ends with an epilogue."""

    f: Function
    y: Tensor
    epilogue: str
    residual: Tensor
    """It is `y` if nothing is added."""


class Ending(NamedTuple):
    """What follows a sum. A residual and a clamp are its epilogue; others need a second pass."""

    epilogue: Epilogue
    residual: Value | None
    others: list[Node]


def take_ending(e: CEmitter) -> Ending:
    sums, followers = e.last_result, take_followers(e)
    epilogue, residual = Epilogue(), None
    if followers and followers[0].op == ops.Binary("add"):
        (other,) = (x for x in followers[0].operands if x is not sums)
        if other.shape == sums.shape:
            epilogue, residual = Epilogue(adds=True), other
            del followers[0]
    if followers and isinstance(op := followers[0].op, ops.Unary) and op.fn in ("relu", "clip"):
        low, high = (0.0, math.inf) if op.fn == "relu" else (float(op.alpha), float(op.beta))
        epilogue = Epilogue(epilogue.adds, low > -math.inf, high < math.inf, low, high)
        del followers[0]
    return Ending(epilogue, residual, followers)


@contextmanager
def summing(e: CEmitter, y: Tensor, ending: Ending) -> Iterator[Summing]:
    residual = e.dense(ending.residual) if ending.residual else y
    with e.function() as f:
        yield Summing(f, y, f.declare("epilogue", ending.epilogue), residual)
        apply_in_place(e, f, y, ending.others)
