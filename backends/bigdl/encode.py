"""Turns modules into the bytes of a model file, and of its separate weight file.

Protobuf reads several serialised pieces of a message in a row as one. So the small fields go
through the library, and each tensor's data is streamed in between.
"""

from __future__ import annotations

import hashlib
import itertools
import math
import struct
from collections.abc import Sequence
from typing import Any, BinaryIO, cast

import numpy as np

from kcc.backends.bigdl import schema
from kcc.backends.bigdl.modules import GraphModule, Module, Regularizer, Special
from kcc.backends.bigdl.schema import bigdl
from kcc.backends.common.protobuf import Chunk, nested
from kcc.backends.common.tensors import write_weight
from kcc.compiler.ir.weights import Weight

# BigDL 2 maps the package of 0.x to its own, so this one loads in both.
PACKAGE = "com.intel.analytics.bigdl.nn."
WEIGHT_FILE_MAGIC = 3721
_WHOLE_OUTPUT = {"dataType": schema.INT32, "int32Value": -1}


def _array(kind: int, **items: Sequence[Any]) -> dict[str, Any]:
    size = sum(map(len, items.values()))
    return {"dataType": schema.ARRAY, "arrayValue": {"size": size, "datatype": kind, **items}}


_FLOAT_TAGS = _array(schema.STRING, str=["Float", "Float"])
_COMMON_FIELDS = bigdl.Module(
    version="0.5.0",
    attr=[{"key": key, "value": _FLOAT_TAGS} for key in ("module_tags", "module_numerics")],
).SerializeToString()


class Encoder:
    """Encodes one file. Unless `inline`, the tensors' data is left to `write_weights`."""

    def __init__(self, inline: bool) -> None:
        self._inline = inline
        self._ids = itertools.count(1)  # modules, tensors and storages share one table
        self._storages: list[tuple[int, Weight]] = []

    def model(self, root: Module) -> list[Chunk]:
        storage = bigdl.Module(attr=[{"key": "global_storage", "value": {}}]).SerializeToString()
        return [storage, *self._module(root)]

    def write_weights(self, file: BinaryIO) -> None:
        hashed = _HashingWriter(file)
        hashed.write(struct.pack(">ii", WEIGHT_FILE_MAGIC, len(self._storages)))
        for storage_id, weight in self._storages:
            hashed.write(struct.pack(">iii", storage_id, 0, weight.size))
            write_weight(cast(BinaryIO, hashed), weight, ">f4")
        file.write(struct.pack(">i", hashed.md5.digest_size) + hashed.md5.digest())

    def _module(self, module: Module, is_node: bool = False) -> list[Chunk]:
        small = _wiring(module) if isinstance(module, GraphModule) else []
        large: list[Chunk] = []
        for key, value in module.attributes.items():
            if isinstance(value, Weight | Module):
                entry = [bigdl.Entry(key=key).SerializeToString()]
                entry += nested(bigdl.Entry.VALUE_FIELD_NUMBER, *self._large_attribute(value))
                large += nested(bigdl.Module.ATTR_FIELD_NUMBER, *entry)
            else:
                small.append({"key": key, "value": self._attribute(value)})
        for weight in module.parameters:
            large += nested(bigdl.Module.PARAMETERS_FIELD_NUMBER, *self._tensor(weight))
        for child in module.children:
            inner = self._module(child, isinstance(module, GraphModule))
            large += nested(bigdl.Module.SUBMODULES_FIELD_NUMBER, *inner)
        head = bigdl.Module(
            name=module.name,
            moduleType=PACKAGE + module.kind,
            id=next(self._ids),
            preModules=[operand.name for operand in module.operands if is_node],
            hasParameters=bool(module.parameters),
            attr=small,
        ).SerializeToString()
        return [head + _COMMON_FIELDS, *large]

    def _large_attribute(self, value: Weight | Module) -> list[Chunk]:
        if isinstance(value, Weight):
            kind = schema.TENSOR
            field = nested(bigdl.Attr.TENSORVALUE_FIELD_NUMBER, *self._tensor(value))
        else:
            kind = schema.MODULE
            field = nested(bigdl.Attr.BIGDLMODULEVALUE_FIELD_NUMBER, *self._module(value))
        return [bigdl.Attr(dataType=kind).SerializeToString(), *field]

    def _attribute(self, value: Any) -> dict[str, Any]:
        match value:
            case bool():
                return {"dataType": schema.BOOL, "boolValue": value}
            case int():
                return {"dataType": schema.INT32, "int32Value": value}
            case float():
                return {"dataType": schema.DOUBLE, "doubleValue": value}
            case list():
                return _array(schema.INT32, i32=value)
            case Regularizer():
                return {"dataType": schema.REGULARIZER, "regularizerValue": {"regularData": value}}
            case Special.NO_REGULARIZER:
                return {"dataType": schema.REGULARIZER}
            case Special.NO_MODULE:
                return {"dataType": schema.MODULE}
            case Special.NO_TENSORS:
                return _array(schema.TENSOR)
            case Special.EMPTY_TENSOR:
                storage = {"datatype": schema.FLOAT, "id": -1}
                empty = {"datatype": schema.FLOAT, "offset": 1, "storage": storage}
                return {"dataType": schema.TENSOR, "tensorValue": {**empty, "id": next(self._ids)}}
        raise TypeError(f"{value!r} is no attribute of a module")

    def _tensor(self, weight: Weight) -> list[Chunk]:
        weight = weight.astype(np.float32)
        shape = weight.shape or (1,)
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        head = bigdl.Tensor(
            datatype=schema.FLOAT,
            size=shape,
            stride=strides,
            offset=1,
            id=next(self._ids),
        ).SerializeToString()
        storage_id = next(self._ids)
        storage: list[Chunk] = [
            bigdl.Storage(datatype=schema.FLOAT, id=storage_id).SerializeToString()
        ]
        if self._inline:
            storage += nested(bigdl.Storage.FLOAT_DATA_FIELD_NUMBER, weight)
        else:
            self._storages.append((storage_id, weight))
        return [head, *nested(bigdl.Tensor.STORAGE_FIELD_NUMBER, *storage)]


def _wiring(graph: GraphModule) -> list[dict[str, Any]]:
    """The attributes that give a graph's ports and edges."""
    attributes = [
        {"key": key, "value": _array(schema.STRING, str=[node.name for node in nodes])}
        for key, nodes in (("inputNames", graph.inputs), ("outputNames", graph.outputs))
    ]
    for node in graph.children:
        edges = [{"key": x.name, "value": _WHOLE_OUTPUT} for x in dict.fromkeys(node.operands)]
        listed = {"name": node.name, "attr": edges}
        value = {"dataType": schema.NAME_ATTR_LIST, "nameAttrListValue": listed}
        attributes.append({"key": f"{node.name}_edges", "value": value})
    return attributes


class _HashingWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.md5 = hashlib.md5(usedforsecurity=False)

    def write(self, data: bytes) -> None:
        self.md5.update(data)
        self._file.write(data)
