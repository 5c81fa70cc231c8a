"""Writes a checked ONNX file. Weights are streamed, and never copied into a protobuf message."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import onnx
from onnx import helper, numpy_helper

from kcc.backends.common.listing import LayerInfo
from kcc.backends.common.names import utf8_name
from kcc.backends.common.protobuf import Chunk, byte_size, nested, write_chunks
from kcc.backends.common.shapes import with_batch
from kcc.backends.onnx.emitter import OnnxEmitter, Tensor, element_type
from kcc.backends.output import Destination
from kcc.compiler.errors import InternalError
from kcc.compiler.ir.graph import Port
from kcc.compiler.ir.types import BATCH, Dim
from kcc.compiler.ir.weights import Weight

# Runtimes want the tensors that they read while inferring shapes inside the file.
_SMALLEST_EXTERNAL_BYTES = 1024
_OPTIONAL_OUTPUTS = ("RNN", "GRU", "LSTM")
_GRAPH_FIELD, _INITIALIZER_FIELD, _RAW_DATA_FIELD = 7, 5, 9


def newest_opset() -> int:
    return int(onnx.defs.onnx_opset_version())


class Model:
    """Holds the skeleton, a ModelProto without its weights, and the weights by name."""

    def __init__(self, e: OnnxEmitter) -> None:
        self.weights: dict[str, Weight] = {}
        self.layers: list[LayerInfo] = []
        """The nodes of a Scan's body come just before it."""
        self._names = e.names
        self._batch_size = e.settings.batch_size
        imports = [helper.make_opsetid("", e.opset)]
        self.skeleton = onnx.ModelProto(
            ir_version=helper.find_min_ir_version_for(imports),
            opset_import=imports,
            producer_name="kcc",
        )
        self._fill(self.skeleton.graph, e, e.graph.info.name)

    def size(self, dim: Dim) -> int | str:
        """A size as the file states it: a number, or a name."""
        (dim,) = with_batch((dim,), self._batch_size)
        if isinstance(dim, int):
            return dim
        return "batch" if dim == BATCH else utf8_name(str(dim))

    def check(self) -> None:
        """Runs ONNX's checker and its shape inference, with the weights standing in as inputs."""
        inputs = self.skeleton.graph.input
        ports = len(inputs)
        for name, weight in self.weights.items():
            inputs.append(
                helper.make_tensor_value_info(name, element_type(weight.dtype), weight.shape)
            )
        try:
            onnx.checker.check_model(self.skeleton, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            raise InternalError(f"ONNX's checker rejects the graph: {error}") from error
        finally:
            del inputs[ports:]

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
            header = onnx.TensorProto(
                name=name, dims=weight.shape, data_type=element_type(weight.dtype)
            )
            data: list[Chunk] = []
            if location and _may_be_external(weight):  # in order and with no gaps, for Sentis
                length = byte_size([weight])
                header.data_location = onnx.TensorProto.EXTERNAL
                for key, value in (("location", location), ("offset", offset), ("length", length)):
                    header.external_data.add(key=key, value=str(value))
                offset += length
            else:
                data = nested(_RAW_DATA_FIELD, weight)
            initializers += nested(_INITIALIZER_FIELD, header.SerializeToString(), *data)
        yield from nested(_GRAPH_FIELD, *initializers)

    def _fill(self, graph: onnx.GraphProto, e: OnnxEmitter, name: str) -> None:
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
                _set_attribute(node.attribute.add(name=key), value)
            if call.body:
                nested_graph = node.attribute.add(name="body", type=onnx.AttributeProto.GRAPH).g
                self._fill(nested_graph, call.body, f"{node.name}/step")
            self.layers.append(e.describe(call))

    def _port(self, port: Port, tensor: Tensor) -> onnx.ValueInfoProto:
        tensor.hint = port.name
        dtype = "int8" if tensor.grid else port.value.type.dtype
        sizes = [self.size(dim) for dim in port.value.shape]
        return helper.make_tensor_value_info(self._name(tensor), element_type(dtype), sizes)

    def _name(self, tensor: Tensor) -> str:
        """Names a tensor when it is first written, and stores its data if it has any."""
        if tensor.name:
            return tensor.name
        call = tensor.call
        hint = f"{call.label}/{call.op_type}" if call and not tensor.hint else tensor.hint
        name = tensor.name = self._names.fresh(hint)
        if tensor.weight and tensor.is_literal:
            initializer = numpy_helper.from_array(tensor.weight.read(), name)
            self.skeleton.graph.initializer.append(initializer)
        elif tensor.weight:
            self.weights[name] = tensor.weight
        return name


def _may_be_external(weight: Weight) -> bool:
    return byte_size([weight]) >= _SMALLEST_EXTERNAL_BYTES


def _set_attribute(attribute: onnx.AttributeProto, value: Any) -> None:
    """Sizes and axes are most of the attributes, and `make_attribute` is slow to recognise them."""
    if isinstance(value, tuple) and all(type(item) is int for item in value):
        attribute.type = onnx.AttributeProto.INTS
        attribute.ints.extend(value)
    else:
        attribute.CopyFrom(helper.make_attribute(attribute.name, value))
