"""Where float32 falls short of Keras's types, the result is right or a warning names the layer."""

import numpy as np
import onnxruntime
import pytest

import kcc
from kcc.backends.barracuda.simulator import run_file
from kcc.compiler.ir.interpreter import evaluate
from support.keras_configs import dense, functional, lambda_, layer, listed, lowered, source

FLOAT_TARGETS = ("barracuda", "bigdl", "caffe", "kerasify", "systemml")
DATES = [20240101 + day for day in range(7)]


def on_onnx(graph, x, tmp_path):
    artifact = kcc.compile(graph, "onnx")
    artifact.save(tmp_path / "m.onnx")
    assert not artifact.warnings
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    return session.run(None, {artifact.inputs[0].name: x})[0]


def of_lambda(expression, input_type, **config):
    return lowered(functional(source(2, dtype=input_type), lambda_("f", expression, "x", **config)))


def lookup(vocabulary, dtype="int64", **config):
    entry = layer("IntegerLookup", "ids", "x", vocabulary=vocabulary, **config)
    return lowered(functional(source(1, dtype=dtype), entry))


def test_a_nan_falls_in_the_last_bin(tmp_path):
    bins = layer("Discretization", "bins", "x", bin_boundaries=[0.1, 0.3, 1e4])
    graph = lowered(functional(source(6), bins))
    x = np.array([[np.nan, -np.inf, 0.1, 0.2, 1e4, np.inf]], np.float32)
    assert on_onnx(graph, x, tmp_path).tolist() == [[3, 0, 1, 1, 3, 3]]
    kcc.compile(graph, "barracuda").save(tmp_path / "m.nn")
    (y,) = run_file(tmp_path / "m.nn", [x.reshape(1, 1, 1, 6)]).values()
    assert y.ravel().tolist() == [3, 0, 1, 1, 3, 3]


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize(
    "expression", ["x // 100", "x % 100", "x % 7", "x // 1", "x % 1000000007", "-x", "abs(x)"]
)
def test_integers_past_2_to_the_24_are_divided_exactly(expression, dtype, tmp_path):
    most = np.iinfo(dtype).max
    drawn = np.random.default_rng(0).integers(-most, most, 400)
    x = np.array([*DATES, 99, 100, -100, -1, 0, most, -most, 1000000006, 1000000007, *drawn], dtype)
    x = x.reshape(-1, 2)
    y = on_onnx(of_lambda(expression, dtype), x, tmp_path)
    np.testing.assert_array_equal(y, eval(expression))


def test_large_unknown_ids_get_their_bucket(tmp_path):
    x = np.array([[20240101], [20240102], [2**40 + 1], [5]])
    y = on_onnx(lookup([5, 6], num_oov_indices=3), x, tmp_path)
    assert y.ravel().tolist() == [*(x[:3, 0] % 3), 3]


def test_a_vocabulary_of_dates_is_exact_on_onnx(tmp_path):
    y = on_onnx(lookup(DATES), np.array(DATES)[:, None], tmp_path)
    assert y.ravel().tolist() == [1, 2, 3, 4, 5, 6, 7]


@pytest.mark.parametrize("target", FLOAT_TARGETS)
def test_a_target_without_integers_warns_of_large_ones_only(target):
    warnings = kcc.compile(lookup(DATES), target).warnings
    assert any("'ids'" in each and "2^24" in each and target in each for each in warnings)
    assert not any("2^24" in each for each in kcc.compile(lookup([5, 6, 9]), target).warnings)


def test_a_bound_that_is_out_of_reach_is_no_large_integer():
    graph = of_lambda("tf.clip_by_value(x, 0, 2147483647)", "int32")
    assert not kcc.compile(graph, "barracuda").warnings


def test_a_sum_of_large_integers_is_warned_of_on_every_target():
    (warning,) = kcc.compile(of_lambda("K.sum(x * 100000001, 1)", "int64"), "onnx").warnings
    assert "'f'" in warning and "2^24" in warning


def test_large_ids_in_an_unsigned_input_are_warned_of():
    (warning,) = lookup(DATES, "uint32").warnings
    assert "'ids'" in warning and "uint32" in warning
    assert not lookup([5, 6], "uint32").warnings


@pytest.mark.parametrize("dtype", ["int8", "int16", "uint16", "uint32"])
@pytest.mark.parametrize(
    "expression", ["x * x", "x - 100", "tf.cast(x[:, :1] + x[:, 1:], 'float32')", "tf.cumsum(x, 1)"]
)
def test_arithmetic_that_may_wrap_is_warned_of(expression, dtype):
    (warning,) = of_lambda(expression, dtype).warnings
    assert "'f'" in warning and f"computes in {dtype}" in warning


def test_a_narrow_type_is_followed_through_layers_until_it_is_cast():
    def warnings(*layers):
        square = layer("Multiply", "square", "y", "y")
        return lowered(functional(source(2, dtype="int16"), *layers, square)).warnings

    (warning,) = warnings(layer("Reshape", "y", "x", target_shape=[2, 1]))
    assert "'square'" in warning
    assert not warnings(lambda_("y", "tf.cast(x, 'float32')", "x"))
    assert not warnings(layer("Rescaling", "y", "x", scale=2.0))
    assert not warnings(dense("y", "x"))


@pytest.mark.parametrize(
    "expression", ["x / 32768", "tf.cast(x, 'float32') * 2", "x - 128.0", "K.max(x, 1)"]
)
def test_narrow_integers_that_cannot_wrap_are_not(expression):
    assert not of_lambda(expression, "int16").warnings


def normalized(mean, variance, dtype="float64"):
    entry = layer("Normalization", "f", "x", axis=[-1], mean=mean, variance=variance, dtype=dtype)
    return lowered(functional(source(2, dtype="float64"), entry, dense("d", "f", dtype=dtype)))


def batch_normalized(mean):
    entry = layer("BatchNormalization", "f", "x", axis=1, dtype="float64")
    ones = np.ones(2, np.float32)
    weights = listed(f=[ones, ones, ones * mean, ones * 3e4])
    return lowered(functional(source(2, dtype="float64"), entry), weights)


@pytest.mark.parametrize(
    "make",
    [
        lambda: normalized([1.7e9, 0], [3e4, 1]),
        lambda: normalized([40.7, 0], [1e-6, 1], {"config": {"name": "float64"}}),
        lambda: batch_normalized(1.7e9),
        lambda: of_lambda("(x - 1.7e9) / 300", "float64", dtype="float64"),
        lambda: of_lambda("x[:, 1:] - x[:, :1]", "float64", dtype="float64"),
        lambda: of_lambda("x % 86400.0", "float64", dtype="float64"),
        lambda: of_lambda("tf.cast(x, 'float64') - 1.7e9", "int64"),
    ],
)
def test_float64_is_warned_of_where_its_digits_matter(make):
    (warning,) = make().warnings
    assert "'f'" in warning and "float64" in warning


@pytest.mark.parametrize(
    "make",
    [
        lambda: normalized([3e5, 0], [1e10, 1]),
        lambda: normalized([1.7e9, 0], [3e4, 1], "float32"),
        lambda: batch_normalized(100),
        lambda: of_lambda("x / 127.5 - 1", "float64", dtype="float64"),
    ],
)
def test_float64_is_not_warned_of_where_float32_does_as_well(make):
    graph = make()
    assert not graph.warnings
    assert np.isfinite(evaluate(graph, [np.ones((1, 2), np.float32)])[0]).all()


def test_systemds_stores_large_integers_whole(tmp_path):
    artifact = kcc.compile(lookup([20240101, 91234567891]), "systemds")
    text = "".join(path.read_text() for path in artifact.save(tmp_path / "ids"))
    assert "20240101,91234567891" in text and not artifact.warnings
    kcc.compile(of_lambda("x - 91234567891", "int64"), "systemds").save(tmp_path / "less")
    assert "91234567891" in (tmp_path / "less" / "predict.dml").read_text()


@pytest.mark.parametrize(
    ("kind", "config", "given", "version", "warns"),
    [
        ("Rescaling", {"scale": 1 / 255}, "uint8", "2.13.1", True),
        ("RandomFlip", {}, "float32", "2.13.1", True),
        ("Flatten", {}, "float32", "3.6.0", True),
        ("Flatten", {}, "float32", "2.13.1", False),
        ("Flatten", {}, "uint8", "3.6.0", False),
        ("Discretization", {"bin_boundaries": [0.5]}, "float32", "3.6.0", False),
    ],
)
def test_a_layer_that_keras_runs_on_whole_numbers(kind, config, given, version, warns):
    model = functional(source(4, 4, 1, dtype=given), layer(kind, "y", "x", dtype="uint8", **config))
    warnings = lowered(model, listed(), version).warnings
    assert any("'y'" in each and "drops the fractions" in each for each in warnings) == warns
