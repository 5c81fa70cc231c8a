import numpy as np

from kcc.backends.common.training.ties import find_ties
from kcc.compiler.ir.weights import Parameter, Weight


def zeros():
    """Equal values must not be taken for a tie."""
    return Weight((4, 4), lambda: np.zeros((4, 4)), parameter=Parameter())


def test_the_same_arrangement_of_one_weight_is_tied():
    weight, other = zeros(), zeros()
    first, second, apart = (w[:, :2].transpose(1, 0) for w in (weight, weight, other))
    rest = weight[:, 2:].transpose(1, 0)
    ties = find_ties([first, second, apart, rest])
    assert ties.owners == {first: first, second: first, apart: apart, rest: rest}
    assert not ties.tangled


def test_another_arrangement_is_tangled():
    weight = zeros()
    transposed, part = weight.transpose(1, 0), weight[1:]
    assert find_ties([weight, transposed, part]).tangled == {transposed, part}


def test_frozen_weights_need_no_tie():
    weight = Weight((2,), lambda: np.zeros(2), parameter=Parameter(trainable=False))
    assert find_ties([weight, weight[::-1]]) == ({}, set())


def test_a_tensor_that_holds_an_element_twice_is_tangled():
    weight, other = zeros(), zeros()
    twice, swapped = (
        Weight.concatenate([weight] * 2, 0),
        Weight.concatenate([other[2:], other[:2]], 0),
    )
    assert find_ties([twice, swapped]).tangled == {twice}
