"""Finds activations that a model spells out, however their factors are grouped."""

import math

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Array
from kcc.compiler.ops.elementwise import GELU_CUBIC
from kcc.passes.analysis.constants import scalar_of
from kcc.passes.driver import Rewriter, rule

_MAX_DEPTH = 6
_TANH_SCALE = math.sqrt(2 / math.pi)
_RELU6 = ops.Unary("clip", 0.0, 6.0)
_OTHER_NUMBERS = "it has the form of {}, but its numbers differ within the first six digits"

# name(x) = x * (offset + scale * f(polynomial(x))), as (name, f, polynomial, (offset, scale)).
_GATES = (
    ("swish", ops.Unary("sigmoid"), (0, 1), (0, 1)),
    ("gelu", ops.Unary("erf"), (0, math.sqrt(0.5)), (0.5, 0.5)),
    ("gelu_tanh", ops.Unary("tanh"), (0, _TANH_SCALE, 0, _TANH_SCALE * GELU_CUBIC), (0.5, 0.5)),
    ("hard_swish", ops.Unary("hard_sigmoid", 1 / 6, 0.5), (0, 1), (0, 1)),
    ("hard_swish", _RELU6, (3, 1), (0, 1 / 6)),
)


@rule(root=ops.Binary)
def recognize_gate(op: ops.Binary, b: Rewriter, left: Value, right: Value) -> Value | None:
    """x * sigmoid(x) -> swish(x); likewise both GELUs and hard swish."""
    if op.fn not in ("mul", "div"):
        return None
    coefficient, factors = _factors(b.result)
    for x, gate in (factors, factors[::-1]) if len(factors) == 2 else ():
        curve = _innermost(gate)
        for name, function, inner, outer in _GATES:
            if curve.op != function:
                continue
            inside = _coefficients(curve.node.operands[0], x)
            if inside is None or len(inside) != len(inner):
                continue
            if _agree(inside, inner) and _agree(_coefficients(gate, curve), outer, coefficient):
                return b.unary(name, x)
            b.decline(_OTHER_NUMBERS.format(name))
    return None


@rule(root=ops.Binary)
def recognize_hard_sigmoid(op: ops.Binary, b: Rewriter, left: Value, right: Value) -> Value | None:
    """relu6(x + 3) / 6 -> hard_sigmoid(x)."""
    curve = right if left.is_constant else left
    if curve.op != _RELU6 or (outside := _coefficients(b.result, curve)) is None:
        return None
    (shifted,) = curve.node.operands
    x = _innermost(shifted, depth=1)
    if not _agree(_coefficients(shifted, x), (3, 1)):
        return None
    if not _agree(outside, (0, 1 / 6)):
        return b.decline(_OTHER_NUMBERS.format("hard_sigmoid"))
    return b.unary("hard_sigmoid", x, 1 / 6, 0.5)


def _factors(value: Value, depth: int = 3) -> tuple[float, list[Value]]:
    """A product as one number and its other factors."""
    if (number := scalar_of(value)) is not None:
        return number, []
    if depth and isinstance(value.op, ops.Binary):
        left, right = value.node.operands
        if value.op.fn == "mul":
            (p, first), (q, second) = _factors(left, depth - 1), _factors(right, depth - 1)
            return p * q, first + second
        if value.op.fn == "div" and (divisor := scalar_of(right)):
            number, rest = _factors(left, depth - 1)
            return number / divisor, rest
    return 1.0, [value]


def _innermost(value: Value, depth: int = 3) -> Value:
    """What is left under arithmetic with constants."""
    for _ in range(depth):
        variable = [x for x in value.node.operands if not x.is_constant]
        if not isinstance(value.op, ops.Binary) or len(variable) != 1:
            break
        value = variable[0]
    return value


def _agree(found: Array | None, wanted: tuple[float, ...], times: float = 1) -> bool:
    if found is None or len(found) != len(wanted):
        return False
    return bool(np.allclose(found * times, wanted, rtol=1e-6, atol=0))


def _coefficients(value: Value, x: Value, depth: int = _MAX_DEPTH) -> Array | None:
    """`value` as a polynomial in `x`, lowest power first."""
    if value is x:
        return np.array([0.0, 1.0])
    if (number := scalar_of(value)) is not None:
        return np.array([number])
    op = value.op
    if not depth or not isinstance(op, ops.Binary | ops.Unary):
        return None
    found = [_coefficients(operand, x, depth - 1) for operand in value.node.operands]
    terms = [term for term in found if term is not None]
    if len(terms) < len(found):
        return None
    if isinstance(op, ops.Unary):
        terms.append(np.array([op.alpha]))
    left, right = terms
    if op.fn in ("add", "sub"):
        total = np.zeros(max(len(left), len(right)))
        total[: len(left)] += left
        total[: len(right)] += right if op.fn == "add" else -right
        return total
    if op.fn == "mul":
        return np.convolve(left, right)
    if op.fn == "div" and len(right) == 1 and right[0]:
        return np.asarray(left / right[0])
    if op.fn in ("pow", "power") and right.tolist() in ([2], [3]):
        square = np.convolve(left, left)
        return square if right[0] == 2 else np.convolve(square, left)
    return None
