import numpy as np
import pytest

import kcc
from kcc.compiler import limits
from kcc.compiler.ir.interpreter import evaluate
from kcc.compiler.ir.types import BATCH, Sym
from kcc.compiler.ir.verifier import GraphVerifier
from support.graphs import Sketch, sample_inputs
from support.passes import relu
from support.random_graphs import seeded_graph


def test_an_operand_used_twice_has_two_ordered_edges():
    g = Sketch()
    x = g.batch(2)
    y = g.plus(x, x)
    assert list(g.graph.networkx.edges(keys=True)) == [(x.node, y.node, 0), (x.node, y.node, 1)]
    assert not g.graph.has_one_use(x)


def test_replacing_a_value_keeps_the_outputs_name():
    g = Sketch()
    x = g.batch(2)
    graph = g.finish(old := relu(g, x))
    graph.replace(old, g.unary("abs", x))
    assert graph.remove_dead([old.node]) == [old.node]
    assert "return y=%abs" in str(graph)


def test_the_checker_finds_a_cycle():
    g = Sketch()
    first = relu(g, g.batch(2))
    graph = g.finish(second := relu(g, first))
    checker = GraphVerifier(graph)
    assert checker.violation() is None
    graph.set_operand(first.node, 0, second)
    assert "cycle" in checker.violation()


def test_a_graph_cannot_grow_past_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "MAX_NODES", 1)
    g = Sketch()
    with pytest.raises(kcc.UnsupportedError, match="limit"):
        relu(g, g.batch(2))


def test_a_reshape_borrows_sizes_that_only_another_value_has():
    g = Sketch()
    x = g.batch(steps := Sym(("T",)), 6)
    y = g.reshape(g.reshape(x, (BATCH * steps * 2, 3)), (BATCH, steps * 2, 3), [x])
    assert evaluate(g.finish(y), [np.zeros((2, 5, 6))])[0].shape == (2, 10, 3)


def test_inferred_types_are_those_that_the_interpreter_finds():
    def compare(value, array):
        assert array.shape == tuple(3 if size == BATCH else size for size in value.shape)

    for seed in range(200):
        graph = seeded_graph(seed)
        evaluate(graph, sample_inputs(graph, batch=3), observe=compare)
