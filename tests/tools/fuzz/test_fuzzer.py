"""The fuzzer finds and shrinks a planted fault."""

import json
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import kcc
from kcc import ops
from support.cli import ROOT
from support.golden import Case, case_named

sys.path.append(str(ROOT / "tools" / "fuzz"))

import campaign
import columns
import judging
import real_keras
from judging import FAULT, READING, RIGHT, Verdict
from shrinking import shrink


def step(name, layer, *reads, **config):
    return {"id": name, "layer": layer, "reads": list(reads), "config": config}


def recipe(steps, outputs, inputs=("x",)):
    entries = [{"id": name, "shape": [6, 6, 2], "sizes": [6, 6, 2]} for name in inputs]
    return {"inputs": entries, "steps": steps, "outputs": outputs}


LARGE = recipe(
    [
        step("a", "Conv2D", "x", filters=2, kernel_size=3, padding="same"),
        step("b", "Add", "a", "y"),
        step("c", "MaxPooling2D", "b", pool_size=[2, 2], strides=[1, 1], padding="same"),
        step("d", "Dense", "c", units=3, activation="tanh"),
        step("e", "GlobalAveragePooling2D", "a"),
    ],
    outputs=["d", "e"],
    inputs=("x", "y"),
)
SMALLEST = recipe([step("c", "MaxPooling2D", "x", padding="same")], ["c"])


def has_padded_pool(model):
    def is_one(layer):
        if "nested" in layer:
            return has_padded_pool(layer["nested"])
        if "wraps" in layer:
            return is_one(layer["wraps"])
        return layer["layer"] == "MaxPooling2D" and "padding" in layer["config"]

    return any(map(is_one, model["steps"]))


def shrunk(model, batch_size):
    """The result, and how many batches it took."""
    batches = []

    def failing(recipes):
        batches.append(recipes)
        return list(filter(has_padded_pool, recipes))

    result = shrink(model, failing, batch_size)
    passed = [json.dumps(each) for batch in batches for each in batch if not has_padded_pool(each)]
    assert len(set(passed)) == len(passed)
    assert max(map(len, batches)) <= batch_size
    return result, len(batches)


def test_batches_reach_the_same_model_in_fewer_rounds():
    (alone, rounds_alone), (batched, rounds) = shrunk(LARGE, 1), shrunk(LARGE, 20)
    assert alone == batched == SMALLEST
    assert rounds < rounds_alone


def test_nested_models_and_wrapped_layers_are_shrunk_too():
    nested = recipe([{"id": "n", "nested": LARGE, "reads": ["x"]}], ["n"])
    assert shrunk(nested, 20)[0]["steps"][0]["nested"] == SMALLEST
    wrapped = recipe([step("t", "TimeDistributed", "x") | {"wraps": LARGE["steps"][2]}], ["t"])
    assert shrunk(wrapped, 20)[0]["steps"][0]["wraps"]["config"] == {"padding": "same"}


def test_a_first_state_follows_a_layer_that_is_cut_out():
    reader = LARGE["steps"][2] | {"reads": ["x"], "states": ["a"]}
    (kept,) = shrunk(recipe([LARGE["steps"][0], reader], ["c"]), 1)[0]["steps"]
    assert kept["states"] == ["x"]


class RecipesOnly:
    """Stands in for Keras: every seed gives `LARGE`, and a case is nothing but its recipe."""

    def __init__(self, rereads=True):
        self._rereads = rereads

    def make(self, folder, seed, recipe=LARGE, reload=False):
        if reload and not self._rereads:
            return None
        folder.mkdir(parents=True)
        (folder / "case.json").write_text(json.dumps({"seed": seed, "recipe": recipe}))
        return Case.read(folder)


def plant(monkeypatch, faulty):
    def judge(subject, cases):
        is_wrong = [subject == faulty and has_padded_pool(case.info["recipe"]) for case in cases]
        return [Verdict(FAULT, "planted") if wrong else Verdict(RIGHT) for wrong in is_wrong]

    monkeypatch.setattr(campaign, "judge", judge)


@pytest.mark.parametrize(("subject", "kept"), [(READING, 5), ("barracuda", 5), ("bigdl", 3)])
def test_a_fault_is_counted_and_kept_small(subject, kept, monkeypatch):
    plant(monkeypatch, subject)
    trial = campaign.Campaign(RecipesOnly(), Path())
    for seed in range(5):
        trial.try_in_process(seed)
    trial.try_on_engine("bigdl", trial.sound)
    assert {key: n for key, n in trial.tally.items() if key[1] != RIGHT} == {(subject, FAULT): 5}
    recipes = [Case.read(folder).info["recipe"] for folder in Path("faults").iterdir()]
    assert recipes == [SMALLEST] * kept


@pytest.mark.parametrize(("subject", "kind"), [(READING, campaign.UNREADABLE), ("onnx", FAULT)])
def test_a_file_that_keras_cannot_reread_excuses_only_the_reading(subject, kind, monkeypatch):
    plant(monkeypatch, subject)
    trial = campaign.Campaign(RecipesOnly(rereads=False), Path())
    trial.try_in_process(0)
    assert trial.tally[subject, kind] == 1


def test_columns_have_their_own_ranges_and_a_rescaling_undoes_them():
    names = list(columns.KINDS)
    data = columns.draw(np.random.default_rng(0), names, (200, len(names)))
    drawn = dict(zip(names, data.T, strict=True))
    assert set(drawn["constant year"]) == {2024}
    assert set(drawn["year"]) == set(range(1995, 2026))
    assert 0 < drawn["trace"].min() < drawn["trace"].max() < 1e-5
    options = columns.rescaling(names)
    assert 0.99 < np.abs(data * options["scale"] + options["offset"]).max() < 1.01


@pytest.mark.parametrize(("share", "kind"), [(0, RIGHT), (1e-2, FAULT)])
def test_float16_may_cost_only_what_rounding_the_weights_does(share, kind, monkeypatch):
    """1% is within the tolerance of `--verify`, and far more than this model's weights explain."""
    golden = case_named("tfkeras/tf213-savedmodel-mlp")
    case = Case(golden.folder, golden.info | {"seed": 0})
    honest = Case.run_in_process
    monkeypatch.setattr(
        Case, "run_in_process", lambda *given: [y * (1 + share) for y in honest(*given)]
    )
    assert {judging.judge(subject, [case])[0].kind for subject in judging.FLOAT16} == {kind}


@pytest.fixture(scope="module")
def keras():
    real_keras.install()
    with closing(real_keras.RealKeras()) as workers:
        yield workers


@pytest.mark.engine
@pytest.mark.parametrize("seed", [0, 1])
def test_statistics_are_adapted_to_the_columns(seed, keras, tmp_path):
    model = recipe([step("open0", "Normalization", "x") | {"adapted": True}], ["open0"])
    model["inputs"][0]["columns"] = ["latitude", "constant year"]
    (output,) = keras.make(tmp_path / "model", seed, recipe=model).outputs
    assert 0.8 < output[..., 0].std() < 1.2
    assert abs(output[..., 0].mean()) < 0.4
    assert not output[..., 1].any()


@pytest.mark.engine
@pytest.mark.parametrize("seed", [0, 1])
def test_a_custom_layer_is_read_from_its_source(seed, keras, tmp_path):
    model = recipe([step("a", "Residual", "x", frozen=1, holder="dict")], ["a"])
    case = keras.make(tmp_path / "model", seed, recipe=model, reload=True)
    assert case, "Keras could not save the model and read it back"
    assert judging.judge(READING, [case]) == [Verdict(RIGHT)]


def average_for_maximum(graph):
    for node in graph.nodes():
        if isinstance(node.op, ops.Pool) and node.op.fn == "max":
            wrong = kcc.Builder(graph, node.layers).add(replace(node.op, fn="mean"), *node.operands)
            graph.replace(node.result, wrong)
            graph.remove(node)


@pytest.mark.engine
@pytest.mark.parametrize(
    ("target", "subjects"), [("barracuda", ["barracuda", "barracuda-f16"]), ("caffe", ["caffe"])]
)
def test_a_wrong_pass_is_shrunk_to_one_layer(target, subjects, keras, monkeypatch, tmp_path):
    honest = Case.compile

    def compile_(case, name, **options):
        return honest(case, name, **options, passes=[average_for_maximum] * (name == target))

    monkeypatch.setattr(Case, "compile", compile_)
    keras.make(tmp_path / "models/seed-0", 0, recipe=LARGE)
    trial = campaign.Campaign(keras, tmp_path)
    trial.try_in_process(0)
    trial.try_on_engine("caffe", trial.sound)
    assert [subject for subject, kind in trial.tally if kind == FAULT] == subjects
    for subject in subjects:
        small = Case.read(tmp_path / f"faults/seed-0-{subject}")
        assert small.info["recipe"] == recipe([step("c", "MaxPooling2D", "x")], ["c"])
