"""An op table and the shared emitter, as a plugin would use them."""

import numpy as np
import pytest

import kcc
from kcc import ops
from kcc.backends.kerasify.rewrites.arithmetic import extremum_as_relu
from kcc.backends.settings import Settings
from kcc.passes.decompose import activations, linear
from kcc.passes.manager import Context
from kcc.passes.transforms.legalize import legalize
from support.graphs import Sketch, op_names
from support.passes import after, dense, relu


def layer(op, e, *operands):
    return e.add(getattr(op, "fn", type(op).__name__), *operands)


def target_with(*functions, others=(ops.Linear,), prefer=()):
    def only_these(op, query, *operands):
        return None if op.fn in functions else f"it has no {op.fn}"

    table = kcc.OpTable()
    table.op(ops.Unary, ops.Binary, why_illegal=only_these, prefer=prefer)(layer)
    table.op(*others)(layer)
    target = kcc.Target(Settings())
    target.name, target.table = "toy", table
    return target


def legal(graph, target):
    return after(graph, "legalize", target=target)


def functions(graph):
    return [getattr(n.op, "fn", type(n.op).__name__) for n in graph.nodes() if n.operands]


def unary(fn):
    g = Sketch()
    return g.finish(g.layer("act", ops.Unary(fn), g.batch(3)))


def affine():
    g = Sketch()
    return g.finish(g.layer("norm", ops.ChannelAffine(1), g.batch(3), g.weight(3), g.weight(3)))


def test_default_decompositions_chain_with_no_list():
    target = target_with("mul", "add", "exp", "power")
    result = legal(unary("swish"), target)
    assert set(functions(result)) == {"mul", "add", "exp", "power"}


def test_a_decomposition_that_leads_nowhere_gives_way_to_the_next():
    assert functions(legal(affine(), target_with("mul", "add"))) == ["mul", "add"]
    assert functions(legal(affine(), target_with("mul"))) == ["Linear"]


def test_a_preference_comes_first_and_a_default_can_be_avoided():
    target = target_with("mul", "add")
    target.table.lacks(ops.ChannelAffine, prefer=[linear.affine_as_diagonal])
    assert op_names(legal(affine(), target)) == ["Linear"]
    target = target_with("mul")
    target.table.lacks(ops.ChannelAffine, reason="no scales", avoid=[linear.affine_as_diagonal])
    with pytest.raises(kcc.UnsupportedError, match=r"'norm'.*no scales.*it has no add"):
        legal(affine(), target)


def test_a_narrowed_rule_hides_the_default():
    target = target_with("mul", "sigmoid")
    assert functions(legal(unary("swish"), target)) == ["sigmoid", "mul"]
    never = activations.expand_activation.when(lambda node: False)
    target.table.lacks(ops.Unary, prefer=[never])
    with pytest.raises(kcc.UnsupportedError):
        legal(unary("swish"), target)


def test_a_refusal_leaves_the_graph_as_it_was_and_names_the_users_op():
    graph = unary("gelu")
    before = str(graph)
    with pytest.raises(kcc.UnsupportedError, match=r"'act'.*it has no gelu; as simpler ops"):
        legalize.run(graph, Context(target_with("mul", "add")))
    assert str(graph) == before


def test_decompositions_that_undo_each_other_are_a_refusal():
    target = target_with("add", "sub", prefer=[extremum_as_relu])
    with pytest.raises(kcc.UnsupportedError, match="it has no relu"):
        legal(unary("relu"), target)


def test_a_loop_is_kept_only_if_its_body_can_be_made_legal():
    g = Sketch()
    cell = ops.Recurrent(ops.SimpleCell(ops.Unary("swish")))
    graph = g.finish(g.add(cell, g.batch(4, 3), g.weight(3, 2), g.weight(2, 2), g.weight(2)))
    others = (ops.Linear, ops.Loop)
    (loop,) = [
        node.op
        for node in legal(graph, target_with("add", "mul", "sigmoid", others=others)).nodes()
        if isinstance(node.op, ops.Loop)
    ]
    assert functions(loop.body) == ["Linear", "add", "sigmoid", "mul"]
    with pytest.raises(kcc.UnsupportedError, match="in its step, it has no swish"):
        legal(graph, target_with("add", others=others))


def emitted(graph, target=None):
    return kcc.InstructionEmitter(graph, target or target_with("relu")).run()


def test_each_output_gets_a_tensor_of_its_own():
    g = Sketch()
    x = g.batch(3)
    y = relu(g, x)
    e = emitted(g.finish(y, y, x, g.constant(np.ones(2))))
    assert [layer.kind for layer in e.outputs] == ["relu", "Identity", "Identity", "Identity"]
    assert len({layer.name for layer in e.layers}) == len(e.layers)


def test_the_listing_leaves_out_what_no_port_needs():
    g = Sketch()
    x = g.batch(3)
    relu(g, x, "unused")
    source, product = emitted(g.finish(dense(g, x))).listing()
    assert (source["type"], product["name"], product["inputs"]) == ("Input", "dense", ["x"])
    assert product["tensors"] == [
        {"name": "dense/k", "shape": [3, 2]},
        {"name": "dense/b", "shape": [2]},
    ]


def test_refusals_while_writing_are_reported_together():
    def refuse(op, e, x):
        raise kcc.UnsupportedError("too wide")

    target = target_with()
    target.table.op(ops.Unary)(refuse)
    g = Sketch()
    x = g.batch(3)
    graph = g.finish(dense(g, relu(g, x, "first")), relu(g, x, "second"))
    with pytest.raises(kcc.UnsupportedError, match="toy target") as caught:
        emitted(graph, target)
    assert [(r.layer, r.reason) for r in caught.value.refusals] == [
        ("first", "too wide"),
        ("second", "too wide"),
    ]


def test_a_table_can_do_without_the_defaults():
    target = target_with("mul", "sigmoid")
    target.table = kcc.OpTable(target.table, defaults=False)
    with pytest.raises(kcc.UnsupportedError, match="it has no swish"):
        legal(unary("swish"), target)
