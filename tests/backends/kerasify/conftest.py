import pytest

import kcc
from kcc.backends.kerasify.simulator import run_file
from kcc.compiler.ir.interpreter import evaluate
from support.graphs import assert_close, sample_inputs


@pytest.fixture(params=[0, 2], ids="O{}".format)
def layers_of(request, tmp_path):
    """Compiles a graph, checks the file against the interpreter, and gives its layers' types."""

    def check(graph, target="kerasify", inputs=None, tolerance=1e-4):
        artifact = kcc.compile(graph, target, opt_level=request.param)
        artifact.save(tmp_path / "m.model")
        inputs = inputs or sample_inputs(graph)
        feeds = [port.from_keras(x) for port, x in zip(artifact.inputs, inputs, strict=True)]
        results, expected = run_file(tmp_path / "m.model", feeds), evaluate(graph, inputs)
        assert all(results[port.name].ndim == len(port.shape) for port in artifact.outputs)
        pairs = zip(artifact.outputs, expected, strict=True)
        got = [port.to_keras(results[port.name], y.shape) for port, y in pairs]
        assert_close(got, expected, tolerance)
        return [layer["type"] for layer in artifact.program.layers]

    return check
