import kcc
from kcc.compiler.ir.graph import LayerOutput
from support.graphs import Sketch, assert_close, sample_inputs
from support.passes import (
    SAME,
    ToyTarget,
    after,
    batchnorm,
    conv,
    relu,
)


def channels_first(graph):
    return after(graph, "assign-layout", target=ToyTarget(channels_first=True))


def residual_block():
    g = Sketch()
    x = g.batch(5, 6, 4)
    y = conv(g, relu(g, batchnorm(g, conv(g, x, "a", SAME))), "b", SAME)
    return g.finish(g.plus(x, y))


def test_a_layers_result_can_still_be_had_in_kerass_layout():
    graph = residual_block()
    graph["relu"].result.layer_outputs.append(LayerOutput("relu"))
    (x,) = sample_inputs(graph)
    assert_close(
        [kcc.run(channels_first(graph), x, layer="relu")], [kcc.run(graph, x, layer="relu")]
    )
