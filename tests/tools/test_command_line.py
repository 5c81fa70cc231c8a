import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

import kcc
from support.cli import DIGITS, RECORDING, kcc_command
from support.golden import case_named, cases
from support.graphs import assert_close

TARGETS = ("barracuda", "onnx", "caffe", "systemml", "systemds", "bigdl")


def contents(path):
    files = [path] if path.is_file() else sorted(p for p in path.rglob("*") if p.is_file())
    return [(file.relative_to(path), file.read_bytes()) for file in files]


def test_the_output_is_named_after_the_model_and_described():
    outcome = kcc_command(DIGITS, "--target", "barracuda")
    assert os.listdir() == ["digits.nn"]
    assert outcome.out == ""
    for fact in (
        "HDF5",
        "Keras 3",
        "in barracuda",
        "image: float32 [-1, 8, 8, 1]",
        "digits.nn",
        "KiB",
    ):
        assert fact in outcome.err


def test_quiet_prints_nothing():
    assert kcc_command(DIGITS, "--target", "onnx", "--quiet")[1:] == ("", "")


@pytest.mark.parametrize("target", TARGETS)
def test_the_same_model_gives_the_same_bytes(target):
    for seed in "12":
        command = [sys.executable, "-m", "kcc", DIGITS, "--target", target, "-q", "-o", f"{seed}/m"]
        subprocess.run(command, check=True, env=os.environ | {"PYTHONHASHSEED": seed})
    assert contents(Path("1/m")) == contents(Path("2/m"))


def test_the_report_tells_how_to_call_the_artifact():
    report = json.loads(kcc_command(DIGITS, "--target", "caffe", "--report", "-").out)
    assert report["inputs"] == [
        {"name": "image", "dtype": "float32", "axes": [0, 3, 1, 2], "shape": [-1, 1, 8, 8]}
    ]
    assert report["output"]["bytes"] > 0
    assert "fuse-batchnorm" in [entry["name"] for entry in report["passes"]]


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        (["--target", "onxx"], "did you mean 'onnx'"),
        (["--dump-after", "fuse-batchnrom"], "did you mean 'fuse-batchnorm'"),
        (["--target", "onnx", "--verfy"], "did you mean --verify"),
        (["-O3"], "invalid choice"),
        (["--input-shape", "8x8"], "28,28,1"),
        (["--input-shape", "8,0,1"], "positive"),
        (["--target", "barracuda", "--opset", "13"], "option of onnx"),
        (["-o", "out.bin"], "--target"),
        (["-t", "onnx"], "unrecognised argument '-t'"),
        (["--target", "onnx", "-o", "-"], "stdout"),
        (["--tolerance", "1"], "for --verify"),
        (["--run", RECORDING, "--verify"], "takes no --verify"),
        (["--run", RECORDING, "--target=onnx"], "takes no --target;"),
        (["--target", "onnx", "--report", "digits.onnx"], "would replace the output"),
        (["--target", "onnx", "--external-data", "--report=digits.onnx.data"], "would replace"),
        (["--target", "caffe", "-o", "new", "--report", "new/deploy.prototxt"], "would replace"),
        (["--dump-after", "fuse-batchnorm", "-O0"], "-O1"),
        (["--dump-after", "legalize"], "needs a --target"),
        (["--dump-after", "compress-f16"], "--compress-f16"),
        (["--dump-after", "cse", "--target", "caffe", "--train"], "preserve training"),
        (["--target", "onnx", "--disable-pass", "legalize"], "cannot be disabled"),
        (["--target", "onnx", "--batch-size", "0"], "at least 1"),
    ],
)
def test_bad_usage(words, hint):
    assert hint in kcc_command(DIGITS, *words, status=2).err
    assert os.listdir() == []


def test_a_missing_model():
    assert "nowhere.h5" in kcc_command("nowhere.h5", "--target", "onnx", status=1).err


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        pytest.param(b"", "empty", id="empty"),
        pytest.param(DIGITS.read_bytes()[:9000], "again", id="truncated"),
        pytest.param(b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull", id="lfs"),
        pytest.param(b"<!DOCTYPE html><html></html>", "HTML", id="html"),
        pytest.param(pickle.dumps({"layers": []}), "pickle", id="pickle"),
        pytest.param(b'{"class_name": "Sequential", "config": {"layers": 1}}', "layers", id="type"),
    ],
)
def test_a_file_that_is_no_model_gets_status_1_and_its_cause(content, cause):
    Path("model.h5").write_bytes(content)
    message = kcc_command("model.h5", "--target", "onnx", status=1).err
    assert message.startswith("kcc: error: model.h5")
    assert cause in message
    assert os.listdir() == ["model.h5"]


def test_weights_of_another_model_get_status_1():
    other = case_named("keras2/json-weights").folder / "weights.h5"
    assert "weights" in kcc_command(DIGITS, "--weights", other, "--target", "onnx", status=1).err
    assert os.listdir() == []


@pytest.mark.parametrize("case", cases(expect="refuse"), ids=str)
def test_what_no_compiler_could_know_is_refused_by_name(case):
    status = 1 if "weights-only" in case.name else 3
    outcome = kcc_command(case.model, "--target", "onnx", status=status)
    assert all(word in outcome.err for word in case.info["mentions"])
    assert os.listdir() == []


def test_a_refusal_names_the_targets_that_would_do_and_keeps_the_old_output():
    Path("old.model").write_text("old")
    outcome = kcc_command(DIGITS, "old.model", "--target", "kerasify", status=3)
    assert "'scores' (Dense)" in outcome.err
    assert "Targets that take this model: barracuda" in outcome.err
    assert contents(Path()) == [(Path("old.model"), b"old")]


@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("target", TARGETS)
def test_a_weight_that_is_not_finite_gets_a_warning_with_its_layer(target, odd):
    shutil.copy(DIGITS, "model.h5")
    with h5py.File("model.h5", "r+") as file:
        file["model_weights/norm/digits/norm/gamma"][3] = odd
    (warning,) = kcc_command("model.h5", "--target", target, "-q").err.splitlines()
    assert "'norm'" in warning
    assert "NaN or infinite values in its gamma" in warning


def test_a_target_without_float16_refuses_it():
    assert "no float16" in kcc_command(DIGITS, "--target", "caffe", "-f16", status=3).err


@pytest.mark.parametrize("flag", ["-o", "--report"])
def test_the_model_is_never_overwritten(flag):
    shutil.copy(DIGITS, "model.h5")
    os.symlink("model.h5", "alias")
    outcome = kcc_command("model.h5", "--target", "onnx", flag, "alias", status=1)
    assert "one of the inputs" in outcome.err
    assert Path("model.h5").read_bytes() == DIGITS.read_bytes()
    assert sorted(os.listdir()) == ["alias", "model.h5"]


@pytest.mark.parametrize(
    "words",
    [
        ["--target", "onnx", "--verify-with", "io.npz", "-o", "io.npz"],
        ["--target", "onnx", "--plugin", "mine.py", "--report", "mine.py"],
        ["--target", "onnx", "other.h5"],
        ["--run", "io.npz", "-o", "io.npz"],
        ["--run", "io.npz", "--weights", "weights", "-o", "weights"],
    ],
)
def test_no_other_input_is_overwritten(words):
    for source, name in ((RECORDING, "io.npz"), (DIGITS, "other.h5"), (DIGITS, "weights")):
        shutil.copy(source, name)
    Path("mine.py").touch()
    before = contents(Path())
    assert "cannot write" in kcc_command(DIGITS, *words, status=1).err
    assert contents(Path()) == before


@pytest.mark.parametrize("way", ["-o", "--report", "--run"])
def test_a_file_inside_the_models_folder_is_never_overwritten(way):
    case = case_named("keras3/convnet-directory")
    shutil.copytree(case.model, "model")
    before = contents(Path())
    words = {
        "-o": ["--target", "onnx", "-o"],
        "--report": ["--target", "onnx", "--report"],
        "--run": ["--run", case.folder / "io.npz", "-o"],
    }[way]
    assert "own file" in kcc_command("model", *words, "model/config.json", status=1).err
    assert contents(Path()) == before


@pytest.mark.parametrize(("target", "output"), [("onnx", "a b/é/m.onnx"), ("caffe", "a b/é/m")])
def test_the_outputs_folder_is_made_and_may_hold_the_report(target, output):
    report = Path(output, "ports.json") if target == "caffe" else Path("a b/é/ports.json")
    kcc_command(DIGITS, "--target", target, "-o", output, "--report", report)
    assert Path(output).exists()
    assert json.loads(report.read_text())["output"]["path"] == output


def test_passes_can_be_chosen_disabled_and_timed():
    def run(*words):
        report = kcc_command(DIGITS, "--time-passes", "--report", "-", *words)
        assert "nodes before" in report.err
        return [entry["name"] for entry in json.loads(report.out)["passes"]]

    assert run("--passes", "cse,fuse-pad") == [
        "insert-input",
        "toposort",
        "trim",
        "cse",
        "fuse-pad",
        "toposort",
    ]
    assert set(run()) - set(run("--disable-pass", "cse")) == {"cse"}
    assert set(run("-O1")) - set(run("-O0")) == {"elide-flatten", "fuse-batchnorm", "fuse-loads"}


def test_lists():
    assert "fuse-batchnorm     -O1" in kcc_command("--list-passes").out
    assert "kerasify-graph" in kcc_command("--list-targets").out
    assert "Conv2DTranspose" in kcc_command("--print-supported-ops").out
    assert kcc_command("--version").out == f"kcc {kcc.__version__}\n"


@pytest.mark.parametrize("flag", ["--help", "--version"])
def test_help_imports_nothing_heavy(flag):
    command = [sys.executable, "-X", "importtime", "-m", "kcc", flag]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "kcc.cli.arguments" in imports
    assert not any(name in imports for name in ("numpy", "networkx", "h5py", "rich"))


@pytest.mark.parametrize("target", ["barracuda", "systemds"])
def test_protobuf_is_imported_only_where_it_is_needed(target):
    command = [sys.executable, "-X", "importtime", "-m", "kcc", DIGITS, "--target", target]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "kcc.compilation" in imports
    assert "google.protobuf" not in imports


def test_a_bug_gets_a_short_message_and_a_traceback_on_request():
    Path("bug.py").write_text("import kcc\nkcc.graph_pass('oops')(lambda graph: 1 / 0)\n")
    words = (DIGITS, "--plugin", "bug.py", "--passes", "oops", "--target", "onnx")
    message = kcc_command(*words, status=70).err
    assert "pass 'oops' failed" in message
    assert "--verbose" in message
    assert "Traceback" in kcc_command(*words, "--verbose", status=70).err


def test_a_broken_plugin_is_bad_input():
    Path("broken.py").write_text("import nothing_like_this\n")
    assert "broken.py" in kcc_command(DIGITS, "--plugin", "broken.py", status=1).err


class TestUnitysSpellings:
    def test_a_source_without_its_extension_and_a_folder_as_target(self):
        os.mkdir("Assets")
        kcc_command(DIGITS.with_suffix(""), "Assets", "--target", "barracuda")
        assert os.listdir("Assets") == ["digits.nn"]

    def test_a_target_that_ends_in_bc(self):
        assert ".nn" in kcc_command(DIGITS, "m.bc", "--target", "barracuda", "-q").err
        assert os.listdir() == ["m.bc"]

    @pytest.mark.parametrize("flag", ["--trim", "-trim", "--trim-unused-by-output"])
    def test_trimming(self, flag):
        words = (DIGITS, "--target", "barracuda", "--report", "-", flag)
        assert json.loads(kcc_command(*words, "po").out)["outputs"][0]["name"] == "pool"
        unmatched = kcc_command(*words, "ool")
        assert json.loads(unmatched.out)["outputs"][0]["name"] == "scores"
        assert "warning" in unmatched.err

    @pytest.mark.parametrize("target", ["barracuda", "onnx", "caffe"])
    @pytest.mark.parametrize(
        ("flag", "shown"),
        [
            ("--print-layers", "pool"),
            ("--print-layer-links", "<- image"),
            ("--print-tensors", "[3, 3, 1, 16]|[16, 1, 3, 3]"),
            ("--print-source-json", '"class_name": "Sequential"'),
            ("-json", '"name": "pool"'),
            ("--print-barracuda-json", '"name": "pool"'),
            ("--print-patterns", "fold-backward"),
        ],
    )
    def test_printing(self, target, flag, shown):
        printed = kcc_command(DIGITS, "--target", target, flag).out
        assert any(text in printed for text in shown.split("|"))


class TestRun:
    def test_a_keras_file(self):
        np.save("x.npy", np.load(RECORDING)["in_0"])
        assert kcc_command(DIGITS, "--run", "x.npy").out.startswith("scores: float32 [16, 10]")

    def test_a_barracuda_file(self):
        kcc_command(DIGITS, "--target", "barracuda")
        kcc_command("digits.nn", "--run", RECORDING, "-o", "y.npy")
        assert_close([np.load("y.npy").reshape(16, 10)], [np.load(RECORDING)["out_0"]])

    def test_a_compiled_file_cannot_be_trimmed(self):
        kcc_command(DIGITS, "--target", "barracuda")
        message = kcc_command("digits.nn", "--run", RECORDING, "--trim", "pool", status=2).err
        assert "--trim is for a Keras file" in message

    @pytest.mark.parametrize("target", ["kerasify", "kerasify-graph"])
    def test_a_kerasify_file(self, target):
        case = case_named("keras1/kerasify-conv")
        kcc_command(case.model, "m.model", "--target", target)
        kcc_command("m.model", "--run", case.folder / "io.npz", "-o", "y.npz")
        case.check([np.load("y.npz")["out_0"].reshape(case.outputs[0].shape)])

    @pytest.mark.parametrize(
        ("array", "hint"),
        [(np.zeros((1, 9, 9, 1)), "needs shape"), (np.array([{}]), "not a file of numbers")],
    )
    def test_bad_arrays(self, array, hint):
        np.save("x.npy", array)
        assert hint in kcc_command(DIGITS, "--run", "x.npy", status=1).err
