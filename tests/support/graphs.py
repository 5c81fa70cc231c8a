"""Builds small graphs for tests, and compares what they compute."""

import numpy as np

from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Graph
from kcc.compiler.ir.interpreter import evaluate
from kcc.compiler.ir.types import BATCH, DType
from kcc.compiler.ir.weights import Parameter, Weight


class Sketch(Builder):
    """A builder with seeded weights: `g = Sketch(); x = g.batch(4); g.finish(g.linear(x, ...))`."""

    def __init__(self, seed=0):
        super().__init__(Graph())
        self.random = np.random.default_rng(seed)

    def batch(self, *shape, name="x", dtype=DType.FLOAT32):
        return self.input(name, (BATCH, *shape), dtype)

    def weight(self, *shape, name="w", low=-1.0, high=1.0):
        data = self.random.uniform(low, high, shape).astype(np.float32)
        return Weight(shape, lambda: data, name=name, parameter=Parameter())

    def layer(self, name, op, *operands):
        """Adds a node as if a Keras layer of that name had been lowered to it."""
        return Builder(self.graph, (name,)).add(op, *operands, name=name)

    def finish(self, *values):
        for position, value in enumerate(values):
            self.output(f"y{position or ''}", value)
        return self.graph


def sample_inputs(graph, batch=3, dynamic_size=7, seed=1):
    """Normal floats, random bools, and ids below 4."""
    random = np.random.default_rng(seed)
    arrays = []
    for port in graph.inputs:
        type_ = port.keras_type
        shape = [
            d if isinstance(d, int) else batch if d == BATCH else dynamic_size for d in type_.shape
        ]
        if type_.dtype is DType.FLOAT32:
            arrays.append(random.normal(size=shape).astype(np.float32))
        else:
            arrays.append(random.integers(0, 4, shape).astype(type_.dtype))
    return arrays


def assert_close(actual, expected, tolerance=1e-4):
    """Equal shapes, and errors within `tolerance` of the largest expected magnitude."""
    assert len(actual) == len(expected)
    for got, wanted in zip(actual, expected, strict=True):
        got, wanted = np.asarray(got, np.float64), np.asarray(wanted, np.float64)
        assert got.shape == wanted.shape
        limit = tolerance * max(np.abs(wanted).max(), 1e-3)
        np.testing.assert_allclose(got, wanted, rtol=0, atol=limit, equal_nan=False)


def assert_same_outputs(before, after, tolerance=1e-4, inputs=None):
    inputs = inputs or sample_inputs(before)
    assert_close(evaluate(after, inputs), evaluate(before, inputs), tolerance)


def stepwise(graph, sequences):
    """Each call's outputs, feeding every state back."""
    states = [np.zeros((len(sequences[0]), *p.value.shape[1:])) for p in graph.inputs if p.state]
    calls = []
    for step in range(sequences[0].shape[1]):
        outputs = evaluate(graph, [x[:, step : step + 1] for x in sequences] + states)
        calls.append(outputs[: -len(states)])
        states = outputs[-len(states) :]
    return calls


def assert_calls_match_steps(graph, one_step, inputs):
    calls = stepwise(one_step, inputs)
    for index, expected in enumerate(evaluate(graph, inputs)):
        results = [call[index] for call in calls]
        whole = results[-1] if results[-1].shape == expected.shape else np.concatenate(results, 1)
        assert_close([whole], [expected])


def op_names(graph):
    """The classes of the ops that compute something, in order."""
    names = [type(node.op).__name__ for node in graph.nodes()]
    return [name for name in names if name not in ("Input", "Load")]
