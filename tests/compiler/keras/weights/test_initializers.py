import numpy as np
import pytest

from kcc.compiler.errors import InputError, UnsupportedError
from kcc.compiler.keras.weights.initializers import initial_weight

KERNEL = (3, 3, 40, 120)  # fan in 360, fan out 1080


def serialised(class_name, **config):
    return {"class_name": class_name, "config": config}


def draw(initializer, shape=KERNEL, seed=0, name="w"):
    return initial_weight(initializer, shape, seed, name).read()


@pytest.mark.parametrize(
    ("initializer", "variance", "largest_in_stddevs"),
    [
        ("glorot_uniform", 2 / 1440, 3**0.5),
        ("he_uniform", 2 / 360, 3**0.5),
        ("lecun_uniform", 1 / 360, 3**0.5),
        (serialised("GlorotNormal", seed=None), 2 / 1440, 2.274),
        (serialised("HeNormal") | {"module": "keras.initializers"}, 2 / 360, 2.274),
        (serialised("HeUniform", input_axes=[0], output_axes=[1, 2, 3]), 2 / 3, 3**0.5),
        (serialised("VarianceScaling", scale=3, mode="fan_out"), 3 / 1080, 2.274),
        (serialised("VarianceScaling", distribution="untruncated_normal"), 1 / 360, None),
        ("uniform", 0.01 / 12, 3**0.5),
        ("normal", 0.05**2, None),
        (serialised("TruncatedNormal", stddev=2), 4 * 0.7737, 2.274),
    ],
)
def test_distribution(initializer, variance, largest_in_stddevs):
    data = draw(initializer) / variance**0.5
    assert data.mean() == pytest.approx(0, abs=0.02)
    assert data.std() == pytest.approx(1, rel=0.02)
    if largest_in_stddevs:
        assert abs(data).max() == pytest.approx(largest_in_stddevs, rel=0.01)
    else:
        assert abs(data).max() > 3


def test_offsets():
    assert draw(serialised("RandomNormal", mean=5, stddev=0.1)).mean() == pytest.approx(5, 0.01)
    assert draw(serialised("RandomUniform", minval=2, maxval=4)).mean() == pytest.approx(3, 0.01)


@pytest.mark.parametrize(
    ("initializer", "expected"),
    [
        ("zero", [[0, 0], [0, 0]]),
        (serialised("Ones"), [[1, 1], [1, 1]]),
        (serialised("Constant", value=0.25), [[0.25, 0.25], [0.25, 0.25]]),
        (serialised("Constant", value=[1, 2, 3, 4]), [[1, 2], [3, 4]]),
        (serialised("Constant", value=serialised("__numpy__", value=[1, 2])), [[1, 2], [1, 2]]),
        (serialised("Constant", value={"type": "ndarray", "value": [1, 2]}), [[1, 2], [1, 2]]),
        (serialised("IdentityInitializer", gain=2), [[2, 0], [0, 2]]),
    ],
)
def test_constants(initializer, expected):
    assert draw(initializer, (2, 2)).tolist() == expected


@pytest.mark.parametrize("shape", [(4, 16), (16, 4), (2, 2, 3, 4)])
def test_orthogonal(shape):
    matrix = draw(serialised("Orthogonal", gain=2), shape).reshape(-1, shape[-1])
    assert np.linalg.svd(matrix, compute_uv=False) == pytest.approx([2] * 4, rel=1e-5)


def test_values_depend_on_seed_and_name_alone():
    weight = initial_weight("he_normal", KERNEL, 0, "w")
    assert np.array_equal(weight.read(), weight.read())
    assert np.array_equal(weight.read(), draw("he_normal"))
    assert not np.array_equal(weight.read(), draw("he_normal", seed=-1))
    assert not np.array_equal(weight.read(), draw("he_normal", name="v"))


@pytest.mark.parametrize(
    "initializer", ["mine", serialised("Mine"), serialised("Zeros") | {"module": "mine"}]
)
def test_custom_is_refused(initializer):
    with pytest.raises(UnsupportedError, match=r"(?i)mine"):
        initial_weight(initializer, KERNEL, 0, "w")


@pytest.mark.parametrize(
    "initializer",
    [
        None,
        "identity",
        serialised("VarianceScaling", mode="sideways"),
        serialised("RandomNormal", stddev=[]),
        serialised("Constant", value=[1, 2]),
    ],
)
def test_nonsense_fails_before_any_read(initializer):
    with pytest.raises(InputError):
        initial_weight(initializer, KERNEL, 0, "w")


def test_huge_is_refused():
    with pytest.raises(UnsupportedError, match="limit"):
        initial_weight("zeros", (1 << 20, 1 << 20), 0, "w")
