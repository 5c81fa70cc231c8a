"""How stored weights reach their layers."""

import numpy as np
import pytest

import kcc
from kcc.compiler.errors import InputError, UnsupportedError, UsageError
from kcc.compiler.ir.interpreter import evaluate
from kcc.compiler.ir.weights import Weight
from kcc.compiler.keras.stored import NamedWeights, ObjectWeights, WeightTree
from support.arrays import numbers
from support.graphs import assert_close
from support.keras_configs import dense, functional, layer, listed, lowered, sequential, source

TWO = sequential(source(2), dense("a"), dense("b"))
A, B = ([numbers(2, 2, seed=seed), numbers(2, seed=seed)] for seed in (1, 2))
X = numbers(3, 2)


def through(*layers):
    y = X
    for kernel, bias in layers:
        y = y @ kernel + bias
    return [y]


def tree(*arrays, **children):
    return WeightTree([Weight.of(array) for array in arrays], children)


def holding(**children):
    return ObjectWeights(children=children)


def checkpointed(*layers):
    """A model of Dense layers, as tf.keras keeps it in a checkpoint."""

    def variable(array):
        return ObjectWeights(lambda: Weight.of(array))

    parts = (holding(kernel=variable(kernel), bias=variable(bias)) for kernel, bias in layers)
    return holding(**{f"layer_with_weights-{i}": part for i, part in enumerate(parts)})


def test_of_the_models_in_a_checkpoint_the_one_that_fits_is_taken():
    critic = checkpointed(B, [numbers(2, 1), numbers(1)])  # its first layer fits too
    graph = lowered(TWO, holding(critic=critic, generator=checkpointed(A, B)))
    assert_close(evaluate(graph, [X]), through(A, B))
    assert "the weights of 'generator'" in graph.warnings[0]


def test_a_checkpoint_may_hold_its_model_inside_a_module():
    graph = lowered(TWO, holding(trainer=holding(net=checkpointed(A, B))), by_name=True)
    assert_close(evaluate(graph, [X]), through(A, B))
    assert "--by-name is passed over" in graph.warnings[0]


def test_groups_pair_by_order_unless_asked_by_name():
    weights = listed(b=B, idle=[], a=A)
    assert_close(evaluate(lowered(TWO, weights), [X]), through(B, A))
    assert_close(evaluate(lowered(TWO, weights, by_name=True), [X]), through(A, B))


@pytest.mark.parametrize(
    ("weights", "words"),
    [
        (listed(a=A), "1 layers.*'b'.*--by-name"),
        (listed(a=A, b=B, c=B), "'c' are left over"),
        (listed(a=A, b=[*B, B[1]]), "'b'.*needs 2 weights"),
        (listed(a=A, b=[numbers(2, 3), B[1]]), r"'b'.*\(2, 2\), not \(2, 3\)"),
        (listed(a=A, b=[np.ones((2, 2), np.int8), B[1]]), "'b'.*without its scale"),
        (tree(layers=tree(dense=tree(*A))), "'b'.*has 0"),
        (tree(layers=tree(dense=tree(*A), dense_1=tree(*B), dense_2=tree(*B))), "'dense_2'"),
        (tree(layers=tree(dense=tree(*A, more=tree(1.0)), dense_1=tree(*B))), "'a'.*left over"),
        (holding(net=checkpointed(A, B), ema=checkpointed(B, A)), "several.*'net', 'ema'"),
        (holding(f=checkpointed(A), g=checkpointed(B)), "none of its models.*'f', 'g'"),
        (holding(_all_variables=holding()), "give the exported folder"),
        (NamedWeights({("a",): listed(a=A).layers[0][1]}), "'b'.*has 0"),
    ],
)
def test_weights_of_another_model_are_refused(weights, words):
    with pytest.raises(InputError, match=rf"m\.h5: .*{words}"):
        lowered(TWO, weights)


def test_options_that_change_nothing_get_a_warning():
    assert "changes nothing" in lowered(TWO, listed(a=A, b=B), init_weights=0).warnings[0]
    assert "no layer has the name" in lowered(TWO, listed(c=A), by_name=True).warnings[0]


def test_by_name_needs_a_file_that_has_names():
    with pytest.raises(UsageError, match="--by-name"):
        lowered(TWO, tree(layers=tree(dense=tree(*A), dense_1=tree(*B))), by_name=True)


def test_an_architecture_alone_lowers_but_cannot_be_read():
    graph = lowered(TWO, init_weights=None)
    assert not graph.info.has_weights
    with pytest.raises(InputError, match=r"--weights.*--init-weights"):
        evaluate(graph, [X])


def test_init_weights_follows_the_seed_and_the_initializers():
    config = sequential(
        source(5, 2),
        layer("LSTM", "lstm", units=2, unit_forget_bias=True),
        dense("y", bias_initializer={"class_name": "Constant", "config": {"value": 3}}),
    )
    first, again, other = (lowered(config, init_weights=seed) for seed in (1, 1, 2))
    kernels = [graph["y/kernel"].result.weight.read().tolist() for graph in (first, again, other)]
    assert kernels[0] == kernels[1] != kernels[2]
    assert first["y/bias"].result.weight.read().tolist() == [3, 3]
    assert first["lstm/bias"].result.weight.read().tolist() == [0, 0, 1, 1, 0, 0, 0, 0]


def test_init_weights_fills_what_by_name_leaves():
    with pytest.raises(InputError, match=r"'b'.*--init-weights"):
        evaluate(lowered(TWO, listed(a=A), by_name=True), [X])
    graph = lowered(TWO, listed(a=A), by_name=True, init_weights=0)
    assert_close([graph["a/kernel"].result.weight.read()], A[:1])
    assert graph["b/kernel"].result.weight.read().any()


def test_a_layer_in_two_models_is_stored_with_the_first():
    shared = dense("a") | {"shared_object_id": 7}
    config = sequential(source(2), sequential(shared, name="p"), sequential(shared, name="q"))
    weights = tree(layers=tree(sequential=tree(layers=tree(dense=tree(*A)))))
    assert_close(evaluate(lowered(config, weights), [X]), through(A, A))


def test_weights_around_an_unknown_layer_are_found_by_their_names():
    inner = sequential(dense("a"), layer("Mine", "mine"), name="base", called_on=["x"])
    config = functional(source(2), inner)
    named = {"a/kernel:0": A[0], "a/bias:0": A[1], "mine/w:0": B[0]}
    assert_close(evaluate(lowered(config, listed(base=named), trim="base/a"), [X]), through(A))
    with pytest.raises(UnsupportedError, match="cannot be told"):
        evaluate(lowered(config, listed(base=[*A, B[0]]), trim="base/a"), [X])


@pytest.mark.parametrize("target", ["onnx", "barracuda"])
def test_weights_that_cannot_be_paired_are_no_fault_of_the_target(target, tmp_path):
    inner = sequential(dense("a"), layer("Mine", "mine"), name="base", called_on=["x"])
    graph = lowered(functional(source(2), inner), listed(base=[*A, B[0]]), trim="base/a")
    with pytest.raises(UnsupportedError, match="cannot be told") as caught:
        kcc.compile(graph, target).save(tmp_path / "model")
    assert "cannot express" not in str(caught.value)
    assert "Targets that take" not in str(caught.value)


def test_int8_projections_of_attention_are_widened():
    attention = layer("MultiHeadAttention", "mha", "x", keywords={"value": ["x", 0, 0]})
    attention["config"] |= {"num_heads": 2, "key_dim": 3, "use_bias": False}
    config = functional(source(4, 2), attention)
    narrow, wide = {}, {}
    for seed, role in enumerate(("query", "key", "value", "output")):
        kernel = (numbers(2, 3, 2, seed=seed) * 30).astype(np.int8)
        kernel = kernel if role == "output" else kernel.reshape(2, 2, 3)
        scale = 40 + 5 * numbers(1, 1, *kernel.shape[2 if role == "output" else 1 :])
        narrow[f"{role}_dense"] = tree(kernel, scale)
        wide[f"{role}_dense"] = tree(kernel / scale.reshape(scale.shape[-3:]))
    graphs = [
        lowered(config, tree(layers=tree(multi_head_attention=tree(**groups))))
        for groups in (narrow, wide)
    ]
    assert_close(*(evaluate(graph, [numbers(3, 4, 2)]) for graph in graphs))
    assert "int8" in graphs[0].warnings[0]


def test_a_converted_weight_is_still_a_trainable_parameter():
    conv = layer("Convolution2D", "conv", nb_filter=4, nb_row=2, nb_col=3, dim_ordering="th")
    kernel = numbers(4, 1, 2, 3)
    weights = listed(conv={"conv_W": kernel, "conv_b": numbers(4)})
    graph = lowered(sequential(source(1, 5, 5), conv), weights, version="1.2.2")
    weight = graph["conv"].operands[1].weight
    assert graph.info.backend == "theano"
    assert weight.trainable
    assert_close([weight.read()], [kernel.transpose(2, 3, 1, 0)[::-1, ::-1]])
