"""Which of a script's models a file of weights is taken to belong to."""

import shutil
from pathlib import Path

import pytest

import kcc
from kcc.compiler.errors import InputError

FOLDER = Path(__file__).parent / "scripts/three-experiments"
SCRIPT = (FOLDER / "notes.py").read_text()
LAST = "model = keras.Sequential([keras.Input((3,)), layers.Dense(2)])\n"


@pytest.fixture
def load(tmp_path):
    def load_(name, script=SCRIPT, **options):
        (tmp_path / "notes.py").write_text(script)
        weights = shutil.copy(FOLDER / "relu.weights.h5", tmp_path / name)
        graph = kcc.load(weights, source=tmp_path / "notes.py", **options)
        (activation,) = (node.op.fn for node in graph.nodes() if isinstance(node.op, kcc.ops.Unary))
        return activation, graph.warnings

    return load_


@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize("variable", ["model", "net"])
def test_the_model_that_is_saved_under_the_files_name_is_taken(load, activation, variable):
    script = SCRIPT.replace("model", variable)
    assert load(f"{activation}.weights.h5", script) == (activation, [])


def test_a_model_that_loads_the_file_is_taken_if_none_saves_it(load):
    script = SCRIPT.replace("first = model", "model.load_weights(r'old\\best.weights.h5')")
    assert load("best.weights.h5", script) == ("relu", [])
    assert load("best.weights.h5", script.replace("tanh.weights", "best.weights")) == ("tanh", [])


def test_under_another_name_the_last_that_fits_is_taken_with_warnings(load):
    activation, (earlier, rival) = load("other.weights.h5")
    assert activation == "tanh"
    assert "takes the earlier one of" in earlier and "notes.py:21" in earlier
    assert "also fits the model of" in rival and "notes.py:15" in rival


def test_a_final_model_that_fits_is_warned_of_only_if_an_earlier_one_differs(load):
    script = SCRIPT.removesuffix(LAST)
    activation, (warning,) = load("other.weights.h5", script)
    assert activation == "tanh" and "also fits" in warning
    assert load("other.weights.h5", script.replace('"relu"', '"tanh"')) == ("tanh", [])


def test_build_means_the_end_of_the_script(load):
    assert load("tanh.weights.h5", build="first") == ("relu", [])
    with pytest.raises(InputError, match="another model"):
        load("tanh.weights.h5", build="model")


def test_a_named_model_that_does_not_fit_gives_way_to_the_global_one(load):
    script = SCRIPT.replace('4, "relu"', '5, "relu"').removesuffix(LAST)
    assert load("relu.weights.h5", script) == ("tanh", [])


def test_a_named_model_that_cannot_be_built_is_not_passed_over_in_silence(load):
    script = SCRIPT.replace('4, "relu"', 'np.load("n.npy"), "relu"').removesuffix(LAST)
    activation, (warning,) = load("relu.weights.h5", script)
    assert activation == "tanh" and "which kcc cannot build" in warning


def test_a_part_of_a_model_is_found_by_its_name_too(load):
    script = f"{SCRIPT}whole = keras.Sequential([first])\n"
    script += "whole.get_layer(index=0).save_weights('part.weights.h5')\n"
    assert load("part.weights.h5", script) == ("relu", [])


def test_without_a_global_model_the_refusal_names_what_may_give_one(load):
    script = """
import keras
def plot(): pass
def network(): return keras.Sequential()
class Agent:
    def __init__(self): self.brain = network()
size, agent = 3, None
agent = Agent()
"""
    with pytest.raises(InputError, match=r"made by network, Agent\. .*: agent$"):
        load("other.weights.h5", script)


def test_a_library_that_saves_the_file_is_not_taken_for_a_model(load):
    script = SCRIPT + "import wandb\nwandb.save('tanh.weights.h5')\n"
    assert load("tanh.weights.h5", script) == ("tanh", [])
