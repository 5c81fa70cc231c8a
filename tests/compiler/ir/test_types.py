import numpy as np
import pytest

from kcc.compiler.errors import TypeRuleError
from kcc.compiler.ir.builder import normal_axis
from kcc.compiler.ir.types import BATCH, Sym, broadcast_shapes, product, quotient

T = Sym(("T",))


def test_sizes_that_must_be_equal_compare_equal():
    assert (T + 2) - 2 == T
    assert (T * 4 + 4) // 2 == (T + 1) * 2
    assert (T + 1) // 2 == (T - 1) // 2 + 1
    assert quotient(product([BATCH, T, 6]), BATCH * 3) == T * 2


def test_names_stay_short_however_deep_the_network():
    size = T
    for _ in range(200):
        size = (size + 1) // 2
    assert len(str(size)) < 40


def test_broadcasting_prefers_what_is_known():
    assert broadcast_shapes((BATCH, T, 1), (1, 5, 3)) == (BATCH, 5, 3)
    with pytest.raises(TypeRuleError):
        broadcast_shapes((2, 3), (2, 4))


def test_two_dynamic_sizes_broadcast_to_a_third():
    def joint(*sizes):
        return broadcast_shapes(*((size,) for size in sizes))[0]

    other = Sym(("U",))
    both = joint(T, other)
    assert both not in (T, other)
    assert both == joint(other, 1, T) == joint(both, T) == joint(other, both)
    assert len({both, both + 1, joint(both + 1, T), joint(both // 2, T), joint(both * 2, T)}) == 5
    assert (joint(T, T, 1), joint(BATCH, T)) == (T, BATCH)


def test_an_axis_from_numpy_becomes_a_plain_integer():
    assert type(normal_axis(np.array(-1, np.int32), 3)) is int
