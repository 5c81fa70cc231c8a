from kcc.backends.systemml.rewrites.whole_kernels import output_padding_as_input_padding
from kcc.compiler import ops
from kcc.passes.driver import Driver
from support.graphs import Sketch, assert_same_outputs, op_names


def transposed(crops):
    g, op = Sketch(), ops.ConvTranspose((2, 3), crops, (1, 1))
    return g.finish(g.add(op, g.batch(6, 7, 2), g.weight(2, 3, 2, 4), g.weight(4)))


def test_it_fires_in_training_and_computes_the_same():
    before = transposed(((1, -1), (-4, 0)))
    after = before.copy()
    assert Driver(after, training=True).apply([output_padding_as_input_padding]) == 1
    assert op_names(after) == ["Pad", "ConvTranspose"]
    assert_same_outputs(before, after)


def test_one_that_only_crops_is_left():
    assert Driver(transposed(((1, 0), (0, 0)))).apply([output_padding_as_input_padding]) == 0
