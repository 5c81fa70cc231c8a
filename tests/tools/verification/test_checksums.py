import os
import sys
import zipfile
from pathlib import Path

import pytest

import kcc
from support.cli import kcc_command
from support.containers import zipped
from support.golden import cases

SAVED_MODELS = cases("tfkeras/*savedmodel-mlp")


def flip_a_bit(path, position):
    data = bytearray(path.read_bytes())
    data[position] ^= 1
    path.write_bytes(data)


def copy_of(case):
    with zipfile.ZipFile(zipped(Path("copy.zip"), case.model)) as archive:
        archive.extractall("model")
    os.remove("copy.zip")
    return Path("model")


def first_kernel(model):
    nodes = kcc.load(model).nodes()
    linear = next(node for node in nodes if isinstance(node.op, kcc.ops.Linear))
    return linear.operands[1].weight.read().tobytes()


def test_a_flipped_bit_in_a_large_archive_is_found():
    small = Path(__file__).parent / "data/constant-column.keras"
    model = Path("model.keras")
    with zipfile.ZipFile(small) as old, zipfile.ZipFile(model, "w") as new:
        for name in old.namelist():  # weights this large are read in place
            new.writestr(name, old.read(name) + bytes(2 << 20) * name.endswith(".h5"))
    assert "the checksums" in kcc_command(model, "-O0", "--verify").err
    flip_a_bit(model, model.read_bytes().index(first_kernel(model)))
    message = kcc_command(model, "--target", "onnx", "--verify", status=1).err
    assert "damaged" in message and "model.weights.h5" in message
    assert os.listdir() == ["model.keras"]


@pytest.mark.parametrize("case", SAVED_MODELS, ids=str)
def test_a_flipped_bit_in_a_checkpoint_is_found(case):
    model = copy_of(case)
    assert "the checksums in the model's file" in kcc.verify(model).checked
    (data,) = model.glob("variables/*.data-*")
    flip_a_bit(data, data.read_bytes().index(first_kernel(model)))
    with pytest.raises(kcc.InputError, match=r"the checksum of '.*kernel.*' is wrong"):
        kcc.verify(model)


def test_a_checkpoint_in_an_archive_is_checked_and_so_is_its_index():
    model = copy_of(SAVED_MODELS[0])
    index = model / "variables/variables.index"
    flip_a_bit(index, index.read_bytes().index(b"\x1a\x02\x08\x01") + 3)  # the writer's version
    with pytest.raises(kcc.InputError, match=r"variables\.index.*checksum is wrong"):
        kcc.verify(zipped(Path("model.zip"), model))


def test_without_the_extra_a_checkpoint_is_listed_as_not_checked(monkeypatch):
    monkeypatch.setitem(sys.modules, "google_crc32c", None)
    assert "checksums" in kcc.verify(SAVED_MODELS[0].model).not_checked[0]
