import pytest

import kcc
from kcc.backends.barracuda import simulator
from kcc.compiler.ir.interpreter import evaluate
from support.graphs import assert_close, sample_inputs


class Written:
    """A graph compiled to a file, and that file read back."""

    def __init__(self, graph, path, **options):
        self.graph, self.path = graph, path
        self.artifact = kcc.compile(graph, "barracuda", **options)
        self.artifact.save(path)
        self.model = simulator.load(path)

    @property
    def kinds(self):
        return [layer.kind.name for layer in self.model.layers]

    def layer(self, kind):
        (found,) = (layer for layer in self.model.layers if layer.kind.name == kind)
        return found

    def check(self, inputs=None, tolerance=1e-4, **sizes):
        """Compares the simulator on the file with the interpreter on the graph."""
        inputs = sample_inputs(self.graph, **sizes) if inputs is None else inputs
        expected = evaluate(self.graph, inputs)
        ports = zip(self.artifact.inputs, inputs, strict=True)
        feeds = {p.name: p.from_keras(x) for p, x in ports}
        results = simulator.run_file(self.path, feeds, simulator.reject)
        for port, wanted in zip(self.artifact.outputs, expected, strict=True):
            assert_close([results[port.name]], [port.from_keras(wanted)], tolerance)
        return self


@pytest.fixture
def write(tmp_path):
    """Compiles at -O0 unless told otherwise, so that the target sees the graph as it was built."""
    return lambda graph, **options: Written(graph, tmp_path / "m.nn", **{"opt_level": 0} | options)
