import numpy as np
import pytest

import kcc
from kcc.compiler.ir.weights import Origin, Parameter, Weight


def counted(reads):
    def read():
        reads.append(1)
        return np.arange(6).reshape(2, 3)

    return Weight((2, 3), read, name="w", parameter=Parameter(l2=0.1))


def test_nothing_is_read_until_it_is_needed():
    reads = []
    derived = (np.float32(2) * counted(reads).transpose(1, 0) + 1)[1:]
    assert (derived.shape, reads) == ((2, 2), [])
    assert derived.read().tolist() == [[3, 9], [5, 11]]


def test_moving_elements_keeps_the_parameter_and_arithmetic_loses_it():
    weight = counted([])
    assert weight.reshape(-1).take([1, 0], 0).parameter == Parameter(l2=0.1)
    for derived in (weight * 2, weight.take([0, 0], 0), (weight + 1).reshape(6)):
        assert (derived.parameter, derived.folded) == (None, True)


def test_the_same_rearrangement_is_the_same_weight():
    weight = counted([])
    assert weight[:, 1:] is weight[:, 1:]
    assert weight[:, 1:] is not weight[:, :2]


def test_a_long_chain_needs_no_deep_stack():
    weight = Weight.zeros(1)
    for _ in range(5000):
        weight = weight + 1
    assert weight.read().tolist() == [5000]


def test_an_absurd_invented_constant_is_refused_before_it_is_made():
    with pytest.raises(kcc.UnsupportedError, match="limit"):
        Weight.zeros((1 << 20, 1 << 20))


def test_the_origin_is_carried_through_arithmetic():
    nameless = Weight((2, 3), lambda: np.ones((2, 3)))
    kernel, zeros = Weight.of(np.ones((2, 3))), Weight.zeros((2, 3))
    expected = {
        Origin.MODEL: [nameless, kernel * nameless[0, 0], Weight.of([1.0], name="bias") + zeros],
        Origin.LITERAL: [kernel.transpose(1, 0), Weight.ones(3) * kernel, Weight.of(0.5) * 2],
        Origin.SYNTHETIC: [zeros + 1, kernel[0] * zeros, Weight.of(1.0).map(np.ones_like, (2,))],
    }
    for origin, weights in expected.items():
        assert [weight.origin for weight in weights] == [origin] * 3
