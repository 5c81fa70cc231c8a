"""Models that the real libraries saved, and what kcc does when their files are not as expected."""

import json
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import kcc
from kcc.compiler.errors import InputError, KccError, UnsupportedError
from kcc.compiler.ir.interpreter import evaluate
from kcc.compiler.keras.containers.libraries import LIBRARIES, definition_of
from kcc.compiler.keras.model import dicts_in
from support.golden import Case, case_named

HERE = Path(__file__).parent
CASES = {path.parent.name: Case.read(path.parent) for path in sorted(HERE.glob("*/*/case.json"))}


@pytest.fixture
def unpacked(tmp_path):
    """A case's model as a folder, with these settings in each layer of one class."""

    def copy(name, class_name=None, **settings):
        model, folder = CASES[name].model, tmp_path / "model"
        shutil.copytree(model, folder) if model.is_dir() else zipfile.ZipFile(model).extractall(
            folder
        )
        config = json.loads((folder / "config.json").read_text())
        for entry in dicts_in(config):
            if class_name and entry.get("class_name") == class_name:
                entry["config"].update(settings)
        (folder / "config.json").write_text(json.dumps(config))
        return folder

    return copy


@pytest.mark.parametrize(
    "case", [x for x in CASES.values() if x.info["expect"] == "match"], ids=str
)
def test_onnx_computes_what_the_library_did(case):
    case.check_in_process(case.compile("onnx"))


@pytest.mark.parametrize("name", ["gpt2-lm", "vit-classifier", "resnet-v2", "tf213-quantized"])
def test_barracuda_does_too(name):
    case = CASES[name]
    case.check_in_process(case.compile("barracuda", input_shape=[x.shape[1:] for x in case.inputs]))


def test_the_layers_of_einops_need_no_source():
    folder = HERE.parent / "scripts/einops-layers"
    assert not kcc.verify(kcc.load(folder / "model.h5"), recorded=folder / "io.npz").not_checked


def test_the_docs_list_every_class():
    table = (HERE.parents[4] / "docs/reference/libraries.md").read_text().split("\n\n")[2]
    known = {name for x in LIBRARIES for names in x.modules.values() for name in names.split()}
    assert set(re.findall(r"`([A-Z]\w+)`", table)) == known


def test_a_plain_model_loads_no_definition():
    code = "import kcc, sys; kcc.load(sys.argv[1]); print(*sys.modules)"
    model = case_named("keras1/dense-3d").model
    loaded = subprocess.check_output([sys.executable, "-c", code, model], text=True)
    assert "keras.source" not in loaded


@pytest.mark.parametrize(
    "entry",
    [
        {"class_name": "TransformerEncoder"},
        {"class_name": "InstanceNormalization"},
        {"class_name": "Custom>FixedDropout"},
        {"class_name": "PositionEmbedding", "module": None, "registered_name": "PositionEmbedding"},
        {"class_name": "ReversibleEmbedding", "module": None, "registered_name": "Mine"},
        {"class_name": "BertBackbone", "module": "my_models"},
        {"class_name": "GroupNormalization", "module": "keras.layers"},
        {"class_name": "keras_hub>layers"},
        {"class_name": "Reduce", "config": {"name": "reduce", "axis": 1}},
    ],
)
def test_a_name_alone_is_not_taken_for_a_librarys(entry):
    assert definition_of(entry) is None


@pytest.mark.parametrize(
    ("name", "class_name", "settings", "reason"),
    [
        ("encoders", "TransformerEncoder", {"use_bias": False}, "meaning of use_bias=False"),
        ("reversible", "ReversibleEmbedding", {"scaled": True}, "meaning of scaled=True"),
        ("rotary", "RotaryEmbedding", {"rope_type": "llama3"}, "its rope_type is 'llama3'"),
        ("resnet-v2", "ResNetBackbone", {"include_rescaling": True}, "include_rescaling=True"),
        ("resnet-v2", "ResNetBackbone", {"block_type": "wide"}, "its block_type is 'wide'"),
        ("resnet-v2", "ResNetBackbone", {"stackwise_num_blocks": [10**9, 1]}, "over the limit"),
        ("gpt2-lm", "GPT2Backbone", {"num_layers": 10**9}, "over the limit"),
        ("gpt2-lm", "GPT2Backbone", {"num_heads": 0}, "by zero"),
        ("vit-bare", "ViTImageClassifier", {"pooling": "map"}, "its pooling is 'map'"),
        ("bert-nested", "BertBackbone", {"rotary": True}, "meaning of rotary=True"),
        ("encoders-masked", "TokenAndPositionEmbedding", {"sequence_length": 5}, "6 are needed"),
    ],
)
def test_a_setting_is_never_passed_over(unpacked, name, class_name, settings, reason):
    with pytest.raises(UnsupportedError, match=reason):
        kcc.compile(unpacked(name, class_name, **settings), "onnx")


def test_weights_that_the_config_leaves_over_are_an_error(unpacked):
    with pytest.raises(InputError, match="left over"):
        kcc.load(unpacked("bert-preset-sharded", "BertBackbone", num_layers=1))


def test_a_task_says_what_its_preprocessor_did():
    (warning,) = CASES["resnet-classifier"].load().warnings
    assert re.search(r"leaves out.*image_size=\[9, 8\], scale=0.0039.*offset=\[-0.5", warning)
    assert not CASES["vit-classifier"].load().warnings


def test_a_presets_backbone_can_be_taken_alone():
    folder = CASES["bert-classifier-preset"].model
    graph = kcc.load(folder / "config.json", weights=folder / "model.weights.h5")
    assert [port.name for port in graph.outputs] == ["pooled_output", "sequence_output"]


@pytest.mark.parametrize(
    ("name", "file", "problem"),
    [
        (
            "bert-preset-sharded",
            "model_00001.weights.h5",
            "shard 'model_00001.weights.h5' is missing",
        ),
        ("bert-classifier-preset", "task.weights.h5", "'logits'.* needs 2 weights"),
    ],
)
def test_a_preset_with_a_file_missing(unpacked, name, file, problem):
    folder = unpacked(name)
    (folder / file).unlink()
    with pytest.raises(InputError, match=problem):
        kcc.load(folder)


@pytest.mark.parametrize("file", ["task.json", "task.weights.h5"])
def test_a_tasks_files_may_be_neither_damaged_nor_elsewhere(unpacked, tmp_path, file):
    folder = unpacked("bert-classifier-preset")
    whole = (folder / file).read_bytes()
    (folder / file).write_bytes(whole[: len(whole) // 2])
    with pytest.raises(InputError, match=file):
        kcc.load(folder)
    (folder / file).unlink()
    (tmp_path / file).write_bytes(whole)
    (folder / file).symlink_to(tmp_path / file)
    with pytest.raises(InputError, match="leaves the model's folder"):
        kcc.load(folder)


def test_no_value_in_a_tasks_config_gives_a_traceback(unpacked):
    folder = unpacked("bert-classifier-preset")
    task = json.loads((folder / "task.json").read_text())
    rng = np.random.default_rng(0)
    odd = [None, -1, 10**12, 0.5, "x", [], [[]], {}, {"class_name": "Dense", "config": {}}]
    refused = 0
    for config in (task, task["config"], task["config"]["backbone"]["config"]):
        for key, kept in list(config.items()):
            config[key] = odd[rng.integers(len(odd))]
            (folder / "task.json").write_text(json.dumps(task))
            config[key] = kept
            try:
                kcc.compile(folder, "onnx")
            except (InputError, UnsupportedError):
                refused += 1
    assert refused > 5


def test_a_preprocess_input_without_its_module_needs_its_import(tmp_path):
    case, source = CASES["preprocess-input-unnamed"], tmp_path / "names.py"
    with pytest.raises(UnsupportedError, match="give --source a file with its import"):
        case.compile("onnx")
    source.write_text("from tensorflow.keras.applications.densenet import preprocess_input\n")
    case.check(evaluate(case.load(source=source), case.inputs))


def test_a_source_wins(tmp_path):
    source = tmp_path / "mine.py"
    source.write_text(
        "import keras\n"
        "class FixedDropout(keras.layers.Dropout):\n"
        "    def call(self, x):\n"
        "        return -x\n"
    )
    case = CASES["tf213-fixed-dropout"]
    case.check([-evaluate(case.load(source=source), case.inputs)[0]])


def test_a_source_builds_with_a_librarys_layers(unpacked, tmp_path):
    source = tmp_path / "train.py"
    source.write_text(
        "import keras, keras_hub\n"
        "from keras_nlp.layers import TransformerEncoder\n"
        "model = keras.Sequential([\n"
        "    keras.Input((6,), dtype='int32'),\n"
        "    keras_hub.layers.TokenAndPositionEmbedding(11, 8, 4, mask_zero=True),\n"
        "    TransformerEncoder(3, 2),\n"
        "    TransformerEncoder(3, 2, dropout=0.1, normalize_first=True),\n"
        "])\n"
        "pretrained = keras_hub.models.BertBackbone.from_preset('bert_tiny_en_uncased')\n"
    )
    case, weights = CASES["encoders-masked"], unpacked("encoders-masked") / "model.weights.h5"
    case.check(evaluate(kcc.load(weights, source=source, keras_version="3.15"), case.inputs))
    with pytest.raises(KccError, match="from_preset"):
        kcc.load(weights, source=source, build="pretrained")


@pytest.mark.parametrize("name", ["tf213-pruned", "tf213-quantized"])
def test_the_toolkits_wrappers_are_not_trained(name):
    with pytest.raises(UnsupportedError, match=r"pruning|quantization"):
        CASES[name].compile("caffe", train=True, loss="mse")
