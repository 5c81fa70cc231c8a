from kcc.compiler import ops
from kcc.compiler.ir.graph import Port
from kcc.compiler.ir.types import BATCH, TensorType
from support.graphs import Sketch
from support.passes import after, assert_unchanged, relu


def test_the_implicit_input_becomes_a_named_one():
    g = Sketch()
    x = g.add(ops.ImplicitInput(TensorType((BATCH, 3))))
    g.graph.inputs.append(Port("relu_input", x))
    graph = g.finish(relu(g, x))
    assert "%implicitinput = ImplicitInput : f32[N,3]" in str(graph)
    assert str(after(graph, "insert-input")) == (
        "graph model(relu_input=%relu_input) {\n"
        "  %relu_input = Input : f32[N,3]\n"
        "  %relu = Unary<fn=relu>(%relu_input) : f32[N,3]\n"
        "  return y=%relu\n"
        "}\n"
    )


def test_an_explicit_input_stays():
    g = Sketch()
    assert_unchanged(g.finish(relu(g, g.batch(3))), "insert-input")
