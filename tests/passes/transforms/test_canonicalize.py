from kcc.compiler import ops
from support.graphs import Sketch, op_names
from support.passes import after, dense


def flatten_behind_a_scale():
    g = Sketch()
    return g.finish(dense(g, g.times(g.add(ops.Flatten(), g.batch(2, 3)), 0.5)))


def test_a_later_pass_makes_work_for_an_earlier_one():
    graph = flatten_behind_a_scale()
    assert op_names(after(graph, "elide-flatten", "fold-scale")) == ["Flatten", "Linear"]
    assert op_names(after(graph, "elide-flatten", "fold-scale", "settle")) == ["Linear"]


def test_it_leaves_out_the_rules_of_a_pass_that_did_not_run():
    assert op_names(after(flatten_behind_a_scale(), "fold-scale", "settle")) == [
        "Flatten",
        "Linear",
    ]
