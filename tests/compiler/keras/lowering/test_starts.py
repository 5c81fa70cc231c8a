"""`--start-at` and `--start-after`, and what is said of the layers on strings that they skip."""

import json
import re
import shlex

import numpy as np
import pytest

import kcc
from kcc.compiler.ir.interpreter import evaluate
from support.cli import kcc_command
from support.golden import case_named
from support.graphs import assert_close
from support.keras_configs import dense, functional, layer, lowered, sequential, source

TEXT = case_named("keras3/refuse-text-vectorization").model
X = np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32)
RESIDUAL = functional(
    source(4),
    dense("a", "x", units=4),
    dense("ab", "a", units=4),
    dense("b", "a", units=4),
    layer("Add", "sum", "b", "ab"),
)
TABLE = functional(
    source(1, name="age"),
    source(1, name="color", dtype="string"),
    source(1, name="city", dtype="string"),
    layer("Rescaling", "scale", "age", scale=0.01),
    layer("StringLookup", "colors", "color", vocabulary=["red", "tan"], output_mode="one_hot"),
    layer("Hashing", "cities", "city", num_bins=4, output_mode="one_hot"),
    layer("Concatenate", "all", "scale", "colors", "cities"),
)


def ports(graph):
    return [(port.name, port.value.shape[1:], port.value.type.dtype) for port in graph.inputs]


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"start_at": "b"}, ["a"]),  # another reader of that tensor takes the new input too
        ({"start_at": "sum"}, ["b", "ab"]),
        ({"start_at": "a"}, ["x"]),  # a whole name is no pattern
        ({"start_at": "a?b$"}, ["a"]),
        ({"start_after": "a"}, ["a"]),
    ],
)
def test_the_rest_computes_what_it_did(options, names):
    whole, rest = lowered(RESIDUAL), lowered(RESIDUAL, **options)
    assert [port.name for port in rest.inputs] == names
    feeds = [kcc.run(whole, X, layer=name) for name in names]
    assert_close(evaluate(rest, feeds), evaluate(whole, [X]))


def test_an_input_that_goes_round_the_start_stays_with_a_warning():
    graph = lowered(RESIDUAL, start_after="b")
    assert [port.name for port in graph.inputs] == ["b", "x"]
    assert "input 'x' stays" in graph.all_warnings()[0]


def test_a_mask_becomes_an_input_too():
    inner = sequential(layer("LSTM", "lstm", units=2), name="inner")
    embedding = layer("Embedding", "words", input_dim=5, output_dim=3, mask_zero=True)
    config, ids = sequential(source(4), embedding, inner), np.array([[1, 0, 3, 0]], np.float32)
    whole, rest = lowered(config), lowered(config, start_at="lstm")
    assert ports(rest) == [("words", (4, 3), "float32"), ("words_mask", (4,), "bool")]
    feeds = [kcc.run(whole, ids, layer="words"), ids > 0]
    assert_close(evaluate(rest, feeds), evaluate(whole, [ids]))


def test_after_an_unknown_layer_the_shape_is_asked_for():
    config = sequential(source(4), layer("Mine", "mine"), dense("head"))
    with pytest.raises(kcc.UnsupportedError, match="--input-shape mine="):
        lowered(config, start_at="head")
    assert ports(lowered(config, start_at="head", input_shapes=[(7,)])) == [
        ("mine", (7,), "float32")
    ]


def test_a_name_that_matches_nothing_is_an_error():
    with pytest.raises(kcc.UsageError, match="did you mean 'sum'"):
        lowered(RESIDUAL, start_at="summ")


def test_a_hash_of_strings_is_refused_with_both_ways_out():
    with pytest.raises(kcc.UnsupportedError, match=r"'cities' \(Hashing\): it reads text") as error:
        lowered(TABLE)
    assert "--start-at all." in error.value.hint
    (pattern,) = shlex.split(re.search(r"--start-after (\S+)", error.value.hint)[1])
    graph = lowered(TABLE, start_after=pattern)
    assert [port[:2] for port in ports(graph)] == [
        ("colors", (3,)),
        ("cities", (4,)),
        ("age", (1,)),
    ]
    colors, cities = kcc.compile(graph, "onnx").report["text"]
    assert (colors["reads"], colors["vocabulary"]) == ("color", ["[UNK]", "red", "tan"])
    assert (cities["input"], cities["num_bins"]) == ("cities", 4)


def test_the_refusal_leads_to_a_model_and_its_vocabulary(tmp_path):
    message = kcc_command(TEXT, "--target", "onnx", "-o", tmp_path / "m.onnx", status=3).err
    start = re.search(r"--start-at (\w+)", message)[1]
    flags = ("--target", "onnx", "-o", tmp_path / "m.onnx", "--start-at", start, "--report", "-")
    report = json.loads(kcc_command(TEXT, *flags).out)
    (text,), (port,) = report["text"], report["inputs"]
    assert (port["name"], port["dtype"]) == (text["input"], "int64")
    assert port["shape"] == [-1, text["output_sequence_length"]]
    assert (text["standardize"], text["split"]) == ("lower_and_strip_punctuation", "whitespace")
    assert text["vocabulary"][:2] == ["", "[UNK]"]
    assert set(text["vocabulary"][2:]) == {"red", "fox", "sky"}


def test_the_summary_shows_a_string_as_one():
    assert ": string (None, 1)" in kcc_command(TEXT).out


def test_a_saved_model_gives_its_vocabulary_too():
    model = case_named("tfkeras/tf222-refuse-adapted-text").model
    (text,) = kcc.compile(model, "onnx", start_at="dense").report["text"]
    assert text["vocabulary"] == ["[UNK]", "sky", "red", "fox"]
