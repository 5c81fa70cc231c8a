"""A planned model, as bytes."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

from kcc.backends.barracuda.format import NHWC, NHWC_AXIS_IN_VERSION_16
from kcc.backends.barracuda.network import Layer, file_shape
from kcc.backends.common.tensors import write_array

_ALIGNMENT = 16


class Memory(NamedTuple):
    """An input that the caller feeds from an output of the call before."""

    input: Layer
    output: Layer


@dataclass(frozen=True)
class Model:
    """All that goes into a file, with every name final."""

    version: int
    half: bool
    inputs: Sequence[Layer]
    outputs: Sequence[Layer]
    memories: Sequence[Memory]
    layers: Sequence[Layer]
    keras_version: str


def write_model(model: Model, file: BinaryIO) -> None:
    """Reads, writes and drops one weight at a time."""
    header = b"".join(_header(model))
    if model.version >= 20:
        header += _int(model.half)
        header += bytes(_ALIGNMENT - len(header) % _ALIGNMENT)
    file.write(header)
    for layer in model.layers:
        for tensor in layer.tensors:
            write_array(file, tensor.weight.read(), "<f2" if model.half else "<f4")
    file.write(b"".join(map(_string, ("Keras", model.keras_version, "kcc"))))
    file.write(_int(0) * (2 if model.version >= 18 else 1))  # no warnings, and no metadata


def _header(model: Model) -> Iterator[bytes]:
    yield struct.pack("<qi", model.version, len(model.inputs))
    for layer in model.inputs:
        yield _string(layer.name) + _ints(file_shape(layer.shape))
    yield _names(model.outputs)
    yield _int(len(model.memories))
    for before, after in model.memories:
        yield _ints(file_shape(before.shape)) + _string(before.name) + _string(after.name)
    yield _int(len(model.layers))
    offset, item_size = 0, 2 if model.half else 4
    for layer in model.layers:
        yield _layer(layer, model.version)
        for name, shape, weight in layer.tensors:
            yield _string(name) + _ints(shape) + struct.pack("<qii", offset, item_size, weight.size)
            offset += weight.size


def _layer(layer: Layer, version: int) -> bytes:
    axis = layer.axis
    if version == 16 and layer.kind in NHWC_AXIS_IN_VERSION_16:
        axis = NHWC.index(axis)
    return b"".join(
        (
            _string(layer.name),
            struct.pack("<iiii", layer.kind, layer.activation, 0, 0),
            *map(_ints, (layer.pad, layer.stride, layer.pool)),
            struct.pack("<iffi", axis, layer.alpha, layer.beta, 0),
            _names(layer.inputs),
            _int(len(layer.tensors)),
        )
    )


def _int(value: int) -> bytes:
    return struct.pack("<i", value)


def _ints(values: Sequence[int]) -> bytes:
    return struct.pack(f"<i{len(values)}i", len(values), *values)


def _string(text: str) -> bytes:
    """UTF-8, after its length in UTF-16 code units."""
    return _int(len(text.encode("utf-16-le", "replace")) // 2) + text.encode(errors="replace")


def _names(layers: Sequence[Layer]) -> bytes:
    return _int(len(layers)) + b"".join(_string(layer.name) for layer in layers)
