"""What `lower_model` makes of whole models: nodes, ports, model info and options."""

import json
import subprocess
import sys

import numpy as np
import pytest

from kcc.compiler import ops
from kcc.compiler.errors import InputError, InternalError, UnsupportedError, UsageError
from kcc.compiler.ir.graph import LayerOutput
from kcc.compiler.ir.interpreter import evaluate
from kcc.compiler.ir.types import BATCH, DType, Sym
from kcc.compiler.keras.layers import find_table
from kcc.compiler.keras.registry import lowers
from support.arrays import numbers
from support.golden import case_named
from support.graphs import assert_close, op_names
from support.keras_configs import dense, functional, layer, listed, lowered, sequential, source


def names(ports):
    return [port.name for port in ports]


def test_lowering_leaves_the_passes_their_work():
    graph = lowered(
        sequential(
            layer("Conv2D", "conv", filters=2, kernel_size=3, activation="relu",
                  batch_input_shape=[8, 5, 5, 1]),
            layer("BatchNormalization", "norm"),
            layer("Flatten", "flat"),
            layer("Dropout", "drop", rate=0.5),
            dense("out"),
        )
    )  # fmt: skip
    assert op_names(graph) == [
        *("ImplicitInput", "Conv", "Unary", "BatchNorm", "Flatten", "Dropout", "Linear")
    ]
    assert (names(graph.inputs), names(graph.outputs)) == (["conv_input"], ["out"])
    assert graph.inputs[0].value.shape == (BATCH, 5, 5, 1)
    assert isinstance(graph["conv"].op, ops.Conv)
    assert graph["conv"].operands[1].weight.name == "conv/kernel"
    assert graph["conv/relu"].result.layer_outputs == [LayerOutput("conv")]
    assert [info.parameters for info in graph.info.layers.values()] == [0, 20, 8, 0, 0, 38]


def test_a_shared_layer_shares_its_loads_and_counts_its_results():
    shared = layer("DepthwiseConv1D", "shared", "x", kernel_size=1)
    shared["inbound_nodes"].append([["shared", 0, 0, {}]])
    graph = lowered(functional(source(4, 2), shared, outputs=[["shared", 1, 0]]))
    first, second = (node for node in graph.nodes() if isinstance(node.op, ops.Conv))
    assert first.operands[1:] == second.operands[1:]
    assert second.result.layer_outputs == [LayerOutput("shared", 1)]


def test_ports_have_distinct_names():
    graph = lowered(functional(source(2), dense("y", "x"), outputs=["y", "x", "y"]))
    assert names(graph.inputs + graph.outputs) == ["x", "y", "x_1", "y_1"]


def test_dict_ports_go_by_sorted_key():
    graph = case_named("keras3/dict-io").load()
    assert names(graph.inputs + graph.outputs) == ["alpha", "zeta", "label", "score"]


def test_each_unknown_size_has_its_own_symbol_and_types_are_kept():
    sources = source(None, None), source(None, name="ids", dtype="int64")
    graph = lowered(functional(*sources, source(2, name="half", dtype="float16")))
    x, ids, half = (port.value.type for port in graph.inputs)
    assert len({size for size in x.shape + ids.shape if isinstance(size, Sym)}) == 4
    assert (ids.dtype, half.dtype) == (DType.INT64, DType.FLOAT32)


@pytest.mark.parametrize("shapes", [[(7, 3)], {"x": (7, 3)}])
def test_input_shape_fixes_open_sizes(shapes):
    graph = lowered(sequential(source(None, 3), dense("y")), input_shapes=shapes)
    assert graph.outputs[0].value.shape == (BATCH, 7, 2)


@pytest.mark.parametrize("shapes", [[(3,)], [(0, 3)], [(7, 3), (7, 3)], {"z": (7, 3)}])
def test_a_bad_input_shape_is_a_usage_error(shapes):
    with pytest.raises(UsageError, match="--input-shape"):
        lowered(sequential(source(None, 3), dense("y")), input_shapes=shapes)


@pytest.mark.parametrize("first", [[], [source(None, 3), layer("Flatten", "flat")]])
def test_a_size_that_must_be_known_is_asked_for(first):
    with pytest.raises(UnsupportedError, match="--input-shape"):
        lowered(sequential(*first, dense("y")))
    assert lowered(sequential(*first, dense("y")), input_shapes=[(4, 3)]).outputs


def with_loss_head():
    base = sequential(source(3, name="in"), dense("a"), dense("b"), name="base", called_on=["x"])
    return functional(
        source(3),
        source(2, name="labels"),
        base,
        dense("scores", ("base", 1, 0)),
        layer("Ctc", "ctc", "scores", "labels"),
        dense("after", "ctc"),
        layer("Other", "other", "after"),
    )


def test_unknown_layers_are_refused_together_and_those_between_are_not_blamed():
    with pytest.raises(UnsupportedError) as caught:
        lowered(with_loss_head())
    assert [refusal[:2] for refusal in caught.value.refusals] == [
        ("ctc", "Ctc"),
        ("other", "Other"),
    ]


@pytest.mark.parametrize(
    ("pattern", "outputs"),
    [
        ("scores", ["scores"]),
        ("scores|base", ["base", "scores"]),
        ("base/", ["base/a", "base/b"]),
        ("a$", ["base/a"]),
    ],
)
def test_trim_chooses_outputs_in_the_models_order_and_drops_idle_inputs(pattern, outputs):
    graph = lowered(with_loss_head(), trim=pattern)
    assert (names(graph.inputs), names(graph.outputs)) == (["x"], outputs)


def test_trim_without_a_match_warns_and_a_bad_pattern_is_a_usage_error():
    config = sequential(source(3), dense("y"))
    graph = lowered(config, trim="nothing")
    assert names(graph.outputs) == ["y"]
    assert "matches no layer" in graph.warnings[0]
    with pytest.raises(UsageError, match="--trim"):
        lowered(config, trim="(")


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        (dense("y", "x", sparsity=0.5), "sparsity=0.5"),
        (dense("y", "x", keywords={"scale": 2}), "argument 'scale'"),
        (dense("y", "x", activation="squash"), "'squash'"),
        (dense("y", "x", dtype={"config": {"mode": "int4"}}), "int4"),
        (layer("TimeDistributed", "y", "x", layer=dense("inner", odd=1)), "y/inner.*odd=1"),
        (layer("Dropout", "y", "x", rate=0.5, keywords={"training": True}), "random"),
        (dense("y", "x") | {"module": "my_package"}, "does not know this class"),
    ],
)
def test_what_is_not_understood_is_refused_by_name(entry, words):
    with pytest.raises(UnsupportedError, match=f"layer 'y'.*{words}"):
        lowered(functional(source(4, 3), entry))


def attention(**keywords):
    keywords["value"] = ["x", 0, 0]
    return layer("MultiHeadAttention", "a", "x", num_heads=1, key_dim=1, keywords=keywords)


def nested(depth, calls):
    model = sequential(source(2), layer("Identity", "same"))
    for _ in range(depth):
        nodes = [[["x", 0, 0]], *([["model", call, 0]] for call in range(1, calls))]
        inner = {**model, "inbound_nodes": nodes}
        model = functional(source(2), inner, outputs=[["model", calls, 0]])
    return model


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (functional(source(2), dense("a", "b"), dense("b", "a")), "'b'.*cycle"),
        (functional(source(2), dense("a", "gone")), "'a'.*'gone'"),
        (functional(source(2), dense("a", ("x", 0, 1))), "no result 1"),
        (functional(source(2), dense("a", "x"), dense("a", "x")), "two layers"),
        (functional(source(2), dense("a", "x", units="two")), "'a'.*'units'"),
        (functional(source(2), dense("a", "x", units=10**12)), "'a'.*'units'"),
        (functional(source(2), dense("a", "x", "x")), "'a'.*one tensor"),
        (functional(source(2), layer("Reshape", "a", "x", target_shape=[3])), "'a'.*reshape"),
        (functional(source(2), layer("LayerNormalization", "a", "x", axis=[1, -1])), "'a'.*repeat"),
        (functional(source(2, 2), attention(value_mask=1)), "'a'.*value_mask"),
        (functional(source(2, 2), attention(attention_mask=[None])), "'a'.*attention_mask"),
        (functional(source(-2)), "'x'.*shape"),
        (nested(50, 1), "nested past the limit"),
        (nested(12, 10), "limit of 1,000,000 calls"),
        ({"class_name": "Sequential", "config": []}, "no layers"),
        ([], "must be of type dict"),
    ],
)
def test_a_malformed_config_names_the_file_and_the_cause(config, words):
    with pytest.raises(InputError, match=rf"m\.h5: .*{words}"):
        lowered(config)


def test_a_subclass_that_is_named_model_is_refused_as_a_subclass():
    with pytest.raises(UnsupportedError, match="subclassed"):
        lowered({"class_name": "Model", "config": {"name": "model", "trainable": True}})


def test_whole_numbers_may_be_written_with_a_point():
    layers = layer("ZeroPadding1D", "pad", padding=[1.0, 0.0]), dense("y", units=2.0)
    assert lowered(sequential(source(4.0, 3.0), *layers)).outputs[0].value.shape == (BATCH, 5, 2)


@pytest.mark.parametrize(("declared", "given"), [((3,), (3, 1)), ((3, 1), (3,))])
def test_a_nested_model_adds_or_drops_a_last_axis_of_1(declared, given):
    inner = sequential(source(*declared, name="in"), layer("ReLU", "y"), called_on=["x"])
    assert lowered(functional(source(*given), inner)).outputs[0].value.shape == (BATCH, *declared)


def test_a_long_model_listed_backwards_needs_no_recursion():
    chain = [layer("ReLU", f"n{i + 1}", f"n{i}") for i in reversed(range(3000))]
    assert len(lowered(functional(source(2, name="n0"), *chain, outputs=["n3000"]))) == 3001


def test_what_only_training_needs_is_recorded_and_never_refused():
    entry = dense(
        "y",
        kernel_regularizer={"class_name": "L1L2", "config": {"l1": 0.5, "l2": 0.25}},
        bias_constraint={"class_name": "MaxNorm", "config": {}},
        kernel_initializer={"class_name": "Mine", "config": {}},
        activity_regularizer={"class_name": "L2", "config": {"l2": 0.125}},
    )
    config = sequential(source(3), sequential(entry, name="base", trainable=False))
    graph = lowered(config, listed(base=[numbers(3, 2), numbers(2)]))
    _, kernel, bias = graph["base/y"].operands
    assert kernel.weight.parameter == (False, 0.5, 0.25, "", "")
    assert bias.weight.parameter.unsupported == "a MaxNorm constraint"
    assert graph.outputs[0].value.op == ops.ActivityPenalty(0.0, 0.125, per_sample=True)


def test_a_nested_call_with_training_false_freezes_what_is_inside():
    layers = layer("BatchNormalization", "norm"), layer("Dropout", "drop", rate=0.5)
    inner = sequential(*layers, called_on=["x"], keywords={"training": False})
    graph = lowered(functional(source(3), inner))
    assert op_names(graph) == ["BatchNorm"]
    assert graph["model/norm"].op.frozen


def test_a_stateful_model_run_in_two_halves_gives_what_one_run_gives():
    config = sequential(
        source(None, 3),
        layer("LSTM", "lstm", units=4, stateful=True, return_sequences=True, activation="tanh"),
        layer("GRU", "gru", units=2, stateful=True, activation="tanh"),
    )
    whole, stepped, x = lowered(config), lowered(config, stateful=True), numbers(2, 6, 3)
    assert "starts from zeros" in whole.warnings[0]
    assert not stepped.warnings
    assert [port.state for port in stepped.inputs] == [port.state for port in stepped.outputs]
    states = [np.zeros((2, units)) for units in (4, 4, 2)]
    for half in (x[:, :3], x[:, 3:]):
        y, *states = evaluate(stepped, [half, *states])
    assert_close([y], evaluate(whole, [x]))
    assert names(lowered(config, stateful=True, trim="lstm").inputs) == [
        *("x", "lstm_state_0", "lstm_state_1")
    ]


def test_a_users_layer_gets_its_config_and_weights(own_registry):
    @lowers("Scale")
    def scale(layer, b, x):
        return b.plus(b.times(x, layer.weight("factor", x.shape[-1:])), layer.get("shift", float))

    config = sequential(source(2), layer("Custom>Scale", "scale", shift=1))
    graph = lowered(config, listed(scale=[[2.0, 3.0]]))
    assert_close(evaluate(graph, [np.ones((1, 2))]), [[[3.0, 4.0]]])


@pytest.mark.parametrize("built_in_first", [True, False])
def test_a_users_lowering_wins_whichever_is_imported_first(built_in_first):
    steps = [
        "import kcc.compiler.keras.layers.activations",
        "kcc.lowers('ReLU')(lambda layer, b, x: b.unary('abs', x))",
    ]
    steps = ["import sys, kcc", *steps[:: 1 if built_in_first else -1]]
    script = "; ".join([*steps, "print(kcc.load(sys.argv[1])['y'].op.fn)"])
    model = json.dumps(sequential(source(2), layer("ReLU", "y")))
    assert subprocess.check_output([sys.executable, "-c", script, model], text=True) == "abs\n"


def test_a_user_may_give_one_class_the_built_in_lowering_of_another(own_registry):
    lowers("ReLU")(find_table("ELU").lowerings["ELU"].function)
    assert lowered(sequential(source(2), layer("ReLU", "y")))["y"].op.fn == "elu"


def test_a_users_activation_is_found_by_its_name(own_registry):
    lowers("squash")(lambda layer, b, x: b.unary("tanh", x))
    graph = lowered(sequential(source(2), dense("y", activation="squash")))
    assert graph.outputs[0].value.op == ops.Unary("tanh")


def test_a_failing_lowering_is_reported_with_its_layer(own_registry):
    lowers("Broken")(lambda layer, b, x: 1 / 0)
    with pytest.raises(InternalError, match=r"'y'.*ZeroDivisionError"):
        lowered(sequential(source(2), layer("Broken", "y")))


def test_a_plain_convnet_imports_few_lowerings():
    script = "import sys, kcc; kcc.load(sys.argv[1]); print(*sys.modules)"
    model = case_named("keras3/convnet").model
    modules = subprocess.check_output([sys.executable, "-c", script, model], text=True).split()
    assert "kcc.compiler.keras.layers.convolution" in modules
    assert not [name for name in modules if name.endswith(("layers.recurrent", "layers.lambdas"))]
