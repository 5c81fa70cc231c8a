"""The options of layers that no golden model has, and what some layers lower to."""

import numpy as np
import pytest

import kcc
from kcc.compiler import ops
from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.interpreter import evaluate
from support.arrays import numbers
from support.golden import case_named
from support.graphs import assert_close, op_names
from support.keras_configs import (
    dense,
    functional,
    lambda_,
    layer,
    listed,
    lowered,
    sequential,
    source,
)


def apply(entry, x, *weights, **options):
    config = sequential(source(*x.shape[1:]), entry)
    return evaluate(lowered(config, listed(y=weights), **options), [x])


@pytest.mark.parametrize(
    "class_name", ["Layer", "RandomHeight", "RandomWidth", "MaxNumBoundingBoxes"]
)
def test_layers_that_change_nothing_at_inference(class_name):
    x = numbers(2, 4, 5, 3)
    assert_close(apply(layer(class_name, "y"), x), [x])


def test_group_query_attention_is_known_by_its_public_name():
    def run(class_name):
        sizes = {"head_dim": 2, "num_query_heads": 4, "num_key_value_heads": 2}
        entry = layer(class_name, "y", "x", keywords={"value": ["x", 0, 0]}, **sizes)
        return evaluate(lowered(functional(source(5, 3), entry)), [numbers(2, 5, 3)])

    assert_close(run("GroupQueryAttention"), run("GroupedQueryAttention"))


@pytest.mark.parametrize("slope", [0.0, 0.3, 2.0])
@pytest.mark.parametrize("ceiling", [None, 0.0, 1.0])
@pytest.mark.parametrize("threshold", [0.0, 0.4, 1.5])
def test_relu_with_every_option(slope, ceiling, threshold):
    x = numbers(4, 20) * 2
    above = np.clip(np.where(x > threshold, x, 0), 0, ceiling)
    entry = layer("ReLU", "y", negative_slope=slope, max_value=ceiling, threshold=threshold)
    assert_close(apply(entry, x), [above - slope * np.maximum(threshold - x, 0)])


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize("implementation", [2, 3])
def test_locally_connected_kernels_stored_as_a_matrix(implementation, first):
    steps, channels, positions, filters = 5, 2, 2, 3
    reached = np.array([[2 * p <= t < 2 * p + 3 for p in range(positions)] for t in range(steps)])
    matrix = numbers(steps, channels, positions, filters)
    used = np.broadcast_to(reached[:, None, :, None], matrix.shape)
    if first:
        matrix, used = matrix.transpose(1, 0, 3, 2), used.transpose(1, 0, 3, 2)
    by_output = (2, 3, 0, 1)
    sparse = matrix.transpose(by_output)[used.transpose(by_output)]
    x = numbers(4, *matrix.shape[:2], seed=1)
    entry = layer("LocallyConnected1D", "y", filters=filters, kernel_size=3, strides=2)
    entry["config"] |= {"use_bias": False, "implementation": implementation}
    entry["config"]["data_format"] = "channels_first" if first else "channels_last"
    got = apply(entry, x, matrix if implementation == 2 else sparse)
    assert_close(got, [np.tensordot(x, matrix * used)])


def test_batch_normalization_called_with_training_true_uses_the_batch():
    entry = layer("BatchNormalization", "y", "x", keywords={"training": True}, epsilon=0.1)
    graph, x = lowered(functional(source(3), entry)), numbers(5, 3)
    assert_close(evaluate(graph, [x]), [(x - x.mean(0)) / np.sqrt(x.var(0) + 0.1)])
    assert "statistics of the batch" in graph.warnings[0]


def test_dropout_records_the_axes_that_share_a_draw():
    spatial = layer("SpatialDropout2D", "a", rate=0.5, data_format="channels_first")
    shaped = layer("Dropout", "b", rate=0.25, noise_shape=[None, 1, 4, 5])
    graph = lowered(sequential(source(3, 4, 5), spatial, shaped))
    assert (graph["a"].op, graph["b"].op) == (ops.Dropout(0.5, (2, 3)), ops.Dropout(0.25, (1,)))


def test_time_distributed_dense_needs_no_reshape():
    entry = layer("TimeDistributed", "y", layer=dense("inner", activation="relu"))
    assert op_names(lowered(sequential(source(None, 3), entry))) == ["Linear", "Unary"]


def test_time_distributed_keeps_an_unknown_length():
    entry = layer("TimeDistributed", "y", layer=layer("GlobalMaxPooling1D", "inner"))
    graph, x = lowered(sequential(source(None, 4, 3), entry)), numbers(2, 5, 4, 3)
    assert_close(evaluate(graph, [x]), [x.max(2)])


def test_keras_1_needs_the_ordering_where_no_layer_records_it():
    entry, x = layer("UpSampling2D", "y", size=[2, 1]), numbers(1, 2, 3, 4)
    with pytest.raises(UnsupportedError, match="--dim-ordering"):
        apply(entry, x, version="1.2.2")
    assert_close(apply(entry, x, version="1.2.2", dim_ordering="th"), [x.repeat(2, 2)])


def test_an_activation_that_that_keras_did_not_have_is_taken_with_a_warning():
    config = sequential(source(3), dense("y", activation="swish"))
    assert "'swish'" in lowered(config, version="2.2.4").warnings[0]
    assert not lowered(config, version="2.4.0").warnings


@pytest.mark.parametrize(
    ("axis", "size", "equation"), [(2, 3, "nci,ncid->ncd"), (3, 4, "ncd,ncid->nci")]
)
def test_a_product_of_capsules_in_keras_2(axis, size, equation):
    sources = source(2, size), source(2, 3, 4, name="votes")
    config = functional(
        *sources, lambda_("y", f"K.batch_dot(x[0], x[1], [2, {axis}])", "x", "votes")
    )
    inputs = numbers(5, 2, size), numbers(5, 2, 3, 4)
    assert_close(
        evaluate(lowered(config, listed(), "2.2.4"), inputs), [np.einsum(equation, *inputs)]
    )


def test_dot_above_rank_3_follows_the_release():
    config = functional(source(2, 3, 4), layer("Dot", "y", "x", "x", axes=-1))
    x = numbers(5, 2, 3, 4)
    for version, equation in (("2.2.4", "nhik,nhjk->nhij"), ("2.3.1", "nhik,ngjk->nhigj")):
        graph = lowered(config, listed(), version)
        assert_close(evaluate(graph, [x]), [np.einsum(equation, x, x)])
    with pytest.raises(UnsupportedError, match="above rank 3"):
        lowered(config, listed(), "2.2.4-tf")


def test_attention_stays_one_op():
    assert op_names(case_named("keras3/mha-causal-dynamic").load()).count("Attention") == 1


def test_resizing_by_a_kernel_asks_for_the_size():
    with pytest.raises(UnsupportedError, match="--input-shape"):
        kcc.optimize(case_named("options/tf222-resizing-methods").load(input_shape=(None, None, 2)))


def test_the_kind_of_random_generator_does_not_matter():
    x = numbers(2, 4, 5, 3)
    entry = layer("RandomCrop", "y", height=4, width=5, rng_type="stateful")
    assert_close(apply(entry, x, version="2.22.0"), [x])


@pytest.mark.parametrize(
    ("version", "expected"),
    [("2.6.0", [0.5, 6.5]), ("2.7.0", [2.5, 12.5]), ("3.6.0", [1, 4]), ("3.8.0", None)],
)
def test_random_crop_at_inference_follows_the_release(version, expected):
    x = np.tile(np.arange(6.0) ** 2, (1, 4, 1))[..., None]
    (y,) = apply(layer("RandomCrop", "y", height=2, width=2), x, version=version)
    assert y[0, 0, :, 0].tolist() == (expected or x[0, 0, :, 0].tolist())


@pytest.mark.parametrize(
    ("module", "fn"), [("keras.ops", "gelu_tanh"), ("keras.activations", "gelu")]
)
def test_the_gelu_of_keras_ops_is_the_approximate_one(module, fn):
    gelu = {"module": module, "class_name": "function", "config": "gelu", "registered_name": "gelu"}
    config = sequential(source(3), layer("Activation", "y", activation=gelu))
    assert lowered(config, listed(), "3.16.0").outputs[0].value.op.fn == fn
