"""The archive, what it may replace, and `--verify`."""

import shutil
import subprocess
import sys
import zipfile

import pytest

import kcc
from support.cli import DIGITS, kcc_command
from support.golden import case_named

REAL = case_named("keras3/mlp").model


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_it_is_the_archive_that_keras_writes_and_the_same_each_time(tmp_path):
    kcc_command(DIGITS, "--target", "keras")
    first = (tmp_path / "digits.keras").read_bytes()
    kcc_command(DIGITS, "--target", "keras")
    assert (tmp_path / "digits.keras").read_bytes() == first
    with zipfile.ZipFile("digits.keras") as archive:
        assert archive.namelist() == ["metadata.json", "config.json", "model.weights.h5"]


@pytest.mark.parametrize("by_kcc", [False, True])
def test_the_default_name_never_replaces_the_input(by_kcc, tmp_path):
    model = tmp_path / "model.keras"
    kcc.compile(REAL, "keras").save(model) if by_kcc else shutil.copy(REAL, model)
    before = model.read_bytes()
    assert "with -o" in kcc_command("model.keras", "--target", "keras", status=1).err
    with pytest.raises(kcc.InputError):
        kcc.compile(model, "keras").save(model)
    assert model.read_bytes() == before


@pytest.mark.parametrize("name", ["digits.keras", "other.h5", "no-suffix"])
def test_a_keras_file_that_kcc_did_not_write_stays(name, tmp_path):
    shutil.copy(REAL, name)
    kcc_command(DIGITS, "--target", "keras", "-o", name, status=1)
    with pytest.raises(kcc.InputError, match="kcc did not write"):
        kcc.compile(DIGITS, "keras").save(name)
    assert (tmp_path / name).read_bytes() == REAL.read_bytes()


def test_a_name_that_keras_would_not_load_is_warned_of():
    assert "rename out.h5" in kcc_command(DIGITS, "--target", "keras", "-o", "out.h5").err


def test_verify_says_so_if_keras_is_not_installed(monkeypatch):
    monkeypatch.setitem(sys.modules, "keras", None)
    outcome = kcc_command(DIGITS, "--target", "keras", "--verify")
    assert "since Keras 3 is not installed" in " ".join((outcome.out + outcome.err).split())


def test_writing_imports_neither_keras_nor_another_target():
    program = f"""
import sys, kcc
kcc.compile({str(DIGITS)!r}, "keras").save("out.keras")
assert not {{"keras", "tensorflow", "onnx"}} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", program], check=True)
