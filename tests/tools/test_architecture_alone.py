"""An architecture without weights gets an answer from every target, at every level."""

import os
from pathlib import Path

import pytest

from kcc.backends.registry import targets
from support.cli import DIGITS, kcc_command


@pytest.fixture(autouse=True)
def architecture(scratch_folder_and_registries):
    Path("a.json").write_text(kcc_command(DIGITS, "--print-source-json").out)


@pytest.mark.parametrize("level", ["-O0", "-O1", "-O2"])
@pytest.mark.parametrize("target", ["kerasify", "kerasify-graph"])
def test_a_refusal_names_the_targets_that_would_do(target, level):
    message = kcc_command("a.json", "--target", target, level, status=3).err
    assert "onnx" in message.partition("Targets that take this model:")[2]


@pytest.mark.parametrize("target", [name for name in targets() if "kerasify" not in name])
def test_the_other_targets_ask_for_the_weights(target):
    assert "--weights" in kcc_command("a.json", "--target", target, status=1).err
    assert os.listdir() == ["a.json"]
