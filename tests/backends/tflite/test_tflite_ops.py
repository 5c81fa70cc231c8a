"""Each op, run in LiteRT as an application would run it."""

import pytest

import kcc
from kcc.compiler.ir.interpreter import evaluate
from support.golden import cases
from support.graphs import assert_close, sample_inputs
from support.tflite_graphs import FIXED, OPEN


@pytest.mark.parametrize("name", FIXED | OPEN)
def test_the_file_computes_what_the_graph_does(name, tmp_path):
    graph = (FIXED | OPEN)[name]()
    artifact, inputs = kcc.compile(graph, "tflite", opt_level=0), sample_inputs(graph)
    (path,) = artifact.save(tmp_path / "m.tflite")
    results, expected = (
        artifact.target.execute(path, artifact.program, inputs),
        evaluate(graph, inputs),
    )
    assert [y.dtype for y in results] == [port.value.type.dtype for port in graph.outputs]
    assert_close(results, expected)


@pytest.mark.parametrize("case", cases("keras3/*", tag="rnn") + cases(tag="dynamic"), ids=str)
def test_golden_cases_with_loops_or_open_sizes(case):
    case.check_in_process(kcc.compile(case.model, "tflite", **case.load_options()))
