"""Whole compiles of models that a stranger might send."""

import json
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import pytest

from kcc.backends.registry import targets
from support.cli import DIGITS, RECORDING, kcc_command

HOSTILE = "../$a\"b'\n<script>\x1b[2J\u202e é"


def with_hostile_names(class_of_pool="MaxPooling2D"):
    shutil.copy(DIGITS, "model.h5")
    with h5py.File("model.h5", "r+") as file:
        config = json.loads(file.attrs["model_config"])
        for item in (config, *config["config"]["layers"]):
            item["config"]["name"] += HOSTILE
        config["config"]["layers"][4]["class_name"] = class_of_pool
        file.attrs["model_config"] = json.dumps(config)
    return "model.h5"


def assert_harmless(outcome):
    shown = outcome.out + outcome.err
    assert "<script>" in shown
    assert not any(text in shown for text in ("\x1b", "\u202e", "'\n<script>"))


@pytest.mark.parametrize("target", targets())
def test_names_stay_text_on_the_terminal_and_out_of_paths(target):
    words = ["--target", target, "-o", "a/b/out", "--verify", "--dump-after=all", "--report=-"]
    words += ["--print-layer-links", "--print-tensors", "--print-patterns"]
    words += ["--drop-softmax"] * target.startswith("kerasify")
    assert_harmless(kcc_command(with_hostile_names(), *words))
    files = [path for path in Path().rglob("*") if path.is_file() and path.name != "model.h5"]
    assert files
    assert all(str(path).startswith("a/b/out") and "$" not in str(path) for path in files)


def test_names_stay_text_in_a_summary_and_in_a_refusal():
    assert_harmless(kcc_command(with_hostile_names(HOSTILE)))
    assert_harmless(kcc_command("model.h5", "--target", "onnx", status=3))


def test_names_stay_text_in_printed_results():
    assert_harmless(kcc_command(with_hostile_names(), "--run", RECORDING))


@pytest.mark.parametrize("before", [(), (DIGITS, "--plugin"), (DIGITS, "--verify-with")])
def test_a_files_name_stays_text_in_a_message(before):
    message = kcc_command(*before, "<script>\x1b[2J.h5", status=1).err
    assert "<script>\\x1b[2J.h5" in message


def cap_memory_and_time():
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


@pytest.mark.parametrize(("layers", "steps"), [(1, 10**9), (8, 19_000)])
def test_unrolling_past_a_limit_is_refused_before_it_is_done(layers, steps):
    start = {"class_name": "InputLayer", "config": {"batch_shape": [None, steps, 2]}}
    stack = [
        {"class_name": "GRU", "config": {"name": f"gru{i}", "units": 2, "return_sequences": True}}
        for i in range(layers)
    ]
    model = {"class_name": "Sequential", "config": {"layers": [start, *stack]}}
    Path("long.json").write_text(json.dumps(model))
    done = subprocess.run(
        [sys.executable, "-m", "kcc", "long.json", "--init-weights", "0", "--target", "barracuda"],
        capture_output=True,
        text=True,
        check=False,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        preexec_fn=cap_memory_and_time,
    )
    assert done.returncode == 3, done.stderr
    assert "'gru0'" in done.stderr
    assert "the limit of" in done.stderr
