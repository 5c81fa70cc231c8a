"""The file that the BigDL target writes, read back with protobuf."""

import hashlib
import json
import struct

import numpy as np
import pytest

import kcc
from kcc.backends.bigdl import encode, schema, target, topology
from kcc.compiler import ops
from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.types import BATCH, DType, Sym
from kcc.compiler.ir.weights import Parameter
from support.golden import case_named
from support.graphs import Sketch, assert_same_outputs
from support.op_graphs import CELLS, GRAPHS, recurrent_layer


@pytest.fixture
def written(tmp_path):
    def write(model, **options):
        kcc.compile(model, "bigdl", **options).save(tmp_path / "m.bigdl")
        return schema.bigdl.Module.FromString((tmp_path / "m.bigdl").read_bytes())

    return write


def kind(module):
    return module.moduleType.removeprefix(encode.PACKAGE)


def attributes(module):
    return {entry.key: entry.value for entry in module.attr}


def walk(module):
    yield module
    held = [e.value.bigDLModuleValue for e in module.attr if e.value.HasField("bigDLModuleValue")]
    for inner in (*module.subModules, *held):
        yield from walk(inner)


def find(root, wanted):
    return [module for module in walk(root) if kind(module) == wanted]


def dense(g, name, x, units=3):
    return g.layer(name, ops.Linear(), x, g.weight(x.shape[-1], units), g.weight(units))


def test_a_dense_layer_keeps_its_name_and_is_stored_transposed(written):
    g = Sketch()
    y = dense(g, "hidden", g.batch(2))
    root = written(g.finish(g.unary("relu", y)))
    (linear,) = find(root, "Linear")
    kernel, bias = (operand.weight.read() for operand in y.node.operands[1:])
    assert (linear.name, list(linear.preModules)) == ("hidden", ["x"])
    assert list(linear.parameters[0].size) == [3, 2]
    np.testing.assert_array_equal(linear.parameters[0].storage.float_data, kernel.T.ravel())
    np.testing.assert_array_equal(linear.parameters[1].storage.float_data, bias)
    assert list(attributes(root)["outputNames"].arrayValue.str) == ["y"]


@pytest.mark.parametrize("name", [n for n in GRAPHS if not n.startswith("convolution-3")])
def test_every_op_is_legalized_and_written_as_a_sound_file(written, name):
    graph = GRAPHS[name]()
    artifact = kcc.compile(graph, "bigdl", opt_level=0)
    assert_same_outputs(graph, artifact.graph)
    modules = list(walk(written(graph, opt_level=0)))
    tensors = [tensor for module in modules for tensor in module.parameters]
    ids = [x.id for x in (*modules, *tensors, *(tensor.storage for tensor in tensors))]
    assert len(set(ids)) == len(ids)
    assert len({module.name for module in modules}) == len(modules)
    assert not find(modules[0], "tf.Const")  # Spark's predict would empty it
    for nested in find(modules[0], "StaticGraph"):
        names = {node.name for node in nested.subModules}
        assert all(names.issuperset(node.preModules) for node in nested.subModules)
        assert {f"{name}_edges" for name in names} <= set(attributes(nested))


def test_a_straight_run_is_one_sequential(written):
    g = Sketch()
    x = g.batch(3)
    for index in range(500):
        x = g.unary("tanh", dense(g, f"d{index}", x))
    root = written(g.finish(x))
    assert [kind(node) for node in root.subModules] == ["Input", "Sequential", "Tanh"]


def test_no_graph_is_large_enough_to_overflow_the_stack_on_spark(written):
    graphs = find(written(GRAPHS["deep"]()), "StaticGraph")
    assert len(graphs) > 3
    assert max(len(graph.subModules) for graph in graphs) < topology.MAX_GRAPH_NODES + 10


def test_a_recurrent_layer_is_not_unrolled_and_its_length_may_stay_open(written):
    g = Sketch()
    x = g.input("x", (BATCH, Sym(("T",)), 2))
    root = written(g.finish(recurrent_layer(g, x, CELLS["lstm"], sequences=True)[0]))
    assert [len(find(root, name)) for name in ("Recurrent", "RnnCell", "Linear")] == [1, 1, 2]


def test_a_wide_state_avoids_the_cell_that_allocates_its_square(written):
    root = written(GRAPHS["wide_recurrence"]())
    assert find(root, "ConvLSTMPeephole")
    assert not find(root, "RnnCell")


def test_an_open_size_that_bigdl_cannot_follow_is_refused():
    g = Sketch()
    x = g.input("x", (BATCH, Sym(("T",)), 2))
    with pytest.raises(UnsupportedError, match=r"'stride'.*--input-shape"):
        kcc.compile(g.finish(g.layer("stride", ops.Slice(1, 0, None, 2), x)), "bigdl")


def test_the_separate_weight_file_holds_every_storage_and_a_digest(written, tmp_path):
    graph = GRAPHS["products"]()
    inline = [p.storage for module in walk(written(graph)) for p in module.parameters]
    assert not (tmp_path / "m.bigdl.weights").exists()
    root = written(graph, separate_weights=True)
    assert not any(p.storage.float_data for module in walk(root) for p in module.parameters)
    data = (tmp_path / "m.bigdl.weights").read_bytes()
    assert struct.unpack_from(">ii", data) == (3721, len(inline))
    assert data[-20:] == struct.pack(">i", 16) + hashlib.md5(data[:-20]).digest()
    stored, at = {}, 8
    for _ in inline:
        storage_id, _, length = struct.unpack_from(">iii", data, at)
        stored[storage_id] = list(struct.unpack_from(f">{length}f", data, at + 12))
        at += 12 + 4 * length
    assert stored == {storage.id: list(storage.float_data) for storage in inline}


def test_a_large_model_gets_a_weight_file_and_a_warning(monkeypatch, tmp_path):
    monkeypatch.setattr(target, "MAX_INLINE_BYTES", 1000)
    artifact = kcc.compile(GRAPHS["products"](), "bigdl")
    assert [path.name for path in artifact.save(tmp_path / "m")] == ["m", "m.weights"]
    assert "OUTPUT.weights" in artifact.warnings[0]
    assert artifact.report["separate_weights"]


def test_the_same_model_gives_the_same_bytes(tmp_path):
    for name in "ab":
        case_named("keras3/transformer").compile("bigdl").save(tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_ports_that_would_clash_get_distinct_names():
    g = Sketch()
    g.output("x", g.batch(2))
    artifact = kcc.compile(g.graph, "bigdl")
    assert [port.name for port in (*artifact.inputs, *artifact.outputs)] == ["x", "x_2"]


def test_training_keeps_what_inference_drops(written):
    g = Sketch()
    x = dense(g, "d", g.batch(2))
    x.node.operands[1].weight.parameter = Parameter(l1=0.25, l2=0.5)
    vectors = [g.weight(3, low=0.5) for _ in range(4)]
    x = g.add(ops.BatchNorm(1, momentum=0.75), x, *vectors)
    for op in (
        ops.Dropout(0.25),
        ops.Noise("add", 0.5),
        ops.ActivityPenalty(0.5, per_sample=False),
    ):
        x = g.add(op, x)
    graph = g.finish(x)
    kept = {"BatchNormalization", "Dropout", "GaussianNoise", "ActivityRegularization"}
    assert kept.isdisjoint(map(kind, walk(written(graph))))
    modules = {kind(module): attributes(module) for module in walk(written(graph, train=True))}
    assert kept <= set(modules)
    assert modules["Linear"]["wRegularizer"].regularizerValue.regularData == [0.25, 1.0]
    assert modules["BatchNormalization"]["momentum"].doubleValue == 0.25
    assert modules["Dropout"]["initP"].doubleValue == 0.25


def test_a_frozen_layer_is_hidden_from_the_optimizer(written):
    g = Sketch()
    base = dense(g, "base", g.batch(2))
    for operand in base.node.operands[1:]:
        operand.weight.parameter = Parameter(trainable=False)
    root = written(g.finish(dense(g, "head", base)), train=True)
    hidden = [graph for graph in find(root, "StaticGraph") if "sharedWeight" in attributes(graph)]
    assert [module.name for graph in hidden for module in find(graph, "Linear")] == ["base"]


def test_a_layer_that_is_called_on_two_ranks_still_trains_one_copy(written):
    def layer(class_name, name, *calls, **config):
        inbound = [[[source, call, 0, {}]] for source, call in calls]
        config |= {"name": name}
        return {"class_name": class_name, "name": name, "config": config, "inbound_nodes": inbound}

    layers = [
        layer("InputLayer", "x", batch_input_shape=[None, 2, 3], dtype="float32"),
        layer("LayerNormalization", "norm", ("x", 0), ("pool", 0), axis=-1),
        layer("GlobalMaxPooling1D", "pool", ("norm", 0)),
    ]
    config = {"layers": layers, "input_layers": [["x", 0, 0]], "output_layers": [["norm", 1, 0]]}
    model = json.dumps({"class_name": "Functional", "config": config, "keras_version": "2.13.1"})
    root = written(kcc.load(model, init_weights=0), train=True)
    tables = [list(table.parameters[0].storage.float_data) for table in find(root, "LookupTable")]
    assert tables == [[1, 1, 1], [0, 0, 0]]


def constrained(g, x):
    y = dense(g, "culprit", x)
    y.node.operands[1].weight.parameter = Parameter(unsupported="a MaxNorm constraint")
    y.node.operands[1].node.layers = ("culprit",)
    return y


def shared_convolution(g, x):
    weights = g.weight(1, 3, 3), g.weight(3)
    conv = ops.Conv((1,), ((0, 0),), (1,))
    return g.layer("culprit", conv, g.layer("culprit", conv, x, *weights), *weights)


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (constrained, "MaxNorm"),
        (shared_convolution, "a copy for each use"),
        (lambda g, x: g.layer("culprit", ops.TrainingEffect("a random flip"), x), "a random flip"),
        (lambda g, x: g.layer("culprit", ops.Unary("floor"), x), "no backward pass"),
        (lambda g, x: g.layer("culprit", ops.Cast(DType.INT32), x), "no backward pass"),
    ],
)
def test_training_refuses_what_would_change_the_gradient(build, reason):
    g = Sketch()
    graph = g.finish(build(g, g.batch(4, 3)))
    kcc.compile(graph, "bigdl")
    with pytest.raises(UnsupportedError, match=f"'culprit'.*{reason}"):
        kcc.compile(graph, "bigdl", train=True)


def test_a_weight_may_be_rearranged_by_the_second_of_two_decompositions():
    g = Sketch()
    deep = ops.Conv((1,) * 3, ((2, 0),) * 3, (1,) * 3, groups=2)
    kernel, bias = g.weight(2, 2, 2, 1, 4, name="kernel"), g.weight(4, name="bias")
    graph = g.finish(g.layer("conv", deep, g.batch(3, 3, 3, 2), kernel, bias))
    kinds = [layer["type"] for layer in kcc.compile(graph, "bigdl", train=True).program.layers]
    assert kinds.count("Padding") == 3  # once for each axis, before the groups are split
    assert kinds.count("VolumetricConvolution") == 2
