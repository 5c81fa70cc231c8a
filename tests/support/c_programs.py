"""Builds a graph as C, runs it, and compares the results with the interpreter's."""

import tempfile
from pathlib import Path

import kcc
from kcc.backends.c import running
from kcc.compiler.ir.interpreter import evaluate
from support.graphs import assert_close, sample_inputs

STRICT = ("-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wdouble-promotion", "-Werror")
NATIVE = ("cc", "-O0", "-march=native", *STRICT)
"""One variant, not optimised, which builds in a fraction of the usual time."""


def lanes(most, compiler=NATIVE):
    return (*compiler, f"-DKCC_MAX_LANES={most}")


def outputs_of(artifact, inputs, compilers=(NATIVE,)):
    """For each compiler, the outputs."""
    with tempfile.TemporaryDirectory() as scratch:
        artifact.save(path := Path(scratch, "model.c"))
        return [running.run(each, path, artifact.program, inputs) for each in compilers]


def check(graph, compilers=(NATIVE,), inputs=None, batch=3, tolerance=1e-5, **options):
    inputs = inputs or sample_inputs(graph, batch)
    artifact = kcc.compile(graph, "c", batch_size=len(inputs[0]), **options)
    expected = evaluate(graph, inputs)
    for outputs in outputs_of(artifact, inputs, compilers):
        assert_close(outputs, expected, tolerance)
    return artifact
