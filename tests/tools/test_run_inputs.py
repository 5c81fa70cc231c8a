"""`--run` blames arrays that it cannot use, and never itself."""

import contextlib
import io
import json
import os
from pathlib import Path

import numpy as np
import pytest

import kcc
from kcc.arrays import read_arrays
from support.cli import DIGITS, kcc_command

IMAGES = np.ones((2, 8, 8, 1), np.float32)


def two_sequences_added():
    def layer(kind, name, sources=(), **config):
        nodes = [[[source, 0, 0, {}] for source in sources]] if sources else []
        config = {"name": name, **config}
        return {"class_name": kind, "name": name, "config": config, "inbound_nodes": nodes}

    layers = [layer("InputLayer", name, batch_input_shape=[None, None, 3]) for name in "ab"]
    config = {
        "name": "m",
        "layers": [*layers, layer("Add", "sum", "ab")],
        "input_layers": [["a", 0, 0], ["b", 0, 0]],
        "output_layers": [["sum", 0, 0]],
    }
    return json.dumps({"class_name": "Model", "config": config, "keras_version": "2.2.4"})


@pytest.mark.parametrize("target", [None, "barracuda", "kerasify", "kerasify-graph"])
def test_an_empty_batch(target):
    model = "compiled" if target else DIGITS
    if target:
        kcc_command(DIGITS, "--target", target, "--trim", "pool", "-o", model)
    np.save("x.npy", IMAGES[:0])
    message = kcc_command(model, "--run", "x.npy", "-o", "y.npy", status=1).err
    assert f"{model}" in message
    assert target or "give at least one sample" in message
    assert not os.path.exists("y.npy")


@pytest.mark.parametrize(
    ("shape", "words"), [((4, 5, 3), "same number of samples"), ((2, 6, 3), "--input-shape")]
)
def test_inputs_that_do_not_fit_each_other(shape, words):
    graph = kcc.load(two_sequences_added(), init_weights=0)
    with pytest.raises(kcc.InputError, match=rf"'a' \[2, 5, 3\].*{words}"):
        kcc.run(graph, np.ones((2, 5, 3)), np.ones(shape))


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        (b"}", b" "),
        (b"'<f4'", b"'<,4'"),
        (b"(2, 8", b"(2, 9"),
        (b"), }" + b" " * 12, b"0" * 12 + b"), }"),
    ],
)
def test_a_damaged_header(good, bad):
    np.save("x.npy", IMAGES)
    Path("x.npy").write_bytes(Path("x.npy").read_bytes().replace(good, bad))
    assert "x.npy is damaged" in kcc_command(DIGITS, "--run", "x.npy", status=1).err


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_a_file_cut_short_anywhere_is_refused_and_no_changed_byte_crashes(save):
    save(buffer := io.BytesIO(), np.ones(2))
    data, path = buffer.getvalue(), Path("x")
    for place in range(len(data)):
        path.write_bytes(data[:place])
        with pytest.raises(kcc.InputError):
            read_arrays(path)
        path.write_bytes(data[:place] + bytes([data[place] ^ 0x41]) + data[place + 1 :])
        with contextlib.suppress(kcc.InputError):
            read_arrays(path)
