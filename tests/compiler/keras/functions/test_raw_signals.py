"""The transforms of TensorFlow's graph, against NumPy's."""

import numpy as np
import pytest

from kcc.compiler import ops
from kcc.compiler.ir.interpreter import evaluate
from kcc.compiler.ir.types import BATCH
from kcc.compiler.keras.functions.context import Context
from kcc.compiler.keras.functions.semantics import Semantics
from kcc.compiler.keras.functions.table import call
from support.functions import code_of, lower_code
from support.graphs import Sketch, assert_close

X, Y = np.random.default_rng(0).normal(size=(2, 2, 4, 6)).astype(np.float32)
Z = X + 1j * Y


@pytest.mark.parametrize(
    ("op", "takes_complex", "arguments", "expected"),
    [
        ("RFFT", False, [[8]], np.fft.rfft(X, 8)),
        ("RFFT2D", False, [[4, 6]], np.fft.rfft2(X)),
        ("IRFFT", True, [[10]], np.fft.irfft(Z, 10)),
        ("IRFFT2D", True, [[4, 10]], np.fft.irfft2(Z)),
        ("FFT", True, [], np.fft.fft(Z)),
        ("FFT2D", True, [], np.fft.fft2(Z)),
        ("IFFT2D", True, [], np.fft.ifft2(Z)),
        ("ComplexAbs", True, [], np.abs(Z)),
        ("Angle", True, [], np.angle(Z)),
        ("Conj", True, [], Z.conj()),
        ("ConjugateTranspose", True, [[0, 2, 1]], Z.conj().transpose(0, 2, 1)),
        ("Pad", True, [[[0, 0], [0, 0], [1, 2]]], np.pad(Z, [(0, 0), (0, 0), (1, 2)])),
        ("Mul", True, [2j], Z * 2j),
    ],
)
def test_an_op(op, takes_complex, arguments, expected):
    g = Sketch()
    c = Context(g, Semantics())
    x, y = (g.input(name, (BATCH, 4, 6)) for name in "xy")
    operand = call(c, "raw.Complex", [x, y], {"Tout": "complex64"}) if takes_complex else x
    result = call(c, f"raw.{op}", [operand, *arguments], {})
    graph = g.finish(*(call(c, part, [result], {}) for part in ("raw.Real", "raw.Imag")))
    assert_close(evaluate(graph, [X, Y]), [expected.real, expected.imag])


def test_a_real_signal_is_not_multiplied_by_its_imaginary_part():
    graph = lower_code(code_of("tf.abs(tf.signal.fft(tf.cast(x, tf.complex64)))"), [X])
    assert sum(isinstance(node.op, ops.Linear) for node in graph.nodes()) == 2


def test_paddings_are_joined_to_those_of_no_axes():
    c = Context(Sketch(), Semantics())
    none, pair = call(c, "raw.Fill", [np.array([0, 2]), 0], {}), np.array([[0, 3]], np.int32)
    assert call(c, "raw.ConcatV2", [pair, none, 0], {}).tolist() == [[0, 3]]
