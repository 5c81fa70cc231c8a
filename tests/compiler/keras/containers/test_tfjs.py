"""The golden cases check the numbers. These check where the files may lie, and what is refused."""

import contextlib
import json
import shutil
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

import kcc
from kcc.compiler.keras.containers.read import read_model
from support.containers import weights_in
from support.golden import case_named

MACHINE, QUANTIZED = case_named("tfjs/teachable-machine"), case_named("tfjs/converted-quantized")


def copy(case, tmp_path, edit=None):
    folder = shutil.copytree(case.folder, tmp_path / "m", dirs_exist_ok=True)
    if edit:
        model = json.loads(case.model.read_text())
        edit(model)
        (folder / "model.json").write_text(json.dumps(model))
    return folder


def check(case, model, **options):
    graph = kcc.load(model, **options)
    case.check([kcc.run(graph, *case.inputs)])
    assert not graph.all_warnings()


def test_a_folder_a_zip_and_a_download_under_another_name(tmp_path):
    folder = copy(MACHINE, tmp_path)
    (folder / "metadata.json").write_text('{"labels": ["a", "b", "c"]}')
    check(MACHINE, folder)
    with zipfile.ZipFile(tmp_path / "tm.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("model.json", "weights.bin", "metadata.json"):
            archive.write(folder / name, f"tm-my-image-model/{name}")
    check(MACHINE, tmp_path / "tm.zip")
    (folder / "model.json").rename(folder / "mine.json")
    check(MACHINE, folder)


def test_it_gives_weights_to_an_architecture():
    architecture = json.loads(QUANTIZED.model.read_text())["modelTopology"]["model_config"]
    check(QUANTIZED, json.dumps(architecture), weights=QUANTIZED.folder, keras_version="2.22")


def test_the_order_of_the_manifest_does_not_matter(tmp_path):
    case = case_named("tfjs/masks")
    data = (case.folder / "weights.bin").read_bytes()
    pieces = []

    def reverse(model):
        entries, start = model["weightsManifest"][0]["weights"], 0
        for entry in entries:
            size = 4 * entry["shape"][0] * [*entry["shape"], 1][1]
            pieces.append(data[start : (start := start + size)])
        entries.reverse()

    folder = copy(case, tmp_path, reverse)
    (folder / "weights.bin").write_bytes(b"".join(reversed(pieces)))
    check(case, folder)


def test_an_output_does_not_replace_a_shard(tmp_path):
    folder = copy(MACHINE, tmp_path)
    with pytest.raises(kcc.KccError, match=r"weights\.bin"):
        kcc.compile(folder, "onnx").save(folder / "weights.bin")
    check(MACHINE, folder)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda shard: shard.unlink(), "shard 'group1-shard2of.*' is missing"),
        (lambda shard: shard.write_bytes(b"1234"), "shard2of.*truncated or damaged"),
        (lambda shard: shard.write_text("version https://git-lfs.github.com/spec/v1"), "git lfs"),
    ],
)
def test_a_damaged_shard_is_named(tmp_path, damage, words):
    folder = copy(QUANTIZED, tmp_path)
    damage(next(folder.glob("group1-shard2of*")))
    with pytest.raises(kcc.InputError, match=words):
        kcc.load(folder)


@pytest.mark.parametrize(
    ("group", "weight", "words"),
    [
        ({"paths": ["../weights.bin"]}, {}, "leaves the model's folder"),
        ({"paths": ["/weights.bin"]}, {}, "leaves the model's folder"),
        ({"paths": ["weights.bin", "./weights.bin"]}, {}, "twice"),
        ({}, {"shape": [1 << 40]}, "needs 4,398,"),
        ({}, {"shape": [-3, -3, 3, 4]}, "negative size"),
        ({}, {"dtype": "string"}, "type that kcc lacks"),
        ({}, {"quantization": {"dtype": "uint8"}}, "scale None"),
        ({}, {"name": "nobody/kernel"}, "which layer"),
        ({}, {"name": "Conv1/bn/gamma"}, "two weights have one name"),
    ],
)
def test_a_wrong_manifest(tmp_path, group, weight, words):
    def edit(model):
        model["weightsManifest"][0].update(group)
        model["weightsManifest"][0]["weights"][0].update(weight)

    with pytest.raises(kcc.InputError, match=words):
        kcc.load(copy(MACHINE, tmp_path, edit))


def test_a_graph_model_is_refused(tmp_path):
    folder = copy(MACHINE, tmp_path, lambda model: model.update(modelTopology={"node": []}))
    with pytest.raises(kcc.InputError, match="graph model"):
        kcc.load(folder)


def test_a_mask_that_would_outlive_its_layer_is_refused(tmp_path):
    def edit(model):
        layers = model["modelTopology"]["config"]["layers"]
        layers[1] = {"class_name": "MaxPooling1D", "config": {"name": "p", "pool_size": [1]}}

    with pytest.raises(kcc.UnsupportedError, match="hands a mask"):
        kcc.compile(copy(case_named("tfjs/masks"), tmp_path, edit), "onnx")


def places(value):
    keys = value if isinstance(value, dict) else range(len(value))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


ODD = [None, True, -1, 0, 1 << 70, 1.5, float("nan"), "", "/", "vars/0", "uint16", [], [[]], {}]


@pytest.mark.parametrize("name", ["masks", "converted-quantized", "converted-keras3"])
def test_any_value_anywhere_gives_only_kccs_errors(name, tmp_path):
    case = case_named(f"tfjs/{name}")

    @given(st.randoms(use_true_random=True))
    def check(random):
        def edit(model):
            part = random.choice([model, model["weightsManifest"]])
            holder, key = random.choice(list(places(part)))
            holder[key] = random.choice(ODD)

        folder = copy(case, tmp_path, edit)
        with contextlib.suppress(kcc.KccError):
            for weight in weights_in(read_model(folder).weights):
                assert weight.read().shape == weight.shape
            kcc.load(folder)

    check()
