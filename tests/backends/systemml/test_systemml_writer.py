import json
import re
from functools import partial, reduce

import numpy as np
import pytest

import kcc
from kcc.compiler import ops
from support.curves import Curve
from support.graphs import Sketch
from support.op_samples import LINEAR_SAMPLES, sample
from support.passes import conv
from support.prototxt import layers_of, parse, types_of

WEIGHTED = {"InnerProduct", "Convolution", "Deconvolution", "BatchNorm", "Scale", "LSTM", "RNN"}
IGNORED = ("dilation", "group", "negative_slope", "coeff", "global_pooling", "loss_weight")
TRAIN = {"train": True, "loss": "mse", "optimizer": "sgd"}


def written(graph, folder, **options):
    kcc.compile(graph, "systemml", **options).save(folder)
    return layers_of(folder / "network.proto")


def matrix(folder, name):
    data = np.loadtxt(folder / f"weights/{name}.mtx", np.float32, delimiter=",", ndmin=2)
    metadata = json.loads((folder / f"weights/{name}.mtx.mtd").read_text())
    assert data.shape == (metadata["rows"], metadata["cols"])
    return data


@pytest.mark.parametrize("name", LINEAR_SAMPLES)
def test_nothing_is_written_that_caffe2dml_misreads(name, tmp_path):
    layers = written(sample(*LINEAR_SAMPLES[name]), tmp_path)
    assert not any(field in (tmp_path / "network.proto").read_text() for field in IGNORED)
    assert [kind for kind in types_of(layers) if kind.endswith("Loss")] == types_of(layers)[-1:]
    for title, layer in layers.items():
        (kind,), bottoms = layer["type"], layer["bottom"]
        assert len(set(bottoms)) == len(bottoms) <= 4
        assert kind != "Scale" or layers[bottoms[0]]["type"] == ["BatchNorm"]
        for role in ("weight", "bias"):
            assert (tmp_path / f"weights/{title}_{role}.mtx").exists() == (kind in WEIGHTED)


def test_names_become_distinct_identifiers(tmp_path):
    g = Sketch()
    x = g.batch(2, name="label")
    for name in ("a/b", "a-b", "A.b", "1st", '../"$x\n'):
        x = g.layer(name, ops.Linear(), x, g.weight(2, 2), g.weight(2))
    names = list(written(g.finish(x), tmp_path, opt_level=0))
    assert names[:5] == ["label_2", "a_b", "a_b_2", "A_b_3", "v1st"]
    assert all(re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) for name in names)


def test_an_lstm_has_one_matrix_with_its_gates_reordered(tmp_path):
    g = Sketch()
    weights = g.weight(3, 8), g.weight(2, 8), g.weight(8)
    graph = g.finish(g.layer("memory", ops.Recurrent(ops.LstmCell()), g.batch(5, 3), *weights))
    assert types_of(written(graph, tmp_path)) == ["Data", "LSTM", "EuclideanLoss"]
    expected = np.vstack([w.read() for w in weights[:2]])[:, [0, 1, 2, 3, 6, 7, 4, 5]]
    np.testing.assert_array_equal(matrix(tmp_path, "memory_weight"), expected)


def recurrent(cell, g, x):
    width = 2 * cell.gates
    return g.add(ops.Recurrent(cell), x, g.weight(2, width), g.weight(2, width), g.weight(width))


@pytest.mark.parametrize(
    ("shape", "build", "words"),
    [
        (
            (2,),
            lambda g, x: g.plus(x, g.batch(2, name="other")),
            "(?s)one input.*--target systemds",
        ),
        ((2,), lambda g, x: g.minus(x, g.reduce("mean", x, [0], True)), "each sample by itself"),
        ((1 << 18,), lambda g, x: g.unary("log", x), "numbers for each sample, past the limit"),
        ((33, 2), partial(recurrent, ops.SimpleCell(ops.Unary("elu", 1))), "at most 32 steps"),
        ((2,), lambda g, x: reduce(g.times, [x] * 400), "past the limit of [0-9,]+ layers"),
    ],
)
def test_what_caffe2dml_lacks_is_refused(shape, build, words):
    with pytest.raises(kcc.UnsupportedError, match=words):
        kcc.compile(sample(shape, build), "systemml")


def test_a_depthwise_convolution_is_one_layer_however_it_pads(tmp_path):
    graph = sample((4, 4, 50), partial(conv, pads=((0, 1), (0, 1)), filters=50, groups=50))
    assert types_of(written(graph, tmp_path)) == ["Data", "Convolution", "EuclideanLoss"]


def test_a_gru_is_one_lstm_however_long_the_sequence(tmp_path):
    graph = sample((500, 2), partial(recurrent, ops.GruCell()))
    kinds = [kind for kind in types_of(written(graph, tmp_path)) if kind != "InnerProduct"]
    assert kinds == ["Data", "Upsample", "Eltwise", "LSTM", "EuclideanLoss"]


@pytest.mark.parametrize(("size", "asked", "rows"), [(9, None, 32), (8000, None, 4), (8000, 5, 5)])
def test_wide_layers_predict_fewer_rows_at_a_time(size, asked, rows, tmp_path):
    layers = written(sample((size,), lambda g, x: g.unary("log", x)), tmp_path, batch_size=asked)
    assert layers["x"]["data_param"] == [{"batch_size": [rows]}]


def test_dropout_is_written_as_the_share_kept(tmp_path):
    layers = written(sample((2,), lambda g, x: g.add(ops.Dropout(0.25), x)), tmp_path, **TRAIN)
    assert layers["y"]["dropout_param"] == [{"dropout_ratio": [0.75]}]


def test_mse_is_scaled_by_the_rates(tmp_path):
    artifact = Curve("l2").compile("systemml")
    artifact.save(tmp_path)
    kernel, bias = layers_of(tmp_path / "network.proto")["dense"]["param"]
    assert artifact.report["logged_loss_scale"] == 1.5
    assert kernel["lr_mult"] + kernel["decay_mult"] == pytest.approx([1 / 1.5, 0.4 * 1.5])
    assert bias["decay_mult"] == [0]
    assert parse((tmp_path / "solver.proto").read_text())["base_lr"] == [0.1]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("adam", "no working Adam.*--optimizer sgd"),
        ("rmsprop", "no working RMSProp"),
        ("binary", "binary_crossentropy"),
        ("sparse-no-softmax", "one softmax"),
        ("clipped", "gradient clipping"),
        ("l1-and-l2", "either L1 or L2"),
        ("activity", "activity regularizer"),
        ("shared", "cannot tie"),
        ("gru", "cannot tie weights across steps"),
    ],
)
def test_what_caffe2dml_cannot_train_is_refused(name, words):
    with pytest.raises(kcc.UnsupportedError, match=words):
        Curve(name).compile("systemml")


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("decay-inverse", {}, "once an epoch"),
        ("sparse", {}, "classes from 1"),
        ("categorical-logits", {}, "returns the output's softmax"),
        (
            "adam",
            {"optimizer": "sgd", "solver": {"random_seed": 1}},
            "ignores the solver's random_seed",
        ),
    ],
)
def test_what_it_does_otherwise_is_warned_of(name, options, words):
    (warning,) = Curve(name).compile("systemml", **options).warnings
    assert words in warning
