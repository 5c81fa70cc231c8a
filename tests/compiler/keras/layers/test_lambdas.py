"""Lambda layers and op layers as files hold them: stored values, masks, versions and refusals."""

import base64
import json

import numpy as np
import pytest

import kcc
from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.interpreter import evaluate
from kcc.compiler.ir.types import BATCH, Sym
from support.functions import code_of, lower_code
from support.graphs import assert_close, op_names

X = np.arange(24, dtype=np.float32).reshape(2, 4, 3)
PADDED = np.ones((2, 4, 3), np.float32) * np.array([1, 1, 0, 0], np.float32)[:, None]
MASKING = ("Masking", {"mask_value": 0.0})
AVERAGE = ("GlobalAveragePooling1D", {})


def stored(expression, parameters="x", defaults=None, closure=None):
    return [base64.encodebytes(code_of(expression, parameters)).decode(), defaults, closure]


def lambda_(expression, parameters="x", defaults=None, **config):
    function = stored(expression, parameters, defaults)
    return "Lambda", {"function": function, "function_type": "lambda", **config}


def load(*layers, version="2.13.1", shape=(4, 3), backend="tensorflow"):
    chain = [("InputLayer", {"batch_input_shape": [None, *shape]}), *layers]
    entries = [
        {"class_name": kind, "config": {"name": f"layer{i}", **config}}
        for i, (kind, config) in enumerate(chain)
    ]
    model = {"class_name": "Sequential", "config": {"name": "model", "layers": entries}}
    return kcc.load(json.dumps({**model, "keras_version": version, "backend": backend}))


def run(*layers, x=X, **options):
    return evaluate(load(*layers, **options), [x])


def test_stored_tuples_arrays_and_defaults_reach_the_function():
    arguments = {
        "axes": {"class_name": "__tuple__", "items": [1]},
        "mean": {"type": "ndarray", "value": [1.0, 2.0, 3.0]},
    }
    layer = lambda_(
        "K.sum(x - mean * 2, axes + (2,)) * n", "x, axes, mean, n", [3], arguments=arguments
    )
    assert_close(run(layer), [(X - [2, 4, 6]).sum((1, 2)) * 3])


@pytest.mark.parametrize(
    ("expression", "names"),
    [
        ("x / 127.5 - 1", ["Binary", "Binary"]),
        ("K.clip(x, 0, 6)", ["Unary"]),
        ("tf.matmul(x, tf.ones((3, 2)) / np.sqrt(3))", ["Linear"]),
        ("K.reshape(x, (K.shape(x)[0], K.shape(x)[1] * K.shape(x)[2]))", ["Reshape"]),
    ],
)
def test_constants_and_sizes_are_computed_while_compiling(expression, names):
    assert op_names(load(lambda_(expression))) == names


def test_sizes_that_are_unknown_stay_symbolic():
    shape = "[tf.shape(x)[0], tf.shape(x)[1] * 3, 1]"
    expression = f"tf.reshape(x, {shape}) / tf.cast(tf.shape(x)[1], 'float32')"
    assert_close(run(lambda_(expression), shape=(None, 3)), [X.reshape(2, 12, 1) / 4])


@pytest.mark.parametrize(
    ("layer", "version", "mean"),
    [
        (lambda_("x * 1"), "2.13.1", 0.5),
        (lambda_("x"), "2.13.1", 1.0),
        (lambda_("x"), "2.2.4", 0.5),
        (lambda_("x * 1", mask=stored("m", "x, m"), mask_type="lambda"), "2.13.1", 1.0),
        (lambda_("x * 0 + K.cast(mask, 'float32')[..., None] * 3", "x, mask"), "2.13.1", 1.5),
    ],
)
def test_masks_pass_as_in_that_keras(layer, version, mean):
    assert_close(run(MASKING, layer, AVERAGE, x=PADDED, version=version), [np.full((2, 3), mean)])


def test_a_mask_that_may_or_may_not_pass_is_refused():
    with pytest.raises(UnsupportedError, match="whether Keras keeps the mask"):
        run(MASKING, lambda_("tf.cast(x, 'float32')"), AVERAGE)


def test_a_function_that_differs_in_training_is_marked():
    graph = load(lambda_("x * 2 if training else x + 1", "x, training"))
    assert_close(evaluate(graph, [X]), [X + 1])
    assert op_names(graph)[-1] == "TrainingEffect"


@pytest.mark.parametrize(
    ("expression", "version", "message"),
    [
        ("preprocess_input(x)", "2.13.1", "'preprocess_input' is a global"),
        ("x + K.random_normal(K.shape(x))", "2.13.1", "'K.random_normal' is random"),
        ("tf.reduce_sum(x, axis=1, where=x)", "2.13.1", "keyword 'where'"),
        ("tf.nn.top_k(x, 2, sorted=0)", "2.13.1", "take 0 for 'sorted'"),
        ("tf.cast(x, tf.float16)", "2.13.1", "no element type 'float16'"),
        ("ops.sum(x)", "2.13.1", "'ops' is a global"),
        ("sum(x)", "2.13.1", "Python's or the backend's"),
        ("x[:, 4]", "2.13.1", "out of range"),
        ("tf.image.resize(x[..., None], (5, 5))", "2.3.1", "resize differently"),
        ("K.cast(x == 0, 'float32')", "2.2.4", "compared tensors as objects"),
        ("K.batch_dot(x[..., None], x[..., None], 3)", "2.2.4-tf", "above rank 3"),
        ("K.batch_dot(x, x, -1)", "2.2.4", "differ on `batch_dot`"),
        ("K.concatenate([x, x])", "3.5.0", "whether `K` was keras.ops"),
    ],
)
def test_what_is_not_certain_is_refused(expression, version, message):
    with pytest.raises(UnsupportedError, match=message):
        run(lambda_(expression, trainable=True), version=version)


def test_theanos_bilinear_resizing_is_refused():
    layer = lambda_("K.resize_images(x[..., None], 2, 2, 'channels_last', 'bilinear')")
    with pytest.raises(UnsupportedError, match="Theano resizes"):
        run(layer, version="2.2.4", backend="theano")


def test_a_function_saved_by_name_is_refused():
    with pytest.raises(UnsupportedError, match="'squash' was saved by name"):
        run(("Lambda", {"function": "squash", "function_type": "function"}))


@pytest.mark.parametrize(
    ("version", "equation"), [("2.2.4", "nhik,nhjk->nhij"), ("2.2.5", "nhik,ngjk->nhigj")]
)
def test_batch_dot_above_rank_3_follows_the_release(version, equation):
    x = X.reshape(2, 2, 2, 3)
    got = run(lambda_("K.batch_dot(x, x, 3)"), x=x, shape=x.shape[1:], version=version)
    assert_close(got, [np.einsum(equation, x, x)])


def test_take_counts_from_the_end_since_keras_3_3():
    take = lambda_("ops.take(x, [-1, 0], 1)", trainable=True)
    assert_close(run(take, version="3.3.0"), [X[:, [3, 0]]])
    assert_close(run(take, version="3.2.1"), [X[:, [0, 0]]])
    assert "negative index" in load(take, version="3.2.1").warnings[0]
    assert_close(run(take, version="3.2.1", backend="jax"), [X[:, [3, 0]]])


def test_an_output_that_is_a_product_of_open_sizes_is_computed():
    assert_close(run(lambda_("tf.shape(x) * tf.shape(x)")), [np.square(X.shape)])


@pytest.mark.parametrize("dtype", ["np.int32", "numpy.int32", "tf.dtypes.int32"])
def test_a_type_is_known_under_each_of_its_paths(dtype):
    assert_close(run(lambda_(f"K.cast(K.cast(x / 4, {dtype}), 'float32')")), [X // 4])


@pytest.mark.parametrize(("padding", "rate"), [("VALID", 1), ("SAME", 1), ("SAME", 2)])
def test_deep_patches_are_those_of_each_channel_and_need_no_convolution(padding, rate):
    call = f"tf.image.extract_patches(x, [1,3,4,1], [1,2,3,1], [1,{rate},1,1], {padding!r})"
    x = np.random.default_rng(0).normal(size=(2, 7, 9, 30)).astype(np.float32)
    deep = load(lambda_(call), shape=x.shape[1:])
    assert "Conv" not in op_names(deep)
    shallow = load(lambda_(call), shape=(7, 9, 1))
    apart = np.stack([evaluate(shallow, [x[..., [c]]])[0] for c in range(30)], -1)
    np.testing.assert_array_equal(evaluate(deep, [x])[0], apart.reshape(*apart.shape[:3], -1))


@pytest.mark.parametrize(
    ("expression", "least"),
    [("x[:, :500]", 500), ("x[:, -3:]", 3), ("x[:, 2:6] + 1", 6), ("x[:8]", 8)],
)
def test_a_slice_that_a_short_input_would_not_fill_is_warned_of(expression, least):
    (warning,) = load(lambda_(expression), shape=(None, 3)).warnings
    assert "'layer1' slices" in warning and f"at least {least}" in warning


@pytest.mark.parametrize(
    "expression",
    [
        *("x[:, 1:]", "x[:, -1]", "x[:, :1]", "x[:, :-2:2]", "x[..., :2]", "[x[:, :9], x][1]"),
        "x + tf.ones((50, 3))[: tf.shape(x)[1]]",
    ],
)
def test_an_ordinary_slice_of_a_sequence_is_not_warned_of(expression):
    assert load(lambda_(expression), shape=(None, 3)).warnings == []


@pytest.mark.parametrize("lengths", [(1, 4), (4, 1), (4, 4)])
def test_the_shape_of_a_sum_is_that_of_its_longer_operand(lengths):
    x, y = (X[:, :length] for length in lengths)
    code = code_of("[tf.broadcast_to(x, tf.shape(x + y)), tf.ones_like(x * y)]", "x, y")
    shapes = [(BATCH, Sym((name,)), 3) for name in "TU"]
    graph = lower_code(code, [x, y], shapes=shapes)
    for each in (graph, kcc.optimize(graph)):
        assert_close(evaluate(each, [x, y]), [np.broadcast_to(x, X.shape), np.ones_like(X)])
