"""The golden cases check the hashes against TensorFlow. These check when a table is used."""

import numpy as np
import pytest

import kcc
from kcc.compiler import ops
from kcc.compiler.ir.interpreter import evaluate
from kcc.compiler.ir.types import BATCH, DType
from kcc.compiler.keras.builders.hashing import hashed
from support.golden import case_named
from support.graphs import Sketch

CROSS = ops.Hash("cross", 1000)


@pytest.mark.parametrize(
    ("build", "is_table"),
    [
        (lambda g, small, any_: [small, g.minus(-7, g.cast(small, DType.INT32))], True),
        (lambda g, small, any_: [g.add(ops.Hash("farm", 5), any_), small], True),
        (lambda g, small, any_: [small, any_], False),
        (lambda g, small, any_: [small, small, small], False),
    ],
)
def test_a_table_takes_the_place_of_a_hash_of_few_values(build, is_table):
    g = Sketch()
    operands = build(g, g.input("a", (BATCH,), DType.UINT8), g.input("b", (BATCH,), DType.INT64))
    result = hashed(g, CROSS, operands)
    assert isinstance(result.node.op, ops.Gather if is_table else ops.Hash)
    data = [np.array([0, 3, 255], np.uint8), np.array([-(1 << 62), 0, 77])]
    found, *ids = evaluate(g.finish(result, *operands), data)
    np.testing.assert_array_equal(found, CROSS.evaluate(*(x.astype(np.int64) for x in ids)))


@pytest.mark.parametrize("name", ["keras3/hashing", "keras3/hashed-crossing"])
@pytest.mark.parametrize("opset", [11, 18])
def test_onnx_computes_a_hash_with_and_without_bitwise_ops(name, opset):
    case = case_named(name)
    case.check_in_process(case.compile("onnx", opset=opset))


def test_a_hash_is_refused_for_runtimes_without_long_integers():
    with pytest.raises(kcc.UnsupportedError, match="64-bit integers"):
        case_named("keras3/hashing").compile("onnx", unroll=True)
