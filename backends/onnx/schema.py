"""The part of ONNX's protobuf schema that the writer uses.

The `onnx` package has all of it, but takes longer to import than most models take to compile.
"""

from typing import Any

import numpy as np

from kcc.compiler.protobuf import Field, define_messages

# The values of its AttributeType and DataLocation enums.
FLOAT, INT, STRING, GRAPH, FLOATS, INTS, STRINGS = 1, 2, 3, 5, 6, 7, 8
EXTERNAL = 1

_ELEMENT_TYPES: dict[np.dtype[Any], int] = {
    np.dtype(np.float32): 1,
    np.dtype(np.uint8): 2,
    np.dtype(np.int8): 3,
    np.dtype(np.uint16): 4,
    np.dtype(np.int16): 5,
    np.dtype(np.int32): 6,
    np.dtype(np.int64): 7,
    np.dtype(np.bool_): 9,
    np.dtype(np.float16): 10,
    np.dtype(np.float64): 11,
    np.dtype(np.uint32): 12,
    np.dtype(np.uint64): 13,
}
_FIRST_OPSETS = {4: 9, 5: 10, 6: 11, 7: 12, 8: 15, 9: 19, 10: 21, 11: 23, 12: 24, 13: 25, 14: 28}
"""By version of the file format, the first opset that needs it."""

onnx = define_messages(
    "onnx",
    "proto2",
    Model={
        "ir_version": Field(1, "int64"),
        "producer_name": Field(2, "string"),
        "graph": Field(7, "Graph"),
        "opset_import": Field(8, "OperatorSet", repeated=True),
    },
    OperatorSet={"domain": Field(1, "string"), "version": Field(2, "int64")},
    Graph={
        "node": Field(1, "Node", repeated=True),
        "name": Field(2, "string"),
        "initializer": Field(5, "Tensor", repeated=True),
        "input": Field(11, "ValueInfo", repeated=True),
        "output": Field(12, "ValueInfo", repeated=True),
    },
    Node={
        "input": Field(1, "string", repeated=True),
        "output": Field(2, "string", repeated=True),
        "name": Field(3, "string"),
        "op_type": Field(4, "string"),
        "attribute": Field(5, "Attribute", repeated=True),
    },
    Attribute={
        "name": Field(1, "string"),
        "f": Field(2, "float"),
        "i": Field(3, "int64"),
        "s": Field(4, "string"),
        "g": Field(6, "Graph"),
        "floats": Field(7, "float", repeated=True),
        "ints": Field(8, "int64", repeated=True),
        "strings": Field(9, "string", repeated=True),
        "type": Field(20, "int32"),
    },
    Tensor={
        "dims": Field(1, "int64", repeated=True),
        "data_type": Field(2, "int32"),
        "name": Field(8, "string"),
        "raw_data": Field(9, "bytes"),
        "external_data": Field(13, "Entry", repeated=True),
        "data_location": Field(14, "int32"),
    },
    Entry={"key": Field(1, "string"), "value": Field(2, "string")},
    ValueInfo={"name": Field(1, "string"), "type": Field(2, "Type")},
    Type={"tensor_type": Field(1, "TensorType")},
    TensorType={"elem_type": Field(1, "int32"), "shape": Field(2, "Shape")},
    Shape={"dim": Field(1, "Dimension", repeated=True)},
    Dimension={"dim_value": Field(1, "int64"), "dim_param": Field(2, "string")},
)


def element_type(dtype: Any) -> int:
    return _ELEMENT_TYPES[np.dtype(dtype)]


def ir_version(opset: int) -> int:
    """The oldest version of the file format that has this opset."""
    return max(version for version, first in _FIRST_OPSETS.items() if first <= opset)
