from collections import Counter

import numpy as np
import pytest
from google.protobuf import empty_pb2, unknown_fields

import kcc
from kcc.compiler import ops
from kcc.compiler.ir.weights import Parameter, Weight
from support.curves import Curve
from support.golden import case_named, cases
from support.graphs import Sketch
from support.op_samples import LINEAR_SAMPLES, sample
from support.prototxt import layers_of, parse, types_of

NOT_IN_OPENCV = {"Bias", "DummyData", "Embed", "LSTM", "Reduction", "Threshold", "Tile"}
TRAIN = {"train": True, "loss": "mse", "optimizer": "sgd"}


def fields(data, number):
    message = empty_pb2.Empty.FromString(data)
    return [f.data for f in unknown_fields.UnknownFieldSet(message) if f.field_number == number]


def stored_blobs(folder):
    """The flat data of each layer's blobs."""
    return {
        fields(layer, 1)[0].decode(): [
            np.frombuffer(fields(b, 5)[0], "<f4") for b in fields(layer, 7)
        ]
        for layer in fields((folder / "weights.caffemodel").read_bytes(), 100)
    }


def deployed(graph, folder, **options):
    kcc.compile(graph, "caffe", **options).save(folder)
    return layers_of(folder / "deploy.prototxt")


def dense(g, name, x, **parameter):
    kernel = g.weight(x.shape[-1], 3, name=f"{name}/kernel")
    kernel.parameter = Parameter(**parameter)
    return g.layer(name, ops.Linear(), x, kernel, g.weight(3, name=f"{name}/bias"))


def rates(layer):
    return [(spec["lr_mult"][0], spec["decay_mult"][0]) for spec in layer["param"]]


@pytest.mark.parametrize("case", cases(tag="core")[::4], ids=str)
def test_a_core_model_is_a_sound_network_that_opencv_has_the_layers_for(case, tmp_path):
    artifact = case.compile("caffe")
    artifact.save(tmp_path)
    layers, made, read = layers_of(tmp_path / "deploy.prototxt"), set(), set()
    for layer in layers.values():
        assert made >= set(layer["bottom"]) and not made & set(layer["top"])
        made |= set(layer["top"])
        read |= set(layer["bottom"])
    assert made - read == {port.name for port in artifact.outputs}
    assert set(stored_blobs(tmp_path)) <= set(layers)
    assert not NOT_IN_OPENCV & set(types_of(layers))


@pytest.mark.parametrize("name", LINEAR_SAMPLES)
def test_only_the_input_depends_on_the_batch_size(name, tmp_path):
    graph = sample(*LINEAR_SAMPLES[name])
    one, seven = (deployed(graph, tmp_path, batch_size=size) for size in (None, 7))
    assert [name for name in one if one[name] != seven[name]] == ["x"]


def test_flatten_goes_and_the_dense_rows_are_reordered(tmp_path):
    g = Sketch()
    pooled = g.add(ops.Pool("max", (2, 2), (2, 2), ((0, 0), (0, 0))), g.batch(4, 6, 5))
    kernel = g.weight(30, 2)
    graph = g.finish(g.layer("y", ops.Linear(), g.add(ops.Flatten(), pooled), kernel, g.weight(2)))
    assert types_of(deployed(graph, tmp_path)) == ["Input", "Pooling", "InnerProduct"]
    expected = kernel.read().reshape(2, 3, 5, 2).transpose(3, 2, 0, 1)
    np.testing.assert_array_equal(stored_blobs(tmp_path)["y"][0], expected.ravel())


def test_a_pool_that_caffe_rounds_up_is_cropped(tmp_path):
    graph = sample(
        (5, 4, 1), lambda g, x: g.add(ops.Pool("max", (2, 2), (2, 2), ((0, 0), (0, 0))), x)
    )
    (crop,) = (layer for layer in deployed(graph, tmp_path).values() if layer["slice_param"])
    assert crop["slice_param"] == [{"axis": [2], "slice_point": [2]}]


def test_the_steps_of_an_unrolled_layer_share_one_slice(tmp_path):
    g = Sketch()
    weights = g.weight(2, 3), g.weight(3, 3), g.weight(3)
    graph = g.finish(g.add(ops.Recurrent(ops.SimpleCell()), g.batch(40, 2), *weights))
    assert Counter(types_of(deployed(graph, tmp_path)))["Slice"] == 1


def test_a_plain_lstm_stays_whole(tmp_path):
    assert "LSTM" in types_of(deployed(case_named("keras3/lstm").load(), tmp_path))


def test_names_stay_text(tmp_path):
    g, name = Sketch(), '../$x"\n} layer { name: "é\\'
    layers = deployed(g.finish(g.unary("tanh", dense(g, name, g.batch(2)))), tmp_path)
    assert list(layers) == ["x", name, "y"]
    assert list(stored_blobs(tmp_path)) == [name]


def test_open_sizes_are_refused():
    with pytest.raises(kcc.UnsupportedError, match="--input-shape"):
        kcc.compile(cases(tag="dynamic")[0].load(), "caffe")


def test_training_flags_need_train():
    with pytest.raises(kcc.UsageError, match="--loss needs --train"):
        kcc.compile(Curve("mse").model, "caffe", loss="mse")


def test_each_weight_learns_and_decays_as_in_keras(tmp_path):
    g = Sketch()
    frozen = dense(g, "frozen", g.batch(2), trainable=False, l2=9.0)
    scaled = g.times(dense(g, "decays", frozen, l2=0.25), np.arange(3.0))
    kcc.compile(g.finish(scaled), "caffe", **TRAIN, batch_size=8).save(tmp_path)
    layers = layers_of(tmp_path / "train.prototxt")
    assert [rates(layers[name]) for name in ("frozen", "decays", "y")] == [
        [(0, 0), (1, 0)],
        [(1, 0.5), (1, 0)],
        [(0, 0)],
    ]
    assert layers["data"]["top"] == ["x", "label"]
    assert layers["data"]["hdf5_data_param"][0]["batch_size"] == [8]
    assert layers["loss"]["loss_weight"] == pytest.approx([2 / 3])
    assert parse((tmp_path / "solver.prototxt").read_text())["weight_decay"] == [1]


def test_a_shared_layer_is_tied(tmp_path):
    Curve("shared").compile("caffe").save(tmp_path)
    specs = [s for layer in layers_of(tmp_path / "train.prototxt").values() for s in layer["param"]]
    assert sorted(Counter(name for spec in specs for name in spec["name"]).values()) == [2, 2]


def test_groups_that_share_a_kernel_are_tied(tmp_path):
    g = Sketch()
    kernel = Weight.concatenate([g.weight(2, 1, 4)] * 3, 2)
    conv = ops.Conv((1,), ((0, 0),), (1,), 3)
    graph = g.finish(g.layer("c", conv, g.batch(5, 3), kernel, Weight.zeros(12)))
    deployed(graph, tmp_path, **TRAIN)
    specs = [s for layer in layers_of(tmp_path / "train.prototxt").values() for s in layer["param"]]
    assert [spec["name"] for spec in specs if spec["name"]] == [["shared_1"]] * 3
    with pytest.raises(kcc.UnsupportedError, match="copies of one weight"):
        kcc.compile(graph, "bigdl", train=True)


def test_noise_is_in_the_training_network_only(tmp_path):
    g = Sketch()
    graph = g.finish(dense(g, "y", g.add(ops.Noise("add", 0.5), g.batch(2))))
    assert types_of(deployed(graph, tmp_path, **TRAIN)) == ["Input", "InnerProduct"]
    assert "gaussian" in (tmp_path / "train.prototxt").read_text()


def transposed_tie(g, x):
    kernel = g.weight(2, 2)
    return g.linear(g.unary("tanh", g.linear(x, kernel)), kernel.transpose(1, 0))


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda g, x: dense(g, "d", x, unsupported="a MaxNorm constraint"), "'d'.*MaxNorm"),
        (lambda g, x: g.add(ops.TrainingEffect("a random flip"), x), "a random flip"),
        (lambda g, x: g.linear(x, g.weight(2, 2) + g.weight(2, 2)), "had to be combined"),
        (transposed_tie, "another order"),
    ],
)
def test_what_would_train_differently_is_refused(build, words):
    graph = sample((2,), build)
    kcc.compile(graph, "caffe")
    with pytest.raises(kcc.UnsupportedError, match=words):
        kcc.compile(graph, "caffe", **TRAIN)


@pytest.mark.parametrize(
    ("pattern", "words"), [("keras3/rnn-stateful", "stateful"), ("keras3/masking-output", "masked")]
)
def test_what_keras_does_between_steps_and_batches_is_refused(pattern, words):
    with pytest.raises(kcc.UnsupportedError, match=words):
        cases(pattern)[0].compile("caffe", **TRAIN)


def test_logits_that_went_through_a_softmax_are_refused():
    with pytest.raises(kcc.UnsupportedError, match="ends in a softmax"):
        Curve("sparse").compile("caffe", loss="sparse_categorical_crossentropy:from_logits")


@pytest.mark.parametrize("name", Curve.names())
def test_every_recorded_model_compiles_for_training(name):
    curve = Curve(name)
    ports = curve.compile("caffe").report["labels"]
    shapes = [
        y.transpose(port["axes"]).shape[1:] for port, y in zip(ports, curve.labels, strict=True)
    ]
    assert [tuple(port["shape"][1:]) for port in ports] == shapes
