"""What a container finds in a file, before any of it is given a meaning."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kcc.compiler.ir.weights import Weight

OLD_LAYERS_GROUP = "_layer_checkpoint_dependencies"
"""What Keras 2.13 calls the group `layers` of a `WeightTree`."""


class Dialect(NamedTuple):
    """Which Keras wrote a file, as far as the file shows."""

    version: tuple[int, ...]
    backend: str
    in_tensorflow: bool = False
    """Whether it is tf.keras, whose numbers up to 2.3 are those of standalone releases too."""

    @property
    def standalone(self) -> bool:
        """Keras 1 or multi-backend Keras 2."""
        return self.version < (2, 4) and not self.in_tensorflow


class ListedWeights(NamedTuple):
    """The old layout: each top-level layer's name with its flat list, both in the file's order.

    A weight's `name` is the one in the file, such as "dense/kernel:0".
    """

    layers: list[tuple[str, list[Weight]]]
    own: Sequence[Weight] = ()
    """Those of a subclassed model itself."""


@dataclass(frozen=True)
class WeightTree:
    """The new layout: a group's `vars` in numeric order, and its subgroups such as `layers`."""

    variables: list[Weight] = field(default_factory=list)
    children: dict[str, WeightTree] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class ObjectWeights:
    """An object in a TensorFlow checkpoint: a variable, or whatever holds others by attribute.

    Objects may hold each other in a cycle.
    """

    weight: Callable[[], Weight] | None = None
    children: dict[str, ObjectWeights] = field(default_factory=dict, repr=False)


class NamedWeights(NamedTuple):
    """Weights that the container could tie to their layers: a SavedModel's, or a live model's.

    A key is the layer's name after those of the nested models around it. Each list is in the order
    of Keras's `layer.weights`, as the old layout would store that layer alone.
    """

    layers: Mapping[tuple[str, ...], list[Weight]]
    objects: Callable[[], ObjectWeights] | None = None
    """A SavedModel's checkpoint, which alone tells where the weights of a user's own layer are."""


class PairedWeights(NamedTuple):
    """A live model's, by the `LayerSpec` that each list is of. It is filled as the model is traced.

    A list leaves out the weights of sub-layers that have lists of their own.
    """

    layers: dict[Any, list[Weight]]


StoredWeights = ListedWeights | WeightTree | NamedWeights | ObjectWeights | PairedWeights


class StoredGraph(NamedTuple):
    """The functions that TensorFlow traced into a SavedModel. Its objects go by their numbers."""

    label: str
    read: Callable[[], bytes]
    """Gives the MetaGraphDef, which is large, and needless where the config says it all."""
    variable: Callable[[int | str], Weight]
    """TensorFlow 1 has no objects, and gives a name."""
    layers: Callable[[], Mapping[tuple[str, ...], int]]
    """The layers that a config lists, by their names as in `NamedWeights`."""


@dataclass(frozen=True)
class StoredModel:
    """Floats of any width arrive as lazy float32; integers keep their type."""

    source: str
    """The path or URL, for messages."""
    container: str
    """For the summary, such as "HDF5" or "JSON + weights"."""
    config: Any
    """The architecture: {"class_name": ..., "config": ...}, as plain JSON values."""
    weights: StoredWeights | None
    weights_source: str = ""
    """Set only if the weights came from a file of their own."""
    keras_version: str = ""
    backend: str = ""
    compile_config: Any = None
    """`training_config` or `compile_config`, as plain JSON values."""
    files: tuple[str, ...] = ()
    """Every local file that was, or will be, read."""
    weights_keras_version: str = ""
    weights_backend: str = ""
    """What the weights' own file records. `keras_version` is the architecture's alone; `backend`
    is the architecture's, or failing that this one."""
    checksums: tuple[Callable[[], None], ...] = ()
    traced: StoredGraph | None = None
    """Only with the weights that it was saved with."""
