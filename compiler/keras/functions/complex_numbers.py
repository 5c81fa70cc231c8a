"""What the known functions do with complex numbers, which the IR holds as two real tensors.

This module is loaded last, since it looks up the functions that the others define.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from kcc.compiler.ir.graph import Value
from kcc.compiler.keras.builders import complex_numbers, fourier
from kcc.compiler.keras.functions import arithmetic, indexing, movement, products
from kcc.compiler.keras.functions.arithmetic import parts
from kcc.compiler.keras.functions.context import Context, scalar
from kcc.compiler.keras.functions.table import FUNCTIONS, ON_COMPLEX, Implementation, define
from kcc.compiler.keras.functions.values import Complex, describe, refuse, truth

# These move or add up elements, so they treat the two parts alike.
_PARTWISE = """
    reshape expanddims squeeze transpose permutedimensions swapaxes moveaxis concat concatv2
    concatenate stack pack unstack unpack split splitv tile repeat broadcastto reverse reversev2
    flip roll slice stridedslice getitem gather gatherv2 take sum reducesum mean reducemean cumsum
    addn fftshift ifftshift
"""


def _part(x: Any, name: str) -> Any:
    if isinstance(x, list | tuple) and any(isinstance(item, Complex) for item in x):
        if not all(isinstance(item, Complex) for item in x):
            refuse("a list holds both complex and real tensors")
        return [getattr(item, name) for item in x]
    return getattr(x, name) if isinstance(x, Complex) else x


def _partwise(function: Implementation, data: tuple[int, ...], c: Context, *given: Any) -> Any:
    """The arguments at the positions `data` count as complex even if they are written as reals."""
    arguments = [
        Complex(*parts(c, x)) if position in data else x for position, x in enumerate(given)
    ]
    real, imaginary = (
        function(c, *(_part(x, name) for x in arguments)) for name in ("real", "imaginary")
    )
    if isinstance(real, list | tuple):
        return [Complex(*pair) for pair in zip(real, imaginary, strict=True)]
    return Complex(real, imaginary)


def _pad(c: Context, x: Any, pads: Any, mode: Any = "constant", fill: Any = 0) -> Any:
    fill = fill if isinstance(fill, Complex) else Complex(fill, 0)
    return _partwise(movement.pad, (0,), c, x, pads, mode, fill)


def _unary(fn: str, c: Context, x: Any) -> Value | Complex:
    z = parts(c, x)
    match fn:
        case "abs":
            return complex_numbers.magnitude(c.b, z)
        case "neg":
            return Complex(*(c.b.unary(fn, part) for part in z))
        case "exp":
            return Complex(*complex_numbers.exponential(c.b, z))
        case "log":
            size = c.b.unary(fn, complex_numbers.magnitude(c.b, z))
            return Complex(size, fourier.angle(c.b, *z))
    return refuse(f"kcc has no {fn} of complex numbers")


def _binary(fn: str, c: Context, x: Any, y: Any) -> Complex:
    left, right = parts(c, x), parts(c, y)
    match fn:
        case "add" | "sub":
            return Complex(*(c.b.binary(fn, *pair) for pair in zip(left, right, strict=True)))
        case "mul":
            return Complex(*complex_numbers.product(c.b, left, right))
        case "div" | "classic_div":
            return Complex(*complex_numbers.quotient(c.b, left, right))
        case "pow" if scalar(y) == 2:
            return _binary("mul", c, x, x)
    return refuse(f"kcc has no {fn} of complex numbers")


def _matmul(c: Context, x: Any, y: Any, *transposed: Any) -> Complex:
    if any(map(truth, transposed)):  # some of these flags conjugate too
        refuse("kcc multiplies complex matrices only as they are; transpose them beforehand")
    return _bilinear(partial(products.matmul, c), c, x, y)


def _einsum(c: Context, equation: Any, *operands: Any) -> Complex:
    if len(operands) != 2:
        refuse(f"kcc takes two operands for an einsum of complex numbers, not {len(operands)}")
    return _bilinear(partial(FUNCTIONS["tf.einsum"].implementation, c, equation), c, *operands)


def _bilinear(times: Callable[[Value, Value], Value], c: Context, x: Any, y: Any) -> Complex:
    return Complex(*complex_numbers.product(c.b, parts(c, x), parts(c, y), times))


def _complex(c: Context, real: Any, imaginary: Any) -> Complex:
    return Complex(*complex_numbers.of_one_shape(c.b, c.real(real), c.real(imaginary)))


def _from_pairs(c: Context, x: Any) -> Complex:
    pairs = c.real(x)
    if pairs.shape[-1:] != (2,):
        refuse(f"expected pairs along the last axis, found {describe(x)} of shape {pairs.shape}")
    return Complex(c.b.index(pairs, -1, 0), c.b.index(pairs, -1, 1))


for _paths, _op, _function in (
    ("tf.real ops.real", "Real", lambda c, x: parts(c, x)[0]),
    ("tf.imag ops.imag", "Imag", lambda c, x: parts(c, x)[1]),
    ("tf.angle ops.angle", "Angle", lambda c, x: fourier.angle(c.b, *parts(c, x))),
    ("tf.conj ops.conj ops.conjugate", "Conj", movement.conjugate),
    ("", "ComplexAbs", partial(_unary, "abs")),
):
    define(_paths, "input|x ~name", _function)
    define(f"raw.{_op}", "x * ~Tout", _function)
define("tf.complex", "real imag ~name", _complex)
define("raw.Complex", "real imag * ~Tout", _complex)
define("ops.view_as_complex", "x", _from_pairs)
define("ops.view_as_real", "x", lambda c, x: c.b.stack(parts(c, x), -1))

for _path, _entry in FUNCTIONS.items():
    _name = _path.rpartition(".")[2].replace("_", "").lower()
    if _name in _PARTWISE.split() and _path != "tf.transpose":  # that one may conjugate
        ON_COMPLEX[_entry.implementation] = partial(_partwise, _entry.implementation, ())
ON_COMPLEX[indexing.subscript] = partial(_partwise, indexing.subscript, ())
ON_COMPLEX[arithmetic.where] = partial(_partwise, arithmetic.where, (1, 2))
ON_COMPLEX[arithmetic.tf_where] = partial(_partwise, arithmetic.tf_where, (1, 2))
ON_COMPLEX[movement.pad] = _pad
ON_COMPLEX[arithmetic.unary] = _unary
ON_COMPLEX[arithmetic.binary] = _binary
ON_COMPLEX[arithmetic.square] = lambda c, x: _binary("mul", c, x, x)
ON_COMPLEX[products.matmul] = _matmul
ON_COMPLEX[FUNCTIONS["tf.einsum"].implementation] = _einsum
