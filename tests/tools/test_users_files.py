"""Whatever a command is told to write, nothing of the user's is lost."""

import gzip
import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support import containers as c
from support.cli import DIGITS, RECORDING, kcc_command

KCC = [sys.executable, "-m", "kcc", str(DIGITS)]
COMPILE = ["--target", "barracuda"]
WAYS_TO_WRITE = {
    "second name": COMPILE,
    "report": [*COMPILE, "--report"],
    "summary": ["--report"],
    "run": ["--run", RECORDING, "-o"],
}


def zipped(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.write(DIGITS, "model")


KERAS_FILES = {
    "h5": c.whole_h5,
    "weights": c.listed_h5,
    "keras 3 weights": c.tree_h5,
    "keras": c.keras_zip,
    "json": c.text_file,
    "yaml": c.FORMS["yaml"],
    "utf-16": lambda path: path.write_text(json.dumps(c.CONFIG), "utf-16"),
    "json twice": lambda path: path.write_text(json.dumps(json.dumps(c.CONFIG))),
    "shard index": c.sharded,
    "zipped": zipped,
    "gzipped": lambda path: path.write_bytes(gzip.compress(DIGITS.read_bytes())),
    "truncated": lambda path: path.write_bytes(DIGITS.read_bytes()[:2000]),
}


def assert_kept(path, *words):
    before = path.read_bytes()
    assert "cannot write" in kcc_command(DIGITS, *words, status=1).err
    assert path.read_bytes() == before


@pytest.mark.parametrize("name", ["b.H5", "c.model", "d", "e.nn"])
@pytest.mark.parametrize("kind", KERAS_FILES)
def test_a_keras_file_is_known_by_its_content(kind, name, tmp_path):
    KERAS_FILES[kind](tmp_path / name)
    for words in WAYS_TO_WRITE.values():
        assert_kept(Path(name), *words, name)


@pytest.mark.parametrize("make", [c.saved_model, c.keras_folder])
def test_no_file_of_another_models_folder_is_replaced(make, tmp_path):
    make(tmp_path / "other")
    parts = [path for path in Path("other").rglob("*") if path.is_file()]
    assert len(parts) > 2
    for path in parts:
        assert_kept(path, *COMPILE, "-o", path)


def test_a_keras_file_is_safe_from_dumps_and_from_a_file_beside_the_output():
    shutil.copy(DIGITS, "m.onnx.data")
    assert_kept(Path("m.onnx.data"), "--target", "onnx", "--external-data", "-o", "m.onnx")
    os.symlink("m.onnx.data", "00-lower.txt")
    assert_kept(Path("m.onnx.data"), "--dump-after", "lower", "--dump-dir", ".")


def test_a_solver_that_is_read_from_the_output_folder_is_kept():
    words = ("--target", "caffe", "--train", "--optimizer", "sgd", "--loss", "mse", "-o", "out")
    kcc_command(DIGITS, *words)
    solver = Path("out/solver.prototxt")
    solver.write_text("# tuned\n" + solver.read_text())
    assert_kept(solver, *words, "--solver-file", solver)


@pytest.mark.parametrize(
    "words",
    [
        *([*words, "out"] for words in WAYS_TO_WRITE.values()),
        *(["--target", target, "out"] for target in ("onnx", "bigdl", "caffe", "systemds")),
        ["--target", "kerasify-graph", "--drop-softmax", "out"],
        *(["--dump-format", form, "--dump-dir", "out"] for form in ("text", "json", "dot")),
    ],
)
def test_kccs_own_output_is_replaced_and_stays_private(words):
    kcc_command(DIGITS, *words)
    written = [path for path in Path().rglob("*") if path.is_file()]
    for path in written:
        path.chmod(0o600)
    kcc_command(DIGITS, *words)
    assert {path.stat().st_mode & 0o777 for path in written} == {0o600}


@pytest.mark.parametrize(
    ("name", "stream"),
    [
        ("/dev/stdout", "stdout"),
        ("/dev/stderr", "stderr"),
        ("/dev/fd/{}", None),
        ("link", None),
        ("log", "stdout"),
    ],
)
def test_a_report_is_added_to_an_open_log(name, stream):
    with open("log", "ab", buffering=0) as log:
        log.write(b"before\n")
        os.symlink(f"/dev/fd/{log.fileno()}", "link")
        command = [*KCC, *COMPILE, "-q", "--report", name.format(log.fileno())]
        redirected = {stream: log} if stream else {}
        subprocess.run(command, check=True, pass_fds=[log.fileno()], **redirected)
        log.write(b"after\n")
    first, *report, last = Path("log").read_text().splitlines()
    assert (first, json.loads("".join(report))["target"], last) == ("before", "barracuda", "after")


def test_the_output_can_go_down_a_pipe():
    kcc_command(DIGITS, *COMPILE)
    command = [*KCC, *COMPILE, "-o", "/dev/stdout", "--report", "report"]
    piped = subprocess.run(command, check=True, capture_output=True).stdout
    assert piped == Path("digits.nn").read_bytes()
    assert json.loads(Path("report").read_text())["output"]["bytes"] == len(piped)
