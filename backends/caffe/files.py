"""Names a network's layers and blobs, and lays out its prototxt and its caffemodel."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from kcc.backends.caffe.emitter import Blob, Layer, deployed_bottoms
from kcc.backends.common.caffe_schema import caffe
from kcc.backends.common.names import Names
from kcc.backends.common.protobuf import Chunk, nested
from kcc.backends.common.prototxt import Message, settings_field

_MOVEMENT = ("Reshape", "Slice", "DummyData")


def assign_names(layers: Sequence[Layer], ports: Mapping[Blob, str], names: Names) -> None:
    """Gives a layer and its one top the same name, since OpenCV knows a blob by its layer."""
    for blob, name in ports.items():
        blob.layer.name = names.fresh(name)
    taken = {blob.layer.name for blob in ports}
    # A node's own name goes to its first layer with a model's weights, or else to its last.
    primary = {layer.base_name: layer for layer in layers if layer.type not in _MOVEMENT}
    for layer in reversed(layers):
        if any(weight.name for weight in layer.weights):
            primary[layer.base_name] = layer
    for layer in primary.values():
        if not layer.name and layer.base_name not in taken:
            layer.name = names.fresh(layer.base_name)
    for layer in layers:
        layer.name = layer.name or names.fresh(f"{layer.base_name}/{layer.type.lower()}")
    for layer in layers:
        for index, top in enumerate(layer.tops):
            top.name = layer.name if len(layer.tops) == 1 else names.fresh(f"{layer.name}:{index}")


def layer_messages(
    layers: Sequence[Layer], outputs: Iterable[Blob], silence: str, deploy: bool
) -> Iterator[Message]:
    """The layers of a network to deploy, or else of one to train.

    Caffe takes every blob that nothing reads for an output, so leftovers go to a Silence layer.
    """
    reads = Counter(outputs)
    for layer in layers:
        bottoms = deployed_bottoms(layer) if deploy else layer.bottoms
        reads.update(bottoms)
        if deploy or layer.type != "Input":
            yield from in_phases(
                {
                    "name": layer.name,
                    "type": layer.type,
                    "bottom": [bottom.name for bottom in bottoms],
                    "top": [top.name for top in layer.tops],
                    **({} if deploy else layer.fields),
                },
                layer.settings,
                layer.test_settings,
            )
    if unread := [top.name for layer in layers for top in layer.tops if not reads[top]]:
        yield {"name": silence, "type": "Silence", "bottom": unread}


def in_phases(
    head: Message, settings: Message, test_settings: Message | None = None
) -> list[Message]:
    """One layer, or one for each of the solver's phases."""
    field = settings_field(head["type"])
    if test_settings is None:
        return [{**head, field: settings or None}]
    phases = {"TRAIN": settings, "TEST": test_settings}
    return [{**head, "include": {"phase": p}, field: s} for p, s in phases.items()]


def caffemodel(layers: Iterable[Layer]) -> list[Chunk]:
    chunks: list[Chunk] = []
    for layer in layers:
        fields: list[Chunk] = [caffe.Layer(name=layer.name, type=layer.type).SerializeToString()]
        for weight in layer.weights:
            shape = caffe.Blob(shape={"dim": weight.shape}).SerializeToString()
            data = nested(caffe.Blob.DATA_FIELD_NUMBER, weight.astype(np.float32))
            fields += nested(caffe.Layer.BLOBS_FIELD_NUMBER, shape, *data)
        chunks += nested(caffe.Net.LAYER_FIELD_NUMBER, *fields) if layer.weights else ()
    return chunks
