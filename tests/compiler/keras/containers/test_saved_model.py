"""Against what the same tf.keras wrote as HDF5; see data/make.py."""

import json
import shutil

import pytest

from kcc.compiler.keras.containers.read import read_model
from support import containers as c

VERSIONS = ["tf23", "tf28", "tf213", "tf222"]


def both(version):
    return (read_model(c.SAVED / f"{version}.{form}.zip") for form in ("savedmodel", "h5"))


def described(weights):
    return [(weight.name, weight.read().tolist()) for weight in weights]


def essentials(config):
    incidental = {"shared_object_id", "module", "registered_name", "build_config"}

    def strip(mapping):
        return {key: value for key, value in mapping.items() if key not in incidental}

    return json.loads(json.dumps(config), object_hook=strip)


@pytest.mark.parametrize("version", VERSIONS)
def test_config(version):
    saved, hdf5 = both(version)
    assert essentials(saved.config) == essentials(hdf5.config)
    assert (saved.keras_version, saved.backend) == (hdf5.keras_version, "tensorflow")
    assert saved.compile_config["loss"] == "mse"
    assert saved.compile_config["optimizer_config"]["config"]["learning_rate"] == 0.25


@pytest.mark.parametrize("version", VERSIONS)
def test_each_layers_weights_are_in_the_old_order(version):
    saved, hdf5 = both(version)
    expected = {(name,): described(weights) for name, weights in hdf5.weights.layers if weights}
    found = {key: described(weights) for key, weights in saved.weights.layers.items()}
    nested = {key: found.pop(key) for key in list(found) if key[0] == "inner"}
    assert sorted(w for weights in nested.values() for w in weights) == sorted(
        expected.pop(("inner",))
    )
    assert found == expected
    assert [name for name, _ in nested["inner", "frozen"]] == ["frozen/kernel:0", "frozen/bias:0"]
    assert nested["inner", "deepest", "same"] != found["same",]


def test_the_folder_or_the_file_in_it(tmp_path):
    folder = c.saved_model(tmp_path / "m")
    by_folder, by_file = read_model(folder), read_model(folder / "saved_model.pb")
    assert c.values_in(by_folder) == c.values_in(by_file) == c.values_in(next(both("tf28")))
    assert by_folder.container == "SavedModel"
    assert set(by_folder.files) == {str(path) for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("member", "words"),
    [
        ("variables/variables.index", "'variables/variables.index' is missing"),
        ("variables/variables.data-00000-of-00001", "00001' is missing"),
    ],
)
def test_a_missing_file(member, words, tmp_path):
    (c.saved_model(tmp_path / "m") / member).unlink()
    assert words in c.refusal(tmp_path / "m")


@pytest.mark.parametrize(
    "metadata",
    [b"\x0a\x05ab", b"\x0a\x0b\x10" + b"\xff" * 9 + b"\x01", b"\x0b" * 100_000],
    ids=["cut-short", "negative-id", "endless-groups"],
)
def test_damaged_metadata(metadata, tmp_path):
    (c.saved_model(tmp_path / "m") / "keras_metadata.pb").write_bytes(metadata)
    assert "damaged" in c.refusal(tmp_path / "m")


def test_a_runs_own_config_does_not_hide_its_checkpoint(tmp_path):
    shutil.unpack_archive(c.SAVED / "tf222.savedmodel.zip", tmp_path)
    run = next(tmp_path.rglob("variables.index")).parent
    (run / "checkpoint").write_text('model_checkpoint_path: "variables"\n')
    (run / "config.json").write_text('{"learning_rate": 0.1}')
    stored = read_model(c.SAVED / "tf222.h5.zip", run)
    assert "layer_with_weights-0" in stored.weights.children
