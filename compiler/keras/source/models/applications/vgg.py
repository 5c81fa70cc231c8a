"""VGG16 and VGG19."""

from __future__ import annotations

from functools import partial
from typing import Any

from kcc.compiler.keras.source.models.applications.network import Network, Top, conv, layer


def _vgg(depth: int, x: Any, top: Top) -> Any:
    for block, filters in enumerate((64, 128, 256, 512, 512), 1):
        for step in range(1, 1 + (2 if block < 3 else depth)):
            x = conv(f"block{block}_conv{step}", x, filters, 3, activation="relu", padding="same")
        x = layer("MaxPooling2D", f"block{block}_pool", x)
    if top:
        x = layer("Flatten", "flatten", x)
        for name in ("fc1", "fc2"):
            x = layer("Dense", name, x, 4096, activation="relu")
        x = layer("Dense", "predictions", x, **top)
    return x


NETWORKS = {
    "VGG16": Network(partial(_vgg, 3), in_all_releases=True),
    "VGG19": Network(partial(_vgg, 4), in_all_releases=True),
}
