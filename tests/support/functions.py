"""Lowers a Python function, or its stored bytecode, as a Lambda's would be."""

import marshal

from kcc.compiler.ir.interpreter import evaluate
from kcc.compiler.ir.types import BATCH, DType
from kcc.compiler.keras.bytecode.decode import decode
from kcc.compiler.keras.bytecode.interpreter import load_function
from kcc.compiler.keras.functions.context import Context
from kcc.compiler.keras.functions.semantics import Semantics
from kcc.compiler.keras.layers.function_results import results
from support.graphs import Sketch

KERAS_3 = Semantics()


def code_of(expression, parameters="x"):
    """The marshalled code of a lambda, as this Python compiles it."""
    module = compile(f"lambda {parameters}: {expression}", "/test.py", "eval")
    return marshal.dumps(module.co_consts[0])


def lower_code(data, arrays, semantics=KERAS_3, defaults=(), closure=(), shapes=None):
    g = Sketch()
    shapes = shapes or [(BATCH, *array.shape[1:]) for array in arrays]
    inputs = [
        g.input(f"x{i}", shape, DType(array.dtype.name))
        for i, (array, shape) in enumerate(zip(arrays, shapes, strict=True))
    ]
    c = Context(g, semantics)
    function = load_function(c, decode(data), defaults, closure)
    found = results(c, function.caller(function, inputs, {}))
    return g.finish(*(x.as_value(g) if hasattr(x, "as_value") else x for x in found))


def run_code(data, arrays, **options):
    return evaluate(lower_code(data, arrays, **options), arrays)
