"""The part of BigDL's protobuf schema that the writer uses."""

from kcc.compiler.protobuf import Field, define_messages

# The values of its DataType enum.
INT32, FLOAT, DOUBLE, STRING, BOOL = 0, 2, 3, 4, 5
REGULARIZER, TENSOR, MODULE, NAME_ATTR_LIST, ARRAY = 9, 10, 13, 14, 15

bigdl = define_messages(
    "bigdl",
    "proto3",
    Module={
        "name": Field(1, "string"),
        "subModules": Field(2, "Module", repeated=True),
        "preModules": Field(5, "string", repeated=True),
        "moduleType": Field(7, "string"),
        "attr": Field(8, "Entry", repeated=True),
        "version": Field(9, "string"),
        "id": Field(12, "int32"),
        "hasParameters": Field(15, "bool"),
        "parameters": Field(16, "Tensor", repeated=True),
    },
    # BigDL has maps. A list of entries is the same in the file, and keeps its order.
    Entry={"key": Field(1, "string"), "value": Field(2, "Attr")},
    Attr={
        "dataType": Field(1, "int32"),
        "int32Value": Field(3, "int32"),
        "doubleValue": Field(6, "double"),
        "boolValue": Field(8, "bool"),
        "regularizerValue": Field(9, "Regularizer"),
        "tensorValue": Field(10, "Tensor"),
        "bigDLModuleValue": Field(13, "Module"),
        "nameAttrListValue": Field(14, "NameAttrList"),
        "arrayValue": Field(15, "Array"),
    },
    Array={
        "size": Field(1, "int32"),
        "datatype": Field(2, "int32"),
        "i32": Field(3, "int32", repeated=True),
        "str": Field(7, "string", repeated=True),
    },
    NameAttrList={"name": Field(1, "string"), "attr": Field(2, "Entry", repeated=True)},
    Regularizer={
        "regularizerType": Field(1, "int32"),
        "regularData": Field(2, "double", repeated=True),
    },
    Tensor={
        "datatype": Field(1, "int32"),
        "size": Field(2, "int32", repeated=True),
        "stride": Field(3, "int32", repeated=True),
        "offset": Field(4, "int32"),
        "storage": Field(8, "Storage"),
        "id": Field(9, "int32"),
    },
    Storage={
        "datatype": Field(1, "int32"),
        "float_data": Field(2, "float", repeated=True),
        "id": Field(9, "int32"),
    },
)
