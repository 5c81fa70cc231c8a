"""The parts of TensorFlow's protobuf schemas that describe graphs, functions and signatures.

Functions, nodes and objects are left as bytes: most are never needed, and the rest are counted
before they are parsed. A map is declared as its list of entries. A scalar that is one of several
choices is declared as a list too, since only so can a zero be told from a value that is absent.
"""

from kcc.compiler.protobuf import Field, define_messages


def _many(number: int, kind: str) -> Field:
    return Field(number, kind, repeated=True)


def _entry(kind: str) -> dict[str, Field]:
    return {"key": Field(1, "string"), "value": Field(2, kind)}


_ATTRIBUTE_VALUES = {
    "s": _many(2, "bytes"),
    "i": _many(3, "int64"),
    "f": _many(4, "float"),
    "b": _many(5, "bool"),
    "type": _many(6, "uint32"),
    "shape": _many(7, "Shape"),
    "tensor": _many(8, "Tensor"),
}

graphs = define_messages(
    "tensorflow_graphs",
    "proto3",
    MetaGraphDef={
        "graph_def": Field(2, "GraphDef"),
        "signature_def": _many(5, "SignatureEntry"),
        "object_graph_def": Field(7, "SavedObjectGraph"),
    },
    GraphDef={"node": _many(1, "bytes"), "library": Field(2, "Library")},
    Library={"function": _many(1, "bytes")},
    FunctionName={"signature": Field(1, "Named")},
    FunctionDef={
        "signature": Field(1, "OpDef"),
        "node_def": _many(3, "bytes"),
        "ret": _many(4, "TextEntry"),
    },
    OpDef={"input_arg": _many(2, "Named"), "output_arg": _many(3, "Named")},
    Named={"name": Field(1, "string")},
    TextEntry=_entry("string"),
    NodeDef={
        "name": Field(1, "string"),
        "op": Field(2, "string"),
        "input": _many(3, "string"),
        "attr": _many(5, "AttrEntry"),
    },
    AttrEntry=_entry("AttrValue"),
    AttrValue={"list": Field(1, "AttrList"), **_ATTRIBUTE_VALUES, "func": _many(10, "Named")},
    AttrList={**_ATTRIBUTE_VALUES, "func": _many(9, "Named")},
    Shape={"dim": _many(2, "Dim"), "unknown_rank": Field(3, "bool")},
    Dim={"size": Field(1, "int64")},
    Tensor={
        "dtype": Field(1, "uint32"),
        "tensor_shape": Field(2, "Shape"),
        "tensor_content": Field(4, "bytes"),
        "float_val": _many(5, "float"),
        "double_val": _many(6, "double"),
        "int_val": _many(7, "int32"),
        "string_val": _many(8, "bytes"),
        "scomplex_val": _many(9, "float"),
        "int64_val": _many(10, "int64"),
        "bool_val": _many(11, "bool"),
        "half_val": _many(13, "uint32"),
    },
    SignatureEntry=_entry("SignatureDef"),
    SignatureDef={"inputs": _many(1, "TensorInfoEntry"), "outputs": _many(2, "TensorInfoEntry")},
    TensorInfoEntry=_entry("TensorInfo"),
    TensorInfo={
        "name": Field(1, "string"),
        "dtype": Field(2, "uint32"),
        "shape": Field(3, "Shape"),
    },
    SavedObjectGraph={"nodes": _many(1, "bytes"), "concrete_functions": _many(2, "ConcreteEntry")},
    ConcreteEntry=_entry("bytes"),
    SavedObject={
        "children": _many(1, "ObjectReference"),
        "function": Field(6, "SavedFunction"),
        "variable": Field(7, "SavedVariable"),
        "bare_concrete_function": Field(8, "Named"),
        "constant": Field(9, "Named"),
    },
    ObjectReference={"node_id": Field(1, "uint64"), "local_name": Field(2, "string")},
    SavedVariable={"name": Field(6, "string")},
    SavedFunction={"concrete_functions": _many(1, "string"), "spec": Field(2, "FunctionSpec")},
    FunctionSpec={"fullargspec": Field(1, "Structure"), "is_method": Field(2, "bool")},
    SavedConcreteFunction={
        "bound_inputs": _many(2, "uint64"),
        "input_signature": Field(3, "Structure"),
        "output_signature": Field(4, "Structure"),
    },
    Structure={
        "none": Field(1, "Structures"),
        "real": _many(11, "double"),
        "integer": _many(12, "sint64"),
        "text": _many(13, "string"),
        "truth": _many(14, "bool"),
        "tensor": Field(33, "TensorSpec"),
        "list": Field(51, "Structures"),
        "tuple": Field(52, "Structures"),
        "dict": Field(53, "Dictionary"),
        "named_tuple": Field(54, "NamedTuple"),
    },
    Structures={"values": _many(1, "Structure")},
    Dictionary={"fields": _many(1, "StructureEntry")},
    NamedTuple={"fields": _many(2, "StructureEntry")},
    StructureEntry=_entry("Structure"),
    TensorSpec={
        "name": Field(1, "string"),
        "shape": Field(2, "Shape"),
        "dtype": Field(3, "uint32"),
    },
)
