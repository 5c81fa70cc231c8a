"""Whole scripts in various habits, against what Keras computed. See tools/record_scripts.py."""

import json
import shutil
from pathlib import Path

import pytest

from support.cli import EXAMPLES, kcc_command

CASES = sorted(path.parent for path in Path(__file__).parent.glob("scripts/*/case.json"))
CASES.append(EXAMPLES / "mixer")


@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_a_script_gives_what_keras_computed(folder, tmp_path, monkeypatch):
    case = json.loads((folder / "case.json").read_text())
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / "case"))
    before = set(Path().rglob("*"))
    flags = ["--target", "onnx", "-o", "../model.onnx", "--verify-with", "io.npz"]
    done = kcc_command(case["file"], "--source", case["source"], *case["args"], *flags)
    assert done.out == ""
    assert set(Path().rglob("*")) == before
