"""Compiles hand-built graphs to ONNX, and runs the file in ONNX Runtime."""

import tempfile
from pathlib import Path

import onnx

import kcc
from kcc.backends.onnx.options import OPSETS
from kcc.compiler.ir.interpreter import evaluate
from support.graphs import assert_close, sample_inputs

NEWEST_OPSET = min(OPSETS[-1], onnx.defs.onnx_opset_version())


def compiled(graph, inputs=None, tolerance=1e-4, opt_level=0, **options):
    """The ONNX model, once it is seen to pass the checker and to give the interpreter's outputs."""
    inputs = sample_inputs(graph) if inputs is None else inputs
    expected = evaluate(graph, inputs)
    artifact = kcc.compile(graph, "onnx", opt_level=opt_level, **options)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "model.onnx")
        artifact.save(path)
        feeds = [x.transpose(port.axes) for port, x in zip(artifact.inputs, inputs, strict=True)]
        wanted = [
            y.transpose(port.axes) for port, y in zip(artifact.outputs, expected, strict=True)
        ]
        assert_close(artifact.target.execute(path, artifact.program, feeds), wanted, tolerance)
        return onnx.load(path)


def op_types(model):
    return [node.op_type for node in model.graph.node]
