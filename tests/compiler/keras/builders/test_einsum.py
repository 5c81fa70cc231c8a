import numpy as np
import pytest

from kcc.compiler.errors import TypeRuleError
from kcc.compiler.ir.interpreter import evaluate
from kcc.compiler.ir.types import BATCH, Sym
from kcc.compiler.keras.builders.einsum import einsum
from support.graphs import Sketch, assert_close, op_names, sample_inputs

T, S = Sym(("T",)), Sym(("S",))


def build(equation, shapes):
    """An operand whose first size is known is a constant."""
    g = Sketch()
    operands = [
        g.input(f"x{i}", shape) if isinstance(shape[0], Sym) else g.constant(g.weight(*shape))
        for i, shape in enumerate(shapes)
    ]
    return g.finish(einsum(g, equation, *operands)), operands


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ab,bc->ac", [(BATCH, 4), (4, 5)]),
        ("bc,ab->ac", [(4, 5), (BATCH, 4)]),
        ("abc,cde->abde", [(BATCH, T, 4), (4, 2, 5)]),
        ("abde,def->afb", [(BATCH, T, 2, 4), (2, 4, 5)]),
        ("abc,bcd->abd", [(BATCH, 2, 4), (2, 4, 5)]),
        ("...x,xy->...y", [(BATCH, T, S, 4), (4, 2)]),
        ("ab...,bc->ac...", [(BATCH, 4, 2, 5), (4, 6)]),
        ("bqhd,bkhd->bhqk", [(BATCH, T, 2, 4), (BATCH, S, 2, 4)]),
        ("bijc,bklc->bijkl", [(BATCH, T, S, 4), (BATCH, T, 2, 4)]),
        ("bi,bj->bij", [(BATCH, 4), (BATCH, 5)]),
        ("bi,bi->b", [(BATCH, 4), (BATCH, 4)]),
        ("bij,bij->bj", [(BATCH, 1, 4), (BATCH, 5, 4)]),
        ("...ij,...jk", [(BATCH, 2, 4, 5), (5, 6)]),
        ("bi,ij,bj->b", [(BATCH, 4), (4, 5), (BATCH, 5)]),
        ("bijk->bki", [(BATCH, 2, 4, 5)]),
        ("bii->bi", [(BATCH, 4, 4)]),
        ("biji->b", [(BATCH, 4, 2, 4)]),
    ],
)
def test_agrees_with_numpy(equation, shapes):
    graph, operands = build(equation, shapes)
    inputs = sample_inputs(graph)
    expected = np.einsum(equation, *evaluate(graph, inputs, operands))
    assert_close(evaluate(graph, inputs), [expected])


def test_a_constant_makes_a_linear():
    graph, _ = build("abc,cde->abde", [(BATCH, 6, 4), (4, 2, 5)])
    assert op_names(graph) == ["Linear", "Reshape"]


@pytest.mark.parametrize("equation", ["ab->ab", "abc,bc->a", "ab,bc->ad", "ab,cb->ac", "a1,bc->a"])
def test_an_equation_that_does_not_fit_is_an_error(equation):
    with pytest.raises(TypeRuleError):
        build(equation, [(BATCH, 4), (4, 5)])
