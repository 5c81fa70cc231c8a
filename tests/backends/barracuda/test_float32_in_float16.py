"""A file has one type for all its tensors, yet what the graph holds as float32 stays exact."""

import numpy as np
import pytest

from kcc.backends.barracuda import simulator
from kcc.compiler import ops
from kcc.compiler.ir.weights import Weight
from support.graphs import Sketch

LIMITS = np.finfo(np.float32)
RANDOM = np.random.default_rng(0)


def mixed(write, g, *results):
    """Only the weight that is added here is float16, whatever `compress-f16` would choose."""
    narrow = g.linear(g.graph.inputs[0].value, Weight.of(np.ones((3, 2)), np.float16))
    file = write(g.finish(*results, narrow), compress_f16=True, disable_passes=["compress-f16"])
    assert file.model.half
    return file


def exact(*shape):
    return Weight.of(RANDOM.normal(size=shape))


@pytest.mark.parametrize(
    "values",
    [
        [48.85661, 2.352222, 2019.5],
        [5e7 + 4, 1.2345678e-9, 0],
        [LIMITS.max, LIMITS.min, LIMITS.tiny],
        [np.inf, np.nan, 0.1],
        RANDOM.normal(size=(2000, 3)) * 10.0 ** RANDOM.integers(-30, 30, (2000, 3)),
    ],
    ids=["coordinates", "far apart", "limits", "not finite", "large"],
)
def test_a_constant_keeps_every_bit(write, values):
    values = np.float32(values).reshape(1, -1, 3)
    g = Sketch()
    file = mixed(write, g, g.plus(g.batch(1, 3), values))
    y, _ = simulator.run_file(file.path, [np.zeros((1, 1, 3))]).values()
    np.testing.assert_array_equal(y[0], values)


PADS, RELU = ((1, 1), (1, 1)), ops.Unary("relu")


@pytest.mark.parametrize("narrow_kernel", [False, True])
@pytest.mark.parametrize(
    ("op", "kernel", "bias"),
    [
        (ops.ChannelAffine(3), (3,), (3,)),
        (ops.Normalize((1, 2), 1e-3), (1, 1, 1, 3), (1, 1, 1, 3)),
        (ops.Linear(activation=RELU), (3, 2), (2,)),
        (ops.Linear(axes=3), (60, 2), (2,)),
        (ops.Conv((1, 1), PADS, (1, 1), activation=RELU), (3, 3, 3, 2), (2,)),
        (ops.Conv((1, 1), PADS, (1, 1), groups=3), (3, 3, 1, 3), (3,)),
        (ops.ConvTranspose((3, 3), PADS, (1, 1)), (3, 3, 3, 2), (2,)),
    ],
)
def test_a_layer_does_not_round_the_tensors_that_it_owns(write, op, kernel, bias, narrow_kernel):
    g = Sketch()
    kernel = exact(*kernel).astype(np.float16 if narrow_kernel else np.float32)
    mixed(write, g, g.add(op, g.batch(4, 5, 3), kernel, exact(*bias))).check(tolerance=2e-6)


def test_one_more_small_constant_costs_only_a_slice(write):
    def layers(count):
        g = Sketch()
        x = g.batch(3)
        for _ in range(count):
            x = g.plus(x, np.float32([[0.1, 0.2, 0.3]]) + len(g.graph.nodes()) * 1e-3)
        return len(mixed(write, g, x).check(tolerance=1e-6).kinds)

    assert layers(9) - layers(1) == 8 * len(["StridedSlice", "Add"])


def test_the_file_is_float32_if_no_weight_is_float16(write):
    g = Sketch()
    file = write(g.finish(g.plus(g.batch(2), np.float32([[0.1, 0.2]]))), compress_f16=True)
    assert not file.check(tolerance=1e-7).model.half
