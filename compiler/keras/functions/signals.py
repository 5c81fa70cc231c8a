"""Fourier and cosine transforms, as products with constant matrices."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Array, expect, static
from kcc.compiler.keras.builders import fourier
from kcc.compiler.keras.builders.complex_numbers import Parts, product
from kcc.compiler.keras.functions.arithmetic import parts
from kcc.compiler.keras.functions.context import Context
from kcc.compiler.keras.functions.table import define
from kcc.compiler.keras.functions.values import Complex, integer, integers


def waves(c: Context, samples: int, bins: int, length: int) -> tuple[Array, Array]:
    """The real and imaginary parts of a forward transform's matrix."""
    c.spend(2 * samples * bins)
    angles = fourier.phases(samples, bins, length)
    # An exact zero keeps the first and last bins real, and so their angles right.
    cosine, sine = (np.round(wave(angles), 12) for wave in (np.cos, np.sin))
    return cosine, -sine


def _product(c: Context, x: Value, matrix: Array | Value) -> Value:
    kernel = c.real(matrix)
    if x.rank == 1:
        return c.b.squeeze(c.b.linear(c.b.with_rank(x, 2), kernel), 0)
    return c.b.linear(x, kernel)


def _transform(c: Context, z: Parts, axes: Sequence[int], inverse: bool) -> Parts:
    for axis in axes:
        real, imaginary = (c.b.move_axis(part, axis, -1) for part in z)
        (length,) = static(real.shape[-1:])
        cosine, sine = waves(c, length, length, length)
        if inverse:
            cosine, sine = cosine / length, -sine / length
        matrix = c.real(cosine), c.real(sine)
        real, imaginary = product(c.b, (real, imaginary), matrix, partial(_product, c))
        z = c.b.move_axis(real, -1, axis), c.b.move_axis(imaginary, -1, axis)
    return z


def _keras_fft(axes: int, inverse: bool, c: Context, x: Any) -> Parts:
    return _transform(c, parts(c, Complex(*x)), range(-axes, 0), inverse)


def _tf_fft(axes: int, inverse: bool, c: Context, x: Any) -> Complex:
    return Complex(*_transform(c, parts(c, x), range(-axes, 0), inverse))


def _rfft(c: Context, x: Any, fft_length: Any) -> Parts:
    value = c.real(x)
    (length,) = static(value.shape[-1:]) if fft_length is None else integers(fft_length)
    samples = min(length, *static(value.shape[-1:]))
    value = c.b.slice(value, -1, 0, samples)
    cosine, sine = waves(c, samples, length // 2 + 1, length)
    return _product(c, value, cosine), _product(c, value, sine)


def irfft(c: Context, x: Any, fft_length: Any) -> Value:
    real, imaginary = parts(c, x)
    (given,) = static(real.shape[-1:])
    (length,) = (2 * (given - 1),) if fft_length is None else integers(fft_length)
    bins = min(given, length // 2 + 1)
    # A bin stands for its mirror image too, unless it is its own.
    share = np.where(2 * np.arange(bins) % length, 2, 1)[:, None] / length
    pairs = zip((real, imaginary), waves(c, bins, length, length), strict=True)
    return c.b.plus(*(_product(c, c.b.slice(p, -1, 0, bins), w * share) for p, w in pairs))


def _fitted(c: Context, x: Value, lengths: Sequence[int]) -> Value:
    """Cropped, or padded with zeros, to these lengths on the axes before the last."""
    sizes = static(x.shape[-1 - len(lengths) : -1])
    pads = [(0, length - size) for length, size in zip(lengths, sizes, strict=True)]
    return c.b.pad(x, [*[(0, 0)] * (x.rank - 1 - len(pads)), *pads, (0, 0)])


def _lengths(axes: int, x: Value, fft_length: Any) -> tuple[Sequence[int], int | None]:
    """Those of a real transform along the outer axes, and along the last if that is given."""
    if fft_length is None:
        return static(x.shape[x.rank - axes : -1]), None
    *outer, last = integers(fft_length)
    expect(len(outer) == axes - 1 and min([last, *outer]) > 0, f"it needs {axes} positive lengths")
    return outer, last


def _tf_rfft(axes: int, c: Context, x: Any, fft_length: Any) -> Complex:
    outer, last = _lengths(axes, c.real(x), fft_length)
    halved = _rfft(c, _fitted(c, c.real(x), outer), last)
    return Complex(*_transform(c, halved, range(-axes, -1), False))


def _tf_irfft(axes: int, c: Context, x: Any, fft_length: Any) -> Value:
    real, imaginary = parts(c, x)
    outer, last = _lengths(axes, real, fft_length)
    z = _fitted(c, real, outer), _fitted(c, imaginary, outer)
    return irfft(c, Complex(*_transform(c, z, range(-axes, -1), True)), last)


def _shift(sign: int, c: Context, x: Any, axes: Any) -> Value:
    value = c.tensor(x)
    for axis in c.axes(value, axes):
        (size,) = static([value.shape[axis]])
        if cut := -sign * (size // 2) % size:
            halves = c.b.slice(value, axis, cut, None), c.b.slice(value, axis, 0, cut)
            value = c.b.concat(halves, axis)
    return value


def _dct_matrix(kind: int, length: int, is_orthonormal: bool) -> Array:
    """Types 2 and 3 are each other's transpose, but for their scales."""
    steps = np.arange(length)
    if kind == 1:
        expect(length > 1 and not is_orthonormal, "a DCT of type 1 needs two values, and no norm")
        ends = np.where(steps % (length - 1), 2, 1)[:, None]
        return np.asarray(ends * np.cos(np.pi * np.outer(steps, steps) / (length - 1)))
    matrix = 2 * np.cos(np.pi * np.outer(steps + 0.5, steps + 0.5 * (kind == 4)) / length)
    if kind != 4:
        matrix[:, 0] *= np.sqrt(0.5) if is_orthonormal else 0.5 if kind == 3 else 1
    matrix /= np.sqrt(2 * length) if is_orthonormal else 1
    return np.asarray(matrix.T if kind == 3 else matrix)


def _dct(inverse: bool, c: Context, x: Any, type_: Any, n: Any, norm: Any) -> Value:
    value, kind = c.real(x), integer(type_)
    expect(kind in (1, 2, 3, 4) and norm in (None, "ortho"), "there is no such DCT")
    (size,) = static(value.shape[-1:])
    length = size if n is None else integer(n)
    c.reserve([length, length])
    kind = 5 - kind if inverse and kind in (2, 3) else kind
    matrix = _dct_matrix(kind, length, norm is not None)
    return _product(c, c.b.slice(value, -1, 0, length), matrix[:size])


def _mfccs(c: Context, x: Any) -> Value:
    (size,) = static(c.real(x).shape[-1:])
    c.reserve([size, size])
    return _product(c, c.real(x), _dct_matrix(2, size, False) / np.sqrt(2 * size))


for _name, _axes in (("fft", 1), ("fft2", 2), ("ifft2", 2)):
    define(f"ops.{_name}", "x", partial(_keras_fft, _axes, _name[0] == "i"))
define("ops.rfft", "x fft_length=None", _rfft)
define("ops.irfft", "x fft_length=None", lambda c, x, n: irfft(c, Complex(*x), n))
for _axes, _suffix in enumerate(("", "2d", "3d"), 1):
    for _name in (f"fft{_suffix}", f"ifft{_suffix}"):
        _function = partial(_tf_fft, _axes, _name[0] == "i")
        define(f"tf.signal.{_name} tf.spectral.{_name} tf.{_name}", "input ~name", _function)
        define(f"raw.{_name.upper()}", "x * ~Tcomplex", _function)
    for _name, _real in ((f"rfft{_suffix}", _tf_rfft), (f"irfft{_suffix}", _tf_irfft)):
        _paths = f"tf.signal.{_name} tf.spectral.{_name}"
        define(_paths, "input_tensor fft_length=None ~name", partial(_real, _axes))
        define(f"raw.{_name.upper()}", "x fft_length * ~Treal ~Tcomplex", partial(_real, _axes))
define("tf.signal.fftshift", "x axes=None ~name", partial(_shift, 1))
define("tf.signal.ifftshift", "x axes=None ~name", partial(_shift, -1))
for _name in ("dct", "idct"):
    define(
        f"tf.signal.{_name} tf.spectral.{_name}",
        "input type=2 n=None !axis=-1 norm=None ~name",
        partial(_dct, _name == "idct"),
    )
define("tf.signal.mfccs_from_log_mel_spectrograms", "log_mel_spectrograms ~name", _mfccs)
