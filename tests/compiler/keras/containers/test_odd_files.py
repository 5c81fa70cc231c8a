"""Files as people have them: either the same model, or a message with the cause."""

import json
import os
import pickle
import subprocess
import sys
import tempfile
import zipfile

import h5py
import pytest
import yaml

from kcc.compiler.keras.containers.read import read_model
from support import containers as c


@pytest.mark.parametrize("name", ["model", "m.json", "m.h5", "m.keras", "my modèle 模型.txt"])
@pytest.mark.parametrize("form", c.FORMS)
def test_any_name(form, name, tmp_path):
    (folder := tmp_path / "dossier é 层").mkdir()
    c.assert_is_the_model(read_model(*c.FORMS[form](folder / name)))


@pytest.mark.parametrize("form", c.FORMS)
def test_read_only(form, tmp_path):
    arguments = c.FORMS[form](tmp_path / "m")
    paths = [*tmp_path.rglob("*"), tmp_path]
    for path in paths:
        path.chmod(0o555 if path.is_dir() else 0o444)
    before = [path.stat().st_mtime_ns for path in paths]
    c.assert_is_the_model(read_model(*arguments))
    assert [path.stat().st_mtime_ns for path in paths] == before


def test_open_in_another_process(tmp_path):
    path = c.whole_h5(tmp_path / "m")
    hold = "import h5py, sys; file = h5py.File(sys.argv[1], 'r+'); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", hold, path], **pipes) as holder:
        assert holder.stdout.readline()
        c.assert_is_the_model(read_model(path))
        holder.communicate(b"\n")


def test_open_in_this_process(tmp_path):
    with h5py.File(c.whole_h5(tmp_path / "m"), "r+"):
        c.assert_is_the_model(read_model(tmp_path / "m"))


def test_a_link_that_the_user_names_is_followed(tmp_path):
    (tmp_path / "links").mkdir()
    (link := tmp_path / "links/m").symlink_to(c.whole_h5(tmp_path / "m"))
    c.assert_is_the_model(read_model(link))


TEXTS = {
    "compact": json.dumps(c.CONFIG, ensure_ascii=False, separators=(",", ":")),
    "tabs": "\n\n" + json.dumps(c.CONFIG, ensure_ascii=False, indent="\t") + "\n",
    "twice": json.dumps(json.dumps(c.CONFIG)),
    "twice-indented": json.dumps(json.dumps(c.CONFIG, indent=2)),
    "yaml": yaml.dump(c.CONFIG, allow_unicode=True),
    "yaml-indented": "# note\n" + yaml.dump(c.CONFIG, indent=8, explicit_start=True),
    "yaml-flow": yaml.dump(c.CONFIG, default_flow_style=True),
}


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("text", TEXTS)
def test_spellings_of_an_architecture(text, encoding, newline, tmp_path):
    (tmp_path / "m").write_text(TEXTS[text], encoding, newline=newline)
    assert read_model(tmp_path / "m").config == c.CONFIG


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("prefix", ["", "./", "my model/", "a/b/", "windows\\"])
def test_zipped_again(prefix, compression, tmp_path):
    path = c.keras_zip(tmp_path / "m", prefix=prefix, compression=compression)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("__MACOSX/._config.json", "")
        archive.writestr(".DS_Store", "")
    model = read_model(path)
    c.assert_is_the_model(model)
    assert model.keras_version == "2.15.0"


@pytest.mark.parametrize("write", [c.keras_zip, c.whole_h5])
def test_alone_in_another_zip(write, tmp_path):
    with zipfile.ZipFile(tmp_path / "outer", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(write(tmp_path / "m"), "folder/m")
    c.assert_is_the_model(read_model(tmp_path / "outer"))


LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (LFS, "git lfs pull"),
        (b"\n\n<!DOCTYPE html>\n<html>", "HTML page"),
        (pickle.dumps({}, 0), "pickle"),
        (pickle.dumps(c.CONFIG), "pickle"),
        (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "PyTorch"),
        (b"\x1c\0\0\0TFL3\0\0", "TFLite"),
        (b"\x08\x08\x12\x07tf2onnx", "ONNX"),
        (b"\x08\x0a\x3a\x10", "ONNX"),
        (b"\x1f\x8b\x08\0", "unpack it"),
        (b"\xef\xbf\xbdHDF\n\x1a\n", "binary mode"),
        (b"some notes on a model", "not a Keras model"),
        (b'// note\n{\n "class_name": "Model"}', "neither JSON nor YAML at line 3"),
        (b"class_name: Model\nconfig:\n\tname: m", "neither JSON nor YAML at line 3"),
        (b"[1, 2]", "not a Keras architecture"),
        (b'{"class_name": "Model", "config": 3}', "not a Keras architecture"),
        (b'{"modelTopology": {"node": []}}', "TensorFlow.js"),
        (b'{"name": "Sequential", "layers": []}', "to_json()"),
        (b'{"weight_map": {"a": 1}}', "file names"),
        (b'{"weight_map": {"a": "lost.h5"}}', "'lost.h5' is missing"),
    ],
)
def test_not_a_model(content, words, tmp_path):
    (path := tmp_path / "model.h5").write_bytes(content)
    for message in (c.refusal(path), c.refusal(json.dumps(c.CONFIG), path)):
        assert str(path) in message
        assert words in message.replace(str(path), "")


def test_a_pickle_is_never_opened(tmp_path):
    (tmp_path / "m").write_text(f"cos\nmkdir\n(V{tmp_path / 'ran'}\ntR.")
    assert "a pickle" in c.refusal(tmp_path / "m")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("members", "words"),
    [
        (["archive/data.pkl", "archive/version"], "PyTorch"),
        (["a.txt", "b.txt"], "no config.json"),
        (["config.json", "model.weights.npz"], "pickled"),
    ],
)
def test_other_archives(members, words, tmp_path):
    with zipfile.ZipFile(tmp_path / "m", "w") as archive:
        for name in members:
            archive.writestr(name, json.dumps(c.CONFIG))
    assert words in c.refusal(tmp_path / "m")


@pytest.mark.parametrize("fraction", [0.01, 0.3, 0.9, 0.995])
@pytest.mark.parametrize("write", [c.whole_h5, c.keras_zip, c.text_file])
def test_cut_short(write, fraction, tmp_path):
    path = write(tmp_path / "m")
    os.truncate(path, int(path.stat().st_size * fraction))
    assert "truncated" in c.refusal(path)


def test_a_changed_digit_in_an_archives_config(tmp_path):
    path = c.keras_zip(tmp_path / "m")
    path.write_bytes(path.read_bytes().replace(b'"units": 2', b'"units": 3'))
    assert "checksum is wrong" in c.refusal(path)


def test_a_save_that_was_interrupted(tmp_path):
    with h5py.File(c.whole_h5(tmp_path / "m"), "r+") as file:
        del file[c.KERNEL_PATH]
        file.create_dataset(c.KERNEL_PATH, (3, 2), "f4")
    assert "never written" in c.refusal(tmp_path / "m")


@pytest.mark.parametrize(
    ("write", "member"),
    [
        (c.keras_folder, "config.json"),
        (c.keras_folder, "model.weights.h5"),
        (c.saved_model, "saved_model.pb"),
        (c.saved_model, "keras_metadata.pb"),
        (c.saved_model, "variables/variables.index"),
        (c.saved_model, "variables/variables.data-00000-of-00001"),
    ],
)
def test_a_pointer_inside_a_folder(write, member, tmp_path):
    (write(tmp_path / "m") / member).write_bytes(LFS)
    assert f"{member}: a Git LFS pointer" in c.refusal(tmp_path / "m")


def test_hdf5_that_is_not_keras(tmp_path):
    with h5py.File(tmp_path / "m", "w") as file:
        file["samples"] = [1, 2]
    assert "neither a Keras model" in c.refusal(tmp_path / "m")


def test_weights_alone_name_the_architecture_beside_them(tmp_path):
    weights = c.listed_h5(tmp_path / "net.h5")
    c.text_file(tmp_path / "history.json", '{"loss": [1]}')
    assert "weights but no architecture; write that" in c.refusal(weights)
    c.text_file(tmp_path / "another.json")
    beside = c.text_file(tmp_path / "net.txt", yaml.dump(c.CONFIG))
    assert f"kcc {beside} --weights {weights}" in c.refusal(weights)


def test_an_architecture_given_as_weights(tmp_path):
    assert "no weights" in c.refusal(c.whole_h5(tmp_path / "m"), c.text_file(tmp_path / "w"))


def test_no_file_or_no_model(tmp_path):
    assert "no such file" in c.refusal(tmp_path / "absent")
    assert "a folder with neither" in c.refusal(tmp_path)
    assert "\x1b" not in c.refusal(tmp_path / "\x1b[2J\0")


def test_no_room_for_unpacking(tmp_path, monkeypatch):
    path = c.keras_zip(tmp_path / "m", compression=zipfile.ZIP_DEFLATED)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    assert "TMPDIR" in c.refusal(path)
