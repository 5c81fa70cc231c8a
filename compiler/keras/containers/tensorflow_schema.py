"""The parts of TensorFlow's protobuf schemas that kcc reads from a SavedModel.

Sizes, offsets and ids are declared unsigned, so that a negative one in a damaged file is out of
range. The nodes of a graph are left as bytes, so that they can be counted before they are parsed.
"""

from typing import Any

from kcc.compiler import limits
from kcc.compiler.protobuf import Field, define_messages

tensorflow = define_messages(
    "tensorflow",
    "proto3",
    # saved_model.pb
    SavedModel={"meta_graphs": Field(2, "MetaGraphDef", repeated=True)},
    MetaGraphDef={"object_graph_def": Field(7, "ObjectGraph")},
    # SavedObjectGraph, TrackableObjectGraph and Keras's SavedMetadata all have this form.
    ObjectGraph={"nodes": Field(1, "bytes", repeated=True)},
    SavedObject={
        "children": Field(1, "ObjectReference", repeated=True),
        "user_object": Field(4, "SavedUserObject"),
        "variable": Field(7, "SavedVariable"),
    },
    ObjectReference={"node_id": Field(1, "uint64"), "local_name": Field(2, "string")},
    SavedUserObject={"identifier": Field(1, "string"), "metadata": Field(3, "bytes")},
    SavedVariable={"trainable": Field(3, "bool"), "name": Field(6, "string")},
    # keras_metadata.pb
    KerasObject={"node_id": Field(2, "uint64"), "metadata": Field(5, "bytes")},
    # The checkpoint
    TrackableObject={
        "children": Field(1, "ObjectReference", repeated=True),
        "attributes": Field(2, "SerializedTensor", repeated=True),
    },
    SerializedTensor={
        "name": Field(1, "bytes"),
        "full_name": Field(2, "bytes"),
        "checkpoint_key": Field(3, "bytes"),
    },
    BundleHeader={"num_shards": Field(1, "uint64"), "big_endian": Field(2, "bool")},
    BundleEntry={
        "dtype": Field(1, "uint64"),
        "shape": Field(2, "TensorShape"),
        "shard_id": Field(3, "uint64"),
        "offset": Field(4, "uint64"),
        "size": Field(5, "uint64"),
        "crc32c": Field(6, "fixed32"),
        "slices": Field(7, "bytes", repeated=True),
    },
    TensorShape={"dim": Field(2, "Dim", repeated=True)},
    Dim={"size": Field(1, "uint64")},
)


def parse_objects(graph: bytes, node_class: Any) -> list[Any]:
    """The nodes of an ObjectGraph, as messages of that class."""
    nodes = tensorflow.ObjectGraph.FromString(graph).nodes
    if len(nodes) > limits.MAX_NODES:
        raise ValueError(f"its objects are past the limit of {limits.MAX_NODES:,}")
    return [node_class.FromString(node) for node in nodes]
