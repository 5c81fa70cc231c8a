"""Fourier transforms, as products with constant matrices, and the complex numbers they give."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Array, broadcast_shapes, expect, static
from kcc.compiler.ir.weights import Weight
from kcc.compiler.keras.builders import fourier
from kcc.compiler.keras.functions.context import Context
from kcc.compiler.keras.functions.table import Implementation, call, define
from kcc.compiler.keras.functions.values import (
    Complex,
    Name,
    describe,
    integer,
    integers,
    number,
    refuse,
    text,
    truth,
)

Parts = tuple[Value, Value]


def _parts(c: Context, x: Any) -> Parts:
    if not isinstance(x, Complex):
        refuse(f"expected complex numbers, found {describe(x)}")
    return c.real(x.real), c.real(x.imaginary)


def _waves(c: Context, samples: int, bins: int, length: int) -> tuple[Array, Array]:
    """The real and imaginary parts of a forward transform's matrix."""
    c.spend(2 * samples * bins)
    angles = fourier.phases(samples, bins, length)
    # An exact zero keeps the first and last bins real, and so their angles right.
    cosine, sine = (np.round(wave(angles), 12) for wave in (np.cos, np.sin))
    return cosine, -sine


def _product(c: Context, x: Value, matrix: Array) -> Value:
    kernel = c.real(matrix)
    if x.rank == 1:
        return c.b.squeeze(c.b.linear(c.b.with_rank(x, 2), kernel), 0)
    return c.b.linear(x, kernel)


def _transform(c: Context, parts: Parts, axes: int, inverse: bool) -> Parts:
    """The transform over the last `axes` axes."""
    for axis in range(-axes, 0):
        real, imaginary = (c.b.move_axis(part, axis, -1) for part in parts)
        (length,) = static(real.shape[-1:])
        cosine, sine = _waves(c, length, length, length)
        if inverse:
            cosine, sine = cosine / length, -sine / length
        first = c.b.minus(_product(c, real, cosine), _product(c, imaginary, sine))
        second = c.b.plus(_product(c, real, sine), _product(c, imaginary, cosine))
        parts = c.b.move_axis(first, -1, axis), c.b.move_axis(second, -1, axis)
    return parts


def _keras_fft(axes: int, inverse: bool, c: Context, x: Any) -> Parts:
    return _transform(c, _parts(c, Complex(*x)), axes, inverse)


def _tf_fft(axes: int, inverse: bool, c: Context, x: Any) -> Complex:
    return Complex(*_transform(c, _parts(c, x), axes, inverse))


def _rfft(c: Context, x: Any, fft_length: Any) -> Parts:
    value = c.real(x)
    (length,) = static(value.shape[-1:]) if fft_length is None else integers(fft_length)
    samples = min(length, *static(value.shape[-1:]))
    value = c.b.slice(value, -1, 0, samples)
    cosine, sine = _waves(c, samples, length // 2 + 1, length)
    return _product(c, value, cosine), _product(c, value, sine)


def _irfft(c: Context, x: Any, fft_length: Any) -> Value:
    real, imaginary = _parts(c, x)
    (given,) = static(real.shape[-1:])
    (length,) = (2 * (given - 1),) if fft_length is None else integers(fft_length)
    bins = min(given, length // 2 + 1)
    # A bin stands for its mirror image too, unless it is its own.
    share = np.where(2 * np.arange(bins) % length, 2, 1)[:, None] / length
    pairs = zip((real, imaginary), _waves(c, bins, length, length), strict=True)
    return c.b.plus(*(_product(c, c.b.slice(p, -1, 0, bins), w * share) for p, w in pairs))


def _framed(c: Context, x: Value, kernel: Array, step: int) -> Value:
    """Each frame of the last axis times a kernel (frame, columns)."""
    lead = x.shape[:-1]
    signals = c.b.expand_dims(x if x.rank == 2 else c.b.reshape(x, (-1, x.shape[-1])), 2)
    conv = ops.Conv((step,), ((0, 0),), (1,))
    frames = c.b.add(conv, signals, c.real(kernel[:, None]), Weight.zeros(kernel.shape[1]))
    return c.b.reshape(frames, (*lead, *frames.shape[1:]), [x])


def _padded(c: Context, x: Value, before: int, after: int, mode: str = "constant") -> Value:
    return c.b.pad(x, [*[(0, 0)] * (x.rank - 1), (before, after)], mode)


def _to_whole_frames(c: Context, x: Any, length: int, step: int, pad_end: Any) -> Value:
    value = c.real(x)
    expect(length > 0 and step > 0, "a frame's length or step is below 1")
    if not truth(pad_end):
        return value
    (size,) = static(value.shape[-1:])
    return _padded(c, value, 0, max((size - 1) // step * step + length - size, 0))


def _frame(c: Context, x: Any, length: Any, step: Any, pad_end: Any = False) -> Value:
    span, hop = integer(length), integer(step)
    c.spend(span * span)
    frames = _framed(c, _to_whole_frames(c, x, span, hop, pad_end), np.eye(span), hop)
    return c.b.cast(frames, c.tensor(x).type.dtype)


def _spectrum(c: Context, x: Value, taper: Array, step: int, length: int) -> Parts:
    cosine, sine = _waves(c, len(taper), length // 2 + 1, length)
    window = np.where(np.arange(len(taper)) < length, taper, 0)[:, None]
    return _framed(c, x, cosine * window, step), _framed(c, x, sine * window, step)


def _window(name: str, c: Context, length: Any, periodic: Any = True) -> Array:
    c.reserve([integer(length)])
    return fourier.raised_cosine(name, integer(length), truth(periodic)).astype(np.float32)


def _tf_stft(
    c: Context, x: Any, frame: Any, step: Any, fft_length: Any, window: Any, pad_end: Any
) -> Complex:
    span, hop = integer(frame), integer(step)
    c.reserve([span])
    length = 1 << (span - 1).bit_length() if fft_length is None else integer(fft_length)
    if isinstance(window, Name):
        taper = c.array(call(c, window.path, [span], {}))
    elif isinstance(window, str):  # a file keeps only the function's name
        taper = _window(window.removesuffix("_window"), c, span)
    else:
        taper = np.ones(span) if window is None else c.array(window(span, dtype="float32"))
    return Complex(*_spectrum(c, _to_whole_frames(c, x, span, hop, pad_end), taper, hop, length))


def _keras_stft(
    c: Context, x: Any, frame: Any, step: Any, fft_length: Any, window: Any, center: Any
) -> Parts:
    span, length, value = integer(frame), integer(fft_length), c.real(x)
    expect(0 < span <= length, f"a window of {span} does not fit frames of {length}")
    c.reserve([length])
    if truth(center):
        value = _padded(c, value, length // 2, length // 2, "reflect")
    taper: Array = np.ones(length)
    if window is not None:
        bell = _window(text(window), c, span) if isinstance(window, str) else c.array(window)
        expect(bell.shape == (span,), f"the window must have {span} values")
        before = (length - span) // 2
        taper = np.pad(bell, (before, length - span - before))
    return _spectrum(c, value, taper, integer(step), length)


def _mel_matrix(c: Context, mels: Any, bins: Any, rate: Any, low: Any, high: Any) -> Array:
    shape = integer(bins), integer(mels)
    c.reserve(shape)
    return fourier.mel_matrix(shape, number(rate), (number(low), number(high))).astype(np.float32)


def _mfccs(c: Context, x: Any) -> Value:
    value = c.real(x)
    (size,) = static(value.shape[-1:])
    c.spend(size * size)
    angles = np.pi * np.outer(np.arange(size) + 0.5, np.arange(size)) / size
    return _product(c, value, np.cos(angles) * np.sqrt(2 / size))


def _of_parts(function: Callable[[Context, Value, Value], Any]) -> Implementation:
    """A function of complex numbers, which takes real ones too."""

    def implementation(c: Context, x: Any) -> Any:
        number = x if isinstance(x, Complex) else Complex.of_real(c.b, c.real(x))
        return function(c, *_parts(c, number))

    return implementation


def _complex(c: Context, real: Any, imaginary: Any) -> Complex:
    first, second = c.real(real), c.real(imaginary)
    shape = broadcast_shapes(*(x.shape for x in c.b.aligned(first, second)))
    return Complex(*(c.b.broadcast(x, shape, [first, second]) for x in (first, second)))


for _name, _axes in (("fft", 1), ("fft2", 2), ("ifft2", 2)):
    define(f"ops.{_name}", "x", partial(_keras_fft, _axes, _name[0] == "i"))
for _name, _axes in (("fft", 1), ("ifft", 1), ("fft2d", 2), ("ifft2d", 2)):
    define(f"tf.signal.{_name} tf.{_name}", "input ~name", partial(_tf_fft, _axes, _name[0] == "i"))
define("ops.rfft", "x fft_length=None", _rfft)
define("ops.irfft", "x fft_length=None", lambda c, x, n: _irfft(c, Complex(*x), n))
_REAL = "input_tensor fft_length=None ~name"
define("tf.signal.rfft tf.spectral.rfft", _REAL, lambda c, x, n: Complex(*_rfft(c, x, n)))
define("tf.signal.irfft tf.spectral.irfft", _REAL, _irfft)
define(
    "tf.signal.stft",
    "signals frame_length frame_step fft_length=None window_fn='hann' pad_end=False ~name",
    _tf_stft,
)
define(
    "ops.stft",
    "x sequence_length sequence_stride fft_length window='hann' center=True",
    _keras_stft,
)
define(
    "tf.signal.frame",
    "signal frame_length frame_step pad_end=False !pad_value=0 !axis=-1 ~name",
    _frame,
)
define("ops.extract_sequences", "x sequence_length sequence_stride", _frame)
for _name in fourier.RAISED_COSINES:
    define(
        f"tf.signal.{_name}_window",
        "window_length periodic=True ~dtype ~name",
        partial(_window, _name),
    )
define(
    "tf.signal.linear_to_mel_weight_matrix",
    "num_mel_bins=20 num_spectrogram_bins=129 sample_rate=8000 lower_edge_hertz=125.0 "
    "upper_edge_hertz=3800.0 ~dtype ~name",
    _mel_matrix,
)
define("tf.signal.mfccs_from_log_mel_spectrograms", "log_mel_spectrograms ~name", _mfccs)
define("tf.complex", "real imag ~name", _complex)
define("tf.real ops.real", "input|x ~name", _of_parts(lambda c, real, imaginary: real))
define("tf.imag ops.imag", "input|x ~name", _of_parts(lambda c, real, imaginary: imaginary))
define("tf.angle ops.angle", "input|x ~name", _of_parts(lambda c, *z: fourier.angle(c.b, *z)))
