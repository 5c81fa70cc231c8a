import pytest

from kcc.backends.common.shapes import declared_sizes, reshape_sizes, with_size
from kcc.compiler.ir.types import BATCH, Sym

T = Sym(("T",))


def test_open_sizes_are_declared_as_minus_one():
    assert declared_sizes(with_size((BATCH, 2, 3), 1, T)) == [-1, -1, 3]


@pytest.mark.parametrize(
    ("before", "after", "copying", "inferring"),
    [
        ((2, 6), (3, 4), [3, 4], [3, 4]),
        ((BATCH, 6), (BATCH, 2, 3), [0, 2, 3], [-1, 2, 3]),
        ((BATCH, T, 6), (BATCH, T * 6), [0, -1], [0, -1]),
        ((BATCH, T), (1, 1, BATCH * T), [1, 1, -1], [1, 1, -1]),
        ((BATCH, T), (1, BATCH, T), None, None),
    ],
)
def test_a_reshape_has_at_most_one_minus_one(before, after, copying, inferring):
    assert reshape_sizes(before, after) == copying
    assert reshape_sizes(before, after, prefer_copy=False) == inferring
