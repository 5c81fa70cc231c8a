"""Puts together a KerasHub task that `save_to_preset` wrote in parts."""

from __future__ import annotations

from dataclasses import replace

from kcc.compiler.keras.containers.blob import damaged
from kcc.compiler.keras.containers.contents import Contents
from kcc.compiler.keras.model import snake_case
from kcc.compiler.keras.stored import WeightTree


def joined(task: Contents, backbone: Contents, label: str) -> Contents:
    """The task, with its weights where a `.keras` file has them. It may have none of its own."""
    head = task.weights or WeightTree()
    if not isinstance(head, WeightTree) or not isinstance(backbone.weights, WeightTree):
        raise damaged(label, "a preset's weights must be .weights.h5 files of Keras 3's layout")
    group = {snake_case(backbone.config["class_name"]): backbone.weights}
    layers = WeightTree(children=head.children.get("layers", WeightTree()).children | group)
    return replace(
        task,
        weights=replace(head, children=head.children | {"layers": layers}),
        keras_version=backbone.keras_version,
        files=backbone.files + task.files,
    )
