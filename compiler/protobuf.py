"""Declares protobuf messages in Python, so that kcc needs no protoc and no generated code.

The protobuf library parses, serialises and prints them. Importing it takes time, so import a
schema only from code that is about to use it.
"""

from __future__ import annotations

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

FieldType = str | Mapping[str, int]
"""The name of a scalar type ("int32") or of a message in the same schema, or an enum's values."""


class Field(NamedTuple):
    number: int
    type: FieldType
    repeated: bool = False
    packed: bool = False
    """For proto2. In proto3, repeated numbers are always packed."""


def define_messages(
    package: str, syntax: Literal["proto2", "proto3"], /, **messages: Mapping[str, Field]
) -> SimpleNamespace:
    """A message class for each keyword, like the module that protoc would generate.

    A schema may leave out the fields that kcc does not use: the binary parser skips them.
    """
    file = descriptor_pb2.FileDescriptorProto(
        name=f"{package}.proto", package=package, syntax=syntax
    )
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for field_name, field in fields.items():
            _add_field(message, field_name, field, messages)
    pool = descriptor_pool.DescriptorPool()  # not the default one, which TensorFlow or Caffe fills
    pool.Add(file)
    descriptors = pool.FindFileByName(file.name).message_types_by_name
    return SimpleNamespace(
        **{name: message_factory.GetMessageClass(descriptors[name]) for name in messages}
    )


def _add_field(message: Any, name: str, field: Field, messages: Mapping[str, object]) -> None:
    added = message.field.add(name=name, number=field.number)
    added.label = added.LABEL_REPEATED if field.repeated else added.LABEL_OPTIONAL
    if field.packed:
        added.options.packed = True
    if not isinstance(field.type, str):
        values = [{"name": key, "number": number} for key, number in field.type.items()]
        enum = message.enum_type.add(name=name.title(), value=values)
        added.type, added.type_name = added.TYPE_ENUM, enum.name
    elif field.type in messages:
        added.type, added.type_name = added.TYPE_MESSAGE, field.type
    else:
        added.type = getattr(added, f"TYPE_{field.type.upper()}")
