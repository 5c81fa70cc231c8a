"""Questions about how a value was computed."""

from __future__ import annotations

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.weights import Origin


def operands_of(y: Value, fn: str) -> tuple[Value, ...] | None:
    """Its operands, if it is the result of this elementwise function."""
    is_it = isinstance(y.op, ops.Unary | ops.Binary) and y.op.fn == fn
    return y.node.operands if is_it else None


def operand_of(y: Value | None, fn: str) -> Value | None:
    return found[0] if y and (found := operands_of(y, fn)) else None


def either_way(y: Value, fn: str) -> list[tuple[Value, Value]]:
    """The operands of a commutative function in both orders, if `y` is its result."""
    found = operands_of(y, fn)
    return [(found[0], found[1]), (found[1], found[0])] if found else []


def number(x: Value) -> float | None:
    """The one number that the model's code has filled a tensor of one element with."""
    return filling(x) if set(x.shape) <= {1} else None


def filling(x: Value) -> float | None:
    """The number in every element, if the model's code says so. A weight is never read."""
    while isinstance(x.op, ops.Broadcast | ops.Reshaping | ops.Tile):
        x = x.node.operands[0]
    if not x.is_constant or x.weight.origin is Origin.MODEL:
        return None
    data = x.weight.read()
    return float(data.flat[0]) if data.min() == data.max() else None


def with_number(y: Value, fn: str) -> tuple[Value, float] | None:
    """Reads `fn(x, number)`, in either order."""
    pairs = ((x, number(other)) for x, other in either_way(y, fn))
    return next(((x, n) for x, n in pairs if n is not None), None)


def unreshaped(x: Value) -> Value:
    return x.node.operands[0] if isinstance(x.op, ops.Reshaping) else x


def is_same_formula(x: Value, y: Value) -> bool:
    """Whether both are the same ops and numbers, applied to the same values."""
    if x is y or x.is_constant or y.is_constant:
        return x is y or (number(x) is not None and number(x) == number(y))
    operands = x.node.operands, y.node.operands
    return x.op == y.op and bool(operands[0]) and all(map(is_same_formula, *operands))
