"""The commonest networks of `keras.applications`, with Keras's names for their layers.

Their pretrained weights are never fetched: the user's file holds all of a model's weights.
"""

from functools import partial
from typing import Any

from kcc.compiler.keras.source.models.applications import inceptions, mobilenets, resnets, vgg

EXPORTS: dict[str, Any] = {
    title: partial(network.build, title)
    for family in (inceptions, mobilenets, resnets, vgg)
    for title, network in family.NETWORKS.items()
}
