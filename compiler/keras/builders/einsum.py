"""Einstein summation, written with matrix products."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from kcc.compiler.errors import TypeRuleError
from kcc.compiler.ir.builder import Builder, Operand
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Dim, DType, expect, product, shapes_fit, static
from kcc.compiler.ir.weights import Weight

_SUBSCRIPTS = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")
_FIRST_ELIDED = 0x100  # axes under "..." get letters that no equation can hold


class _Term(NamedTuple):
    """A tensor with a letter for each axis."""

    value: Value
    letters: str

    def sizes(self, letters: str) -> list[Dim]:
        """The size for each letter: 1 for one that this term lacks."""
        return [
            self.value.shape[self.letters.index(c)] if c in self.letters else 1 for c in letters
        ]


def einsum(b: Builder, equation: str, *operands: Value) -> Value:
    """NumPy's `einsum`. A product with a constant becomes a Linear where it can."""
    inputs, output = subscripts(equation, [x.rank for x in operands])
    terms = [
        _diagonal(b, _Term(b.cast(x, DType.FLOAT32), letters))
        for x, letters in zip(operands, inputs, strict=True)
    ]
    result, *rest = _without_broadcast_axes(b, terms)
    for position, term in enumerate(rest):
        needed = output + "".join(later.letters for later in rest[position + 1 :])
        result = _contract(b, result, term, needed)
    return b.cast(_ordered(b, _summed(b, result, output), output), operands[0].type.dtype)


def subscripts(equation: str, ranks: Sequence[int | None]) -> tuple[list[str], str]:
    """One letter for each axis of each operand and of the result.

    An operand whose rank is None has just the axes that the equation names.
    """
    left, arrow, right = equation.replace(" ", "").partition("->")
    specs = left.split(",")
    problem = f"the equation {equation!r} does not fit its operands"
    expect(len(specs) == len(ranks) and all(map(_SUBSCRIPTS.fullmatch, [*specs, right])), problem)
    inputs, elided = [], ""
    for spec, rank in zip(specs, ranks, strict=True):
        count = 0 if rank is None else rank - len(spec.replace("...", ""))
        expect(count == 0 or (count > 0 and "..." in spec), problem)
        letters = "".join(chr(_FIRST_ELIDED + i) for i in reversed(range(count)))
        elided = max(elided, letters, key=len)
        inputs.append(spec.replace("...", letters))
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    output = right.replace("...", elided)
    expect(len(set(output)) == len(output) and set(output) <= set("".join(inputs)), problem)
    return inputs, output


def project(b: Builder, x: Value, kernel: Value, axes: int, bias: Operand | None = None) -> Value:
    """Contracts the last `axes` axes of `x` with the first of a constant, and adds a flat bias."""
    kept, shape = x.shape[: x.rank - axes], static(kernel.shape)
    if not shapes_fit(x.shape[len(kept) :], shape[:axes]):
        raise TypeRuleError(f"cannot contract {x.shape} with a kernel of shape {shape}")
    matrix = b.reshape(kernel, (product(shape[:axes]), product(shape[axes:])))
    rows = b.reshape(x, (*kept, matrix.shape[0]))
    return b.reshape(b.linear(rows, matrix, bias), (*kept, *shape[axes:]))


def _diagonal(b: Builder, term: _Term) -> _Term:
    """Keeps, of axes that share a letter, the cells where their indices agree."""
    x, letters = term
    for axis in reversed(range(len(letters))):
        first = letters.index(letters[axis])
        if first != axis:
            shape = static(dim if i in (first, axis) else 1 for i, dim in enumerate(x.shape))
            expect(shape[first] == shape[axis], f"{x.shape} has no diagonal")
            eye = Weight.synthetic((shape[axis],) * 2, partial(np.eye, shape[axis]))
            x = b.reduce("sum", b.times(x, eye.reshape(*shape)), [axis])
            letters = letters[:axis] + letters[axis + 1 :]
    return _Term(x, letters)


def _without_broadcast_axes(b: Builder, terms: Sequence[_Term]) -> list[_Term]:
    """Removes each axis of size 1 whose letter is larger in another term."""
    large = {c for x, letters in terms for c, n in zip(letters, x.shape, strict=True) if n != 1}
    result = []
    for term in terms:
        kept = "".join(c for c in term.letters if c not in large or term.sizes(c) != [1])
        result.append(_Term(b.reshape(term.value, term.sizes(kept)), kept))
    return result


def _among(letters: str, others: str) -> str:
    return "".join(c for c in letters if c in others)


def _except(letters: str, others: str) -> str:
    return "".join(c for c in letters if c not in others)


def _summed(b: Builder, term: _Term, needed: str) -> _Term:
    axes = [axis for axis, letter in enumerate(term.letters) if letter not in needed]
    return _Term(b.reduce("sum", term.value, axes), _among(term.letters, needed))


def _ordered(b: Builder, term: _Term, order: str) -> Value:
    return b.transpose(term.value, [term.letters.index(c) for c in order if c in term.letters])


def _grouped(b: Builder, term: _Term, groups: Sequence[str]) -> Value:
    """The term with one axis for each group of letters."""
    shape = [product(term.sizes(group)) for group in groups]
    return b.reshape(_ordered(b, term, "".join(groups)), shape)


def _contract(b: Builder, left: _Term, right: _Term, needed: str) -> _Term:
    left = _summed(b, left, needed + right.letters)
    right = _summed(b, right, needed + left.letters)
    if left.value.is_constant and not right.value.is_constant:
        left, right = right, left
    inner, outer = _except(left.letters, needed), _among(left.letters, needed)
    columns = _except(right.letters, left.letters)
    letters = outer + columns
    if not inner:
        return _Term(b.times(*(_grouped(b, term, letters) for term in (left, right))), letters)
    shared = _among(outer, right.letters)
    if right.value.is_constant and not shared:
        x, kernel = _ordered(b, left, outer + inner), _ordered(b, right, inner + columns)
        return _Term(project(b, x, kernel, len(inner)), letters)
    # The batch stays first. If the other term has it too, all other rows join in one matrix.
    is_batched = shared and outer[0] in shared
    leading = shared if is_batched else outer[: outer.index(shared[-1]) + 1] if shared else ""
    rows = _except(outer, leading)
    if is_batched and _among(needed, rows + columns).startswith(columns + rows):
        left, right, rows, columns = right, left, columns, rows  # saves a transpose
    matrices = b.matmul(
        _grouped(b, left, [*leading, rows, inner]), _grouped(b, right, [*leading, inner, columns])
    )
    shape = [*matrices.shape[:-2], *left.sizes(rows), *right.sizes(columns)]
    return _Term(
        b.reshape(matrices, shape, like=[left.value, right.value]), leading + rows + columns
    )
