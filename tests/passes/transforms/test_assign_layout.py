import pytest

import kcc
from kcc.compiler import ops
from kcc.compiler.ir.graph import LayerOutput
from support.graphs import Sketch, assert_close, op_names, sample_inputs
from support.passes import (
    SAME,
    ToyTarget,
    after,
    assert_body,
    assert_unchanged,
    batchnorm,
    conv,
    dense,
    relu,
)


def channels_first(graph, ports_follow_layout=False, **keywords):
    target = ToyTarget(channels_first=True, ports_follow_layout=ports_follow_layout)
    return after(graph, "assign-layout", target=target, **keywords)


def residual_block():
    g = Sketch()
    x = g.batch(5, 6, 4)
    y = conv(g, relu(g, batchnorm(g, conv(g, x, "a", SAME))), "b", SAME)
    return g.finish(g.plus(x, y))


def test_transposes_stand_only_at_the_ports():
    names = op_names(channels_first(residual_block()))
    assert names == ["Transpose", "Conv", "BatchNorm", "Unary", "Conv", "Binary", "Transpose"]


def test_ports_may_take_the_transposes():
    result = channels_first(residual_block(), ports_follow_layout=True)
    assert "Transpose" not in op_names(result)
    assert [port.axes for port in (*result.inputs, *result.outputs)] == [(0, 3, 1, 2)] * 2


def test_a_layers_result_can_still_be_had_in_kerass_layout():
    graph = residual_block()
    graph["relu"].result.layer_outputs.append(LayerOutput("relu"))
    (x,) = sample_inputs(graph)
    assert_close(
        [kcc.run(channels_first(graph), x, layer="relu")], [kcc.run(graph, x, layer="relu")]
    )


def test_the_rows_of_a_linear_after_a_flatten_are_reordered():
    g = Sketch()
    flat = g.layer("flatten", ops.Flatten(), conv(g, g.batch(4, 5, 3)))
    assert_body(
        channels_first(g.finish(dense(g, flat)), ports_follow_layout=True),
        """
        %conv = Conv<channels_first=true, strides=[1,1], pads=[[0,0],[0,0]], dilations=[1,1]>\
(%x, %conv/k, %conv/b) : f32[N,4,2,3]
        %flatten = Flatten(%conv) : f32[N,24]
        %dense = Linear(%flatten, %dense/k, %dense/b) : f32[N,2]
        """,
    )


@pytest.mark.parametrize(
    "between",
    [
        lambda g, x: g.add(ops.Dropout(0.5), x),
        batchnorm,
        lambda g, x: relu(g, g.concat([g.batch(3, name="extra"), x], 1)),
    ],
)
def test_the_order_crosses_what_lies_between(between):
    g = Sketch()
    flat = g.add(ops.Flatten(), conv(g, g.batch(4, 5, 3)))
    result = channels_first(g.finish(dense(g, between(g, flat))), True, training=True)
    assert "Transpose" not in op_names(result)


def test_a_flatten_that_is_an_output_gets_kerass_order():
    g = Sketch()
    graph = g.finish(g.add(ops.Flatten(), conv(g, g.batch(4, 5, 3))))
    assert op_names(channels_first(graph, True)) == ["Conv", "Transpose", "Flatten"]


def test_a_graph_already_in_the_targets_layout_is_left_alone():
    assert_unchanged(residual_block(), "assign-layout", target=ToyTarget(channels_first=False))
