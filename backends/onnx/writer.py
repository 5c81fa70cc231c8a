"""Writes an ONNX file. Weights are streamed, and never copied into a protobuf message."""

from __future__ import annotations

from collections.abc import Iterator
from numbers import Integral
from typing import Any

from kcc.backends.common.listing import LayerInfo
from kcc.backends.common.names import utf8_name
from kcc.backends.common.protobuf import Chunk, byte_size, nested, write_chunks
from kcc.backends.common.shapes import with_batch
from kcc.backends.onnx import schema
from kcc.backends.onnx.emitter import OnnxEmitter, Tensor
from kcc.backends.onnx.schema import element_type, onnx
from kcc.backends.output import Destination
from kcc.compiler.ir.graph import Port
from kcc.compiler.ir.types import BATCH, Dim
from kcc.compiler.ir.weights import Weight

# Runtimes want the tensors that they read while inferring shapes inside the file.
_SMALLEST_EXTERNAL_BYTES = 1024
_OPTIONAL_OUTPUTS = ("RNN", "GRU", "LSTM")
_GRAPH_FIELD, _INITIALIZER_FIELD, _RAW_DATA_FIELD = 7, 5, 9


class Model:
    """Holds the skeleton, the model's message without its weights, and the weights by name."""

    def __init__(self, e: OnnxEmitter) -> None:
        self.weights: dict[str, Weight] = {}
        self.layers: list[LayerInfo] = []
        """The nodes of a Scan's body come just before it."""
        self._names = e.names
        self._batch_size = e.settings.batch_size
        self.skeleton = onnx.Model(ir_version=schema.ir_version(e.opset), producer_name="kcc")
        self.skeleton.opset_import.add(domain="", version=e.opset)
        self._fill(self.skeleton.graph, e, e.graph.info.name)

    def size(self, dim: Dim) -> int | str:
        """A size as the file states it: a number, or a name."""
        (dim,) = with_batch((dim,), self._batch_size)
        if isinstance(dim, int):
            return dim
        return "batch" if dim == BATCH else utf8_name(str(dim))

    def byte_size(self) -> int:
        """The size that it would have as a single file."""
        return byte_size(self._chunks(""))

    def write(self, destination: Destination, external: bool) -> None:
        location = f"{destination.name}.data" if external else ""
        with destination.open() as file:
            write_chunks(file, self._chunks(location))
        if external and (outside := list(filter(_may_be_external, self.weights.values()))):
            with destination.open(location) as file:
                write_chunks(file, outside)

    def _chunks(self, location: str) -> Iterator[Chunk]:
        """Protobuf merges a repeated message, so the initializers follow in a second `graph`."""
        yield self.skeleton.SerializeToString()
        initializers: list[Chunk] = []
        offset = 0
        for name, weight in self.weights.items():
            header = _header(name, weight)
            data: list[Chunk] = []
            if location and _may_be_external(weight):  # in order and with no gaps, for Sentis
                length = byte_size([weight])
                header.data_location = schema.EXTERNAL
                for key, value in (("location", location), ("offset", offset), ("length", length)):
                    header.external_data.add(key=key, value=str(value))
                offset += length
            else:
                data = nested(_RAW_DATA_FIELD, weight)
            initializers += nested(_INITIALIZER_FIELD, header.SerializeToString(), *data)
        yield from nested(_GRAPH_FIELD, *initializers)

    def _fill(self, graph: Any, e: OnnxEmitter, name: str) -> None:
        graph.name = utf8_name(name)
        graph.input.extend(map(self._port, e.graph.inputs, e.inputs))
        graph.output.extend(map(self._port, e.graph.outputs, e.outputs))
        calls = e.live_layers()
        used = {*e.outputs, *(tensor for call in calls for tensor in call.inputs)}
        for call in calls:
            inputs = ["" if tensor is None else self._name(tensor) for tensor in call.inputs]
            skippable = call.op_type in _OPTIONAL_OUTPUTS
            outputs = ["" if skippable and t not in used else self._name(t) for t in call.outputs]
            while not outputs[-1]:
                outputs.pop()
            node = graph.node.add(
                op_type=call.op_type, name=next(filter(None, outputs)), input=inputs, output=outputs
            )
            for key, value in call.attributes.items():
                node.attribute.add(name=key, **_attribute_fields(value))
            if call.body:
                nested_graph = node.attribute.add(name="body", type=schema.GRAPH).g
                self._fill(nested_graph, call.body, f"{node.name}/step")
            self.layers.append(e.describe(call))

    def _port(self, port: Port, tensor: Tensor) -> Any:
        tensor.hint = port.name
        dtype = "int8" if tensor.grid else port.value.type.dtype
        sizes = map(self.size, port.value.shape)
        dims = [{"dim_value" if isinstance(size, int) else "dim_param": size} for size in sizes]
        type_ = onnx.TensorType(elem_type=element_type(dtype), shape=onnx.Shape(dim=dims))
        return onnx.ValueInfo(name=self._name(tensor), type=onnx.Type(tensor_type=type_))

    def _name(self, tensor: Tensor) -> str:
        """Names a tensor when it is first written, and stores its data if it has any."""
        if tensor.name:
            return tensor.name
        call = tensor.call
        hint = f"{call.label}/{call.op_type}" if call and not tensor.hint else tensor.hint
        name = tensor.name = self._names.fresh(hint)
        if tensor.weight and tensor.is_literal:
            initializer, data = _header(name, tensor.weight), tensor.weight.read()
            initializer.raw_data = data.astype(data.dtype.newbyteorder("<")).tobytes()
            self.skeleton.graph.initializer.append(initializer)
        elif tensor.weight:
            self.weights[name] = tensor.weight
        return name


def _may_be_external(weight: Weight) -> bool:
    return byte_size([weight]) >= _SMALLEST_EXTERNAL_BYTES


def _header(name: str, weight: Weight) -> Any:
    return onnx.Tensor(name=name, dims=weight.shape, data_type=element_type(weight.dtype))


def _attribute_fields(value: Any) -> dict[str, Any]:
    """The attribute's type, and the field for that type."""
    if isinstance(value, str):
        return {"type": schema.STRING, "s": value}
    if isinstance(value, Integral):
        return {"type": schema.INT, "i": int(value)}
    if not isinstance(value, tuple):
        return {"type": schema.FLOAT, "f": value}
    if all(isinstance(item, int | Integral) for item in value):
        return {"type": schema.INTS, "ints": value}
    if isinstance(value[0], str):
        return {"type": schema.STRINGS, "strings": value}
    return {"type": schema.FLOATS, "floats": value}
