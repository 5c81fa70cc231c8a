"""On random graphs, each target that runs in-process gives the interpreter's outputs or refuses."""

import pytest
from hypothesis import given, strategies

import kcc
from support.random_graphs import graphs, seeded_graph


@pytest.mark.parametrize("target", ["onnx", "tflite", "barracuda", "kerasify", "kerasify-graph"])
@given(graph=graphs(), opt_level=strategies.sampled_from([2, 0]))
def test_the_written_file_computes_what_the_graph_does(target, graph, opt_level):
    try:
        artifact = kcc.compile(graph, target, opt_level=opt_level)
    except kcc.UnsupportedError as error:
        lacks_hash = target != "onnx" and all("no Hash" in x.reason for x in error.refusals)
        assert target.startswith("kerasify") or (error.refusals and lacks_hash)
    else:
        assert f"the written {target} file" in kcc.verify(artifact).checked


TAKEN_SEEDS = {
    "kerasify": [3, 5, 10, 15, 16, 20, 27, 29],
    "kerasify-graph": [3, 4, 6, 8, 10, 11, 13, 15, 17, 18, 20, 21, 24, 26, 27, 29],
}


@pytest.mark.parametrize("target", TAKEN_SEEDS)
def test_kerasify_takes_the_same_seeded_graphs_as_ever(target):
    taken = []
    for seed in range(30):
        try:
            artifact = kcc.compile(seeded_graph(seed), target)
        except kcc.UnsupportedError:
            continue
        assert f"the written {target} file" in kcc.verify(artifact).checked
        taken.append(seed)
    assert taken == TAKEN_SEEDS[target]
