"""The flags and keywords that bring in the user's own code."""

import json

import numpy as np
import pytest

import kcc
from support.cli import DIGITS, kcc_command
from support.keras_configs import lambda_, sequential, source

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def scaled(tmp_path):
    config = sequential(source(3), lambda_("scale", "x * GAIN + SHIFTS[1]"))
    path = tmp_path / "model.json"
    path.write_text(json.dumps({**config, "keras_version": "2.13.1"}))
    return path


def test_define_gives_a_lambda_its_globals(tmp_path):
    graph = kcc.load(scaled(tmp_path), define={"GAIN": 2.5, "SHIFTS": [7, 100]})
    np.testing.assert_array_equal(kcc.run(graph, X), X * 2.5 + 100)


def test_the_refusal_of_a_global_names_a_define_that_works(tmp_path):
    words = [scaled(tmp_path), "--target", "onnx", "--define", "SHIFTS=(7, 100)"]
    assert "--define GAIN=VALUE" in kcc_command(*words, status=3).err
    kcc_command(*words, "--define", "GAIN=2")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--define", "mode=max"], "Python literal"),
        (["--define", "n"], "Python literal"),
        (["--define", "2n=1"], "name of a variable"),
        (["--build", "model"], "--source"),
    ],
)
def test_a_flag_that_cannot_work_is_bad_usage(words, message):
    assert message in kcc_command(DIGITS, *words, status=2).err
