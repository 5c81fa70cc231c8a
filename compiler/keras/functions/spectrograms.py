"""Frames, windows and short-time Fourier transforms, which are strided convolutions."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Array, expect, static
from kcc.compiler.ir.weights import Weight
from kcc.compiler.keras.builders import fourier
from kcc.compiler.keras.builders.complex_numbers import Parts
from kcc.compiler.keras.functions.arithmetic import add_all
from kcc.compiler.keras.functions.context import Context
from kcc.compiler.keras.functions.signals import irfft, waves
from kcc.compiler.keras.functions.table import call, define
from kcc.compiler.keras.functions.values import Complex, Name, integer, number, truth


def _framed(c: Context, x: Value, kernel: Array, step: int) -> Value:
    """Each frame of the last axis times a kernel (frame, columns)."""
    lead = x.shape[:-1]
    signals = c.b.expand_dims(x if x.rank == 2 else c.b.reshape(x, (-1, x.shape[-1])), 2)
    conv = ops.Conv((step,), ((0, 0),), (1,))
    frames = c.b.add(conv, signals, c.real(kernel[:, None]), Weight.zeros(kernel.shape[1]))
    return c.b.reshape(frames, (*lead, *frames.shape[1:]), [x])


def _padded(
    c: Context, x: Value, before: int, after: int, mode: str = "constant", fill: float = 0.0
) -> Value:
    return c.b.pad(x, [*[(0, 0)] * (x.rank - 1), (before, after)], mode, fill)


def _to_whole_frames(
    c: Context, value: Value, length: int, step: int, pad_end: Any, fill: float = 0.0
) -> Value:
    expect(length > 0 and step > 0, "a frame's length or step is below 1")
    if not truth(pad_end):
        return value
    (size,) = static(value.shape[-1:])
    return _padded(c, value, 0, max((size - 1) // step * step + length - size, 0), fill=fill)


def _frame(
    c: Context, x: Any, length: Any, step: Any, pad_end: Any = False, fill: Any = 0, axis: Any = -1
) -> Value:
    span, hop, (along,) = integer(length), integer(step), c.axes(c.tensor(x), axis)
    c.spend(span * span)
    signals = c.b.move_axis(c.real(x), along, -1)
    whole = _to_whole_frames(c, signals, span, hop, pad_end, number(fill))
    frames = _framed(c, whole, np.eye(span), hop)
    last = frames.rank - 2
    frames = c.b.transpose(frames, [*range(along), last, last + 1, *range(along, last)])
    return c.b.cast(frames, c.tensor(x).type.dtype)


def _overlap_and_add(c: Context, x: Any, step: Any) -> Value:
    """Each frame is cut into pieces of one step, which are shifted to their places and summed."""
    frames, hop = c.tensor(x), integer(step)
    expect(frames.rank > 1 and hop > 0, "it needs frames, and a step of 1 or more")
    (span,) = static(frames.shape[-1:])
    count = len(c.count(-(-span // hop)))
    padded, lead = _padded(c, frames, 0, count * hop - span), [(0, 0)] * (frames.rank - 2)
    pieces = enumerate(c.b.split(padded, -1, count))
    total = add_all(c, [c.b.pad(piece, [*lead, (i, count - 1 - i), (0, 0)]) for i, piece in pieces])
    signal = c.b.reshape(total, (*total.shape[:-2], total.shape[-2] * hop))
    return _padded(c, signal, 0, span - count * hop)


def _spectrum(c: Context, x: Value, taper: Array, step: int, length: int) -> Parts:
    cosine, sine = waves(c, len(taper), length // 2 + 1, length)
    window = np.where(np.arange(len(taper)) < length, taper, 0)[:, None]
    return _framed(c, x, cosine * window, step), _framed(c, x, sine * window, step)


def _window(name: str, c: Context, length: Any, periodic: Any = True) -> Array:
    c.reserve([integer(length)])
    return fourier.raised_cosine(name, integer(length), truth(periodic)).astype(np.float32)


def _kaiser_window(c: Context, length: Any, beta: Any) -> Array:
    c.reserve([integer(length)])
    return np.kaiser(integer(length), number(beta)).astype(np.float32)


def _vorbis_window(c: Context, length: Any) -> Array:
    c.reserve([integer(length)])
    arc = np.sin(np.pi * (np.arange(integer(length)) + 0.5) / integer(length))
    return np.asarray(np.sin(np.pi / 2 * arc**2), np.float32)


def _numpy_window(name: str, c: Context, length: Any) -> Array:
    c.reserve([integer(length)])
    return np.asarray(getattr(np, name)(integer(length)), np.float32)


def _tf_taper(c: Context, window: Any, span: int) -> Array:
    c.reserve([span])
    if isinstance(window, str):  # a file keeps only the function's name
        window = Name(f"tf.signal.{window.removeprefix('signal.')}")
    if isinstance(window, Name):
        return c.array(call(c, window.path, [span], {}))
    return np.ones(span) if window is None else c.array(window(span, dtype="float32"))


def _keras_taper(c: Context, window: Any, span: int, length: int) -> Array:
    expect(0 < span <= length, f"a window of {span} does not fit frames of {length}")
    c.reserve([length])
    if window is None:
        return np.ones(length)
    bell = _window(window, c, span) if isinstance(window, str) else c.array(window)
    expect(bell.shape == (span,), f"the window must have {span} values")
    before = (length - span) // 2
    return np.pad(bell, (before, length - span - before))


def _undoing(taper: Array, step: int) -> Array:
    """The window with which an inverse transform gives back what was cut up with `taper`."""
    expect(step > 0, "a frame's step is below 1")
    places = np.arange(len(taper)) % step
    energy = np.bincount(places, taper**2)[places]
    return np.asarray(taper / np.where(energy, energy, 1), np.float32)


def _inverse_window(c: Context, step: Any, forward: Any) -> Callable[..., Array]:
    return lambda span, dtype=None: _undoing(_tf_taper(c, forward, integer(span)), integer(step))


def _tf_length(span: int, fft_length: Any) -> int:
    return 1 << (span - 1).bit_length() if fft_length is None else integer(fft_length)


def _tf_stft(
    c: Context, x: Any, frame: Any, step: Any, fft_length: Any, window: Any, pad_end: Any
) -> Complex:
    span, hop = integer(frame), integer(step)
    whole, taper = _to_whole_frames(c, c.real(x), span, hop, pad_end), _tf_taper(c, window, span)
    return Complex(*_spectrum(c, whole, taper, hop, _tf_length(span, fft_length)))


def _keras_stft(
    c: Context, x: Any, frame: Any, step: Any, fft_length: Any, window: Any, center: Any
) -> Parts:
    length, value = integer(fft_length), c.real(x)
    taper = _keras_taper(c, window, integer(frame), length)
    if truth(center):
        value = _padded(c, value, length // 2, length // 2, "reflect")
    return _spectrum(c, value, taper, integer(step), length)


def _tf_inverse_stft(
    c: Context, x: Any, frame: Any, step: Any, fft_length: Any, window: Any
) -> Value:
    span = integer(frame)
    taper, length = _tf_taper(c, window, span), _tf_length(span, fft_length)
    frames = _padded(c, irfft(c, x, length), 0, span - length)
    return _overlap_and_add(c, c.b.times(frames, taper), step)


def _keras_inverse_stft(
    c: Context, x: Any, frame: Any, step: Any, fft_length: Any, size: Any, window: Any, center: Any
) -> Value:
    length = integer(fft_length)
    taper = _keras_taper(c, window, integer(frame), length)
    frames = irfft(c, Complex(*x), length)
    if window is not None:
        frames = c.b.times(frames, _undoing(taper, integer(step)))
    margin = length // 2 if truth(center) else 0
    stop = (-margin or None) if size is None else margin + integer(size)
    return c.b.slice(_overlap_and_add(c, frames, step), -1, margin, stop)


def _mel_matrix(c: Context, mels: Any, bins: Any, rate: Any, low: Any, high: Any) -> Array:
    shape = integer(bins), integer(mels)
    c.reserve(shape)
    return fourier.mel_matrix(shape, number(rate), (number(low), number(high))).astype(np.float32)


define(
    "tf.signal.stft",
    "signals frame_length frame_step fft_length=None window_fn='hann_window' pad_end=False ~name",
    _tf_stft,
)
define(
    "ops.stft",
    "x sequence_length sequence_stride fft_length window='hann' center=True",
    _keras_stft,
)
define(
    "tf.signal.frame",
    "signal frame_length frame_step pad_end=False pad_value=0 axis=-1 ~name",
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
define(
    "tf.signal.inverse_stft",
    "stfts frame_length frame_step fft_length=None window_fn='hann_window' ~name",
    _tf_inverse_stft,
)
define(
    "ops.istft",
    "x sequence_length sequence_stride fft_length length=None window='hann' center=True",
    _keras_inverse_stft,
)
define(
    "tf.signal.inverse_stft_window_fn",
    "frame_step forward_window_fn='hann_window' ~name",
    _inverse_window,
)
define("tf.signal.overlap_and_add", "signal frame_step ~name", _overlap_and_add)
define("tf.signal.kaiser_window", "window_length beta=12.0 ~dtype ~name", _kaiser_window)
define("ops.kaiser np.kaiser", "x|M beta", _kaiser_window)
define("tf.signal.vorbis_window", "window_length ~dtype ~name", _vorbis_window)
for _name in ("bartlett", "blackman", "hamming", "hanning"):
    define(f"ops.{_name} np.{_name}", "x|M", partial(_numpy_window, _name))
