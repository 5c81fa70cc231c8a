"""The flags of quantisation, and the ways to give it data."""

import itertools
import json
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import kcc
from kcc.compiler import ops
from support.cli import DIGITS, RECORDING, kcc_command
from support.golden import case_named
from support.quantized import model

INT8 = ("--target", "onnx", "--quantize", "int8")
IMAGES = np.load(RECORDING)["in_0"]


def quantized(graph, data, **options):
    return kcc.compile(graph, "onnx", quantize="int8", calibrate=data, **options)


def test_the_command_reports_the_error_and_verifies(tmp_path):
    flags = "--calibrate", RECORDING, "--verify", "--report", "-", "--keep-float", "^conv"
    done = kcc_command(DIGITS, *INT8, *flags, "-o", tmp_path / "m.onnx")
    assert "error on 2 of 16 rows, held back" in done.err and "the written onnx file" in done.err
    assert "conv (conv)" in done.err and ": as --keep-float asks" in done.err
    assert json.loads(done.out)["quantization"]["outputs"][0]["top1_agreement"] == 1


def test_the_command_prints_the_grids_of_int8_ports(tmp_path):
    flags = "--calibrate", RECORDING, "--int8-ports", "-o", tmp_path / "m.onnx"
    assert "scale 0.00390625 and zero point -128" in kcc_command(DIGITS, *INT8, *flags).err


def test_each_step_can_be_dumped_with_no_target():
    flags = "--quantize", "int8", "--calibrate", RECORDING, "--dump-after"
    assert "FakeQuantize" not in kcc_command(DIGITS, *flags, "equalize").out
    assert "FakeQuantize<scale=" in kcc_command(DIGITS, *flags, "calibrate").out
    assert "i8[3,3,1,16]" in kcc_command(DIGITS, *flags, "quantize-weights").out


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--target caffe --quantize weights", 3, "choose --target onnx or tflite"),
        ("--target onnx --quantize int8", 2, "give --calibrate"),
        ("--target onnx --calibrate DATA", 2, "are for --quantize"),
        ("--target onnx --quantize weights --int8-ports", 2, "needs --quantize int8"),
        ("--target onnx --quantize weights --compress-f16", 2, "not both"),
        ("--target onnx --quantize weights --keep-float (", 2, "no regular expression"),
        ("--target onnx --quantize weights --keep-float cnov", 2, "matches no layer"),
        ("--target onnx --quantize int8 --calibrate DATA --opset 11", 2, "--opset 13"),
        ("--target onnx --quantize int8 --calibrate missing.npz", 1, "cannot read missing.npz"),
        ("--passes equalize", 2, "ask for it with --quantize int8"),
        ("--dump-after calibrate", 2, "only with --quantize int8"),
    ],
)
def test_flags_that_make_no_sense(flags, status, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = [RECORDING if word == "DATA" else word for word in flags.split()]
    assert message in kcc_command(DIGITS, *words, status=status).err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"in_0": IMAGES[:0]}, "has no rows"),
        ({"in_0": IMAGES[..., 0]}, "needs rows of shape (8, 8, 1), not (8, 8)"),
        ({"in_0": np.insert(IMAGES, 5, np.nan, 0)}, "NaN or infinite in row 5"),
        ({"x": IMAGES, "y": IMAGES}, "name them ['image']"),
        ({"in_0": np.array([{}])}, "something other than rows of numbers"),
    ],
)
def test_bad_data_is_an_error(arrays, message, tmp_path):
    np.savez(tmp_path / "data.npz", **arrays)
    flags = "--calibrate", tmp_path / "data.npz", "-o", tmp_path / "m.onnx"
    error = kcc_command(DIGITS, *INT8, *flags, status=1).err
    assert message in error and "data.npz" in error


def test_a_cut_file_and_the_data_as_output_are_errors(tmp_path):
    np.save(path := tmp_path / "data.npy", IMAGES)
    flags = *INT8, "--calibrate", path, "-o"
    assert "one of the inputs" in kcc_command(DIGITS, *flags, path, status=1).err
    path.write_bytes(path.read_bytes()[:-9])
    assert "damaged" in kcc_command(DIGITS, *flags, tmp_path / "m.onnx", status=1).err


def test_bad_ids_and_uneven_inputs_are_errors():
    graph, (numbers, town, style) = model("tabular")
    for data, message in [
        ([numbers, town + 100, style], "ids must lie in"),
        ([numbers, town + 0.5, style], "takes int32, which cannot hold"),
        ([numbers, town[:9], style], "the same number of rows"),
    ]:
        with pytest.raises(kcc.InputError, match=message):
            quantized(graph, data)


def test_every_form_of_the_data_gives_one_graph(tmp_path):
    graph, (left, right) = model("shared", rows=20)
    np.savez_compressed(
        tmp_path / "both.npz", right=np.asfortranarray(right), left=left.astype(">f8")
    )
    np.save(tmp_path / "left.npy", left)
    np.save(tmp_path / "right.npy", right)
    forms = [
        {"right": right, "left": left},
        tmp_path / "both.npz",
        [tmp_path / "left.npy", tmp_path / "right.npy"],
        zip(left, right, strict=True),
        list(zip(left, right, strict=True)),
        ({"left": left[i : i + 3], "right": right[i : i + 3]} for i in range(0, 20, 3)),
        lambda: ([a[None], b[None]] for a, b in zip(left, right, strict=True)),
    ]
    expected = str(quantized(graph, [left, right]).graph)
    assert [str(quantized(graph, form).graph) == expected for form in forms] == [True] * len(forms)


def test_an_artifact_from_a_generator_can_be_pickled_and_verified():
    copy = pickle.loads(pickle.dumps(quantized(DIGITS, (row for row in IMAGES))))
    assert "the written onnx file" in copy.verify().checked


def test_an_endless_generator_is_an_error(monkeypatch):
    monkeypatch.setattr("kcc.calibration._MOST_ITEMS", 50)
    with pytest.raises(kcc.InputError, match="does not end"):
        quantized(DIGITS, itertools.cycle(IMAGES))


def test_rows_may_differ_in_length():
    graph, (x,) = model("signal", rows=14)
    rows = [row[: 5 + index % 3] for index, row in enumerate(x)]
    assert quantized(graph, rows).report["quantization"]["rows"] == 14


def test_memory_does_not_grow_with_the_rows(tmp_path):
    graph, (x,) = model(lambda g: [g.dense("only", g.normal(1 << 15), 2)], rows=320)
    peaks = []
    for rows in (80, 320):
        np.savez(tmp_path / "data.npz", x[:rows])
        tracemalloc.start()
        quantized(graph, tmp_path / "data.npz")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < x[80:].nbytes / 4


def test_a_plain_compile_does_not_import_the_quantiser():
    code = "import sys, kcc; kcc.compile(sys.argv[1], 'onnx'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, DIGITS], text=True).split()
    own = {name.rpartition(".")[2] for name in modules if "passes.quantization." in name}
    assert own == {"options", "steps"} and "kcc.calibration" not in modules


def test_progress_counts_the_rows(monkeypatch, tmp_path):
    told = []
    monkeypatch.setattr("kcc.cli.console.Console.doing", lambda _, activity: told.append(activity))
    kcc_command(DIGITS, *INT8, "--calibrate", RECORDING, "-o", tmp_path / "m.onnx")
    assert "calibrating: row 1 of 14" in told


def rescaling(g):
    return [g.dense("first", g.times(g.feed(g.random.uniform(0, 255, (g.rows, 8))), 1 / 255), 2)]


def classifier(g):
    return [g.layer("softmax", ops.Softmax(1), g.dense("logits", g.normal(8), 5))]


@pytest.mark.parametrize(
    ("subject", "factor", "sign"),
    [
        (None, 255, "layer 'norm' gets values about"),
        (None, 1 / 255, "too little"),
        (rescaling, 1 / 255, "layer 'first' gets values that vary"),
        (classifier, 255, "logits"),
        (lambda g: [g.dense("only", g.normal(8), 4, ops.Unary("sigmoid"))], 255, "logits"),
    ],
)
def test_data_of_another_scale_gets_a_warning(subject, factor, sign):
    graph, (x,) = model(subject) if subject else (DIGITS, [IMAGES])
    assert not quantized(graph, x).warnings
    assert sign in quantized(graph, x * factor).warnings[0]


def test_states_are_carried_through_calibration():
    case = case_named("keras2/lstm-stateful")
    artifact = quantized(case.model, case.inputs, stateful=True)
    assert any(port.state for port in artifact.inputs)
    assert artifact.report["quantization"]["outputs"][0]["sqnr_db"] > 30
    assert "the written onnx file" in artifact.verify().checked
