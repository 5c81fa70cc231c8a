"""A Caffe network under construction."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from kcc.backends.common.emitter import Emitter
from kcc.backends.common.listing import LayerInfo, tensor_info
from kcc.backends.common.shapes import declared_sizes
from kcc.backends.common.training.options import DEFAULT_BATCH_SIZE
from kcc.backends.target import Target
from kcc.compiler.ir.graph import Graph, Port, Value
from kcc.compiler.ir.types import Dim, Shape
from kcc.compiler.ir.weights import Weight

_FUSED_BY_OPENCV = ("Convolution", "Deconvolution", "InnerProduct", "BatchNorm", "Scale", "Power")


@dataclass(eq=False)
class Blob:
    """A tensor of floats; bools and integers are floats too. At most one size is symbolic."""

    shape: Shape
    layer: Layer
    name: str = ""

    @property
    def rank(self) -> int:
        return len(self.shape)


Operand: TypeAlias = Blob | Weight
"""A constant stays a Weight for as long as a layer may be able to hold it."""


@dataclass(eq=False)
class Layer:
    type: str
    bottoms: list[Blob]
    settings: dict[str, Any]
    """The fields of its `<type>_param`."""
    weights: list[Weight]
    base_name: str
    """The name of the node that it was written for."""
    origin: str
    """The Keras layer that it was written for."""
    name: str = ""
    """Given once the network is complete."""
    tops: list[Blob] = field(default_factory=list)
    fields: dict[str, Any] = field(default_factory=dict)
    """Further fields of the layer itself, which only training needs."""
    training_only: bool = False
    """Whether the deployed network leaves it out, and reads its first bottom instead."""
    test_settings: dict[str, Any] | None = None
    """What replaces `settings` in the solver's test phase."""


class CaffeEmitter(Emitter[Blob, Layer]):
    def __init__(self, graph: Graph, target: Target) -> None:
        super().__init__(graph, target)
        self.batch_size = self.settings.batch_size or (DEFAULT_BATCH_SIZE if self.training else 1)
        self.losses: list[Blob] = []
        self._read: set[Blob] = set()

    def input(self, port: Port) -> Blob:
        shape = port.value.shape
        return self.add("Input", [], shape, shape={"dim": self.declared(shape)})

    def constant(self, value: Value) -> Blob:
        return self.reshape(value.weight, value.shape)

    def emit_outputs(self) -> None:
        uses = Counter[Blob]()
        for port in self.graph.outputs:
            self.base_name = port.name
            uses[self[port.value]] += 1
        uses.update(bottom for layer in self.live_layers(uses) for bottom in layer.bottoms)
        self._read = {blob for blob, count in uses.items() if count > 1}
        super().emit_outputs()

    def can_be_output(self, tensor: Blob, port: Port) -> bool:
        """An output must be the one top of a deployed layer, and nothing else may read it."""
        layer = tensor.layer
        return not (tensor in self._read or layer.training_only or layer.type in ("Input", "Slice"))

    def alias(self, tensor: Blob, port: Port) -> Blob:
        return self.power(tensor)

    def producer(self, tensor: Blob) -> Layer:
        return tensor.layer

    def reads(self, layer: Layer) -> list[Blob]:
        return layer.bottoms

    def describe(self, layer: Layer) -> LayerInfo:
        return LayerInfo(
            name=layer.name,
            type=layer.type,
            inputs=[bottom.name for bottom in deployed_bottoms(layer)],
            tensors=[tensor_info(w.name, w.shape, w.read) for w in layer.weights],
        )

    def add(
        self,
        kind: str,
        bottoms: Sequence[Blob],
        top_shape: Iterable[Dim] | None = None,
        weights: Sequence[Weight] = (),
        **settings: Any,
    ) -> Blob:
        """Adds a layer with one top, shaped like its first bottom unless a shape is given."""
        shape = bottoms[0].shape if top_shape is None else tuple(top_shape)
        return self.add_layer(kind, bottoms, [shape], weights, **settings).tops[0]

    def add_layer(
        self,
        kind: str,
        bottoms: Sequence[Blob],
        top_shapes: Iterable[Shape],
        weights: Sequence[Weight] = (),
        **settings: Any,
    ) -> Layer:
        layer = Layer(kind, list(bottoms), settings, list(weights), self.base_name, self.origin)
        layer.tops = [Blob(shape, layer) for shape in top_shapes]
        return self.append(layer)

    def number(self, x: Operand) -> float | None:
        """Like `scalar`, for a constant that may have been computed here."""
        if isinstance(x, Weight) and x.size == 1 and self.is_fixed(x):
            return float(x.read().item())
        return None

    def blob(self, x: Operand) -> Blob:
        return x if isinstance(x, Blob) else self.once(x, lambda: self._holding(x))

    def _holding(self, weight: Weight) -> Blob:
        """Zeros plus a Bias: a Parameter layer would overwrite a tied gradient."""
        shape = weight.shape or (1,)
        zeros = self.add("DummyData", [], shape, shape={"dim": shape})
        return self.add("Bias", [zeros], None, [weight.reshape(*shape)], axis=0, num_axes=-1)

    def reshape(self, x: Operand, shape: Iterable[Dim]) -> Blob:
        blob, wanted = self.blob(x), tuple(shape)
        if blob.shape != wanted and blob.layer.type == "Reshape":
            blob = blob.layer.bottoms[0]
        if blob.shape == wanted:
            return blob
        return self.add("Reshape", [blob], wanted, shape={"dim": declared_sizes(wanted)})

    def declared(self, shape: Shape) -> list[int]:
        """The sizes at the declared batch size."""
        return [d if isinstance(d, int) else d.scale * self.batch_size for d in shape]

    def power(self, x: Blob, scale: float = 1, shift: float = 0, power: float = 1) -> Blob:
        """`(scale * x + shift) ** power`. With scale 0 it is a constant, whatever `x` holds."""
        settings = {"power": (power, 1), "scale": (scale, 1), "shift": (shift, 0)}
        unusual: dict[str, Any] = {k: float(v) for k, (v, usual) in settings.items() if v != usual}
        curved = x.layer.type == "Power" and "power" in x.layer.settings
        return self.add("Power", [self.unfused(x) if curved and power == 1 else x], **unusual)

    def unfused(self, x: Blob) -> Blob:
        """Keeps OpenCV from folding the next layer into that of `x`. It takes every Scale and PReLU
        to be along that layer's filters, and moves a factor inside a Power's exponent.
        """
        if x.layer.type not in _FUSED_BY_OPENCV:
            return x
        return self.add("Reshape", [x], shape={"dim": [0] * x.rank})

    def detach(self, x: Blob) -> Blob:
        """`x`, passing no gradient back. Caffe then skips the layers that have no backward pass."""
        if not self.training:
            return x
        top = self.power(x)
        top.layer.training_only, top.layer.fields = True, {"propagate_down": False}
        return top

    def minimize(self, x: Blob, weight: float) -> None:
        """Makes a scalar, which nothing else reads, a term of the loss."""
        x.layer.fields["loss_weight"] = float(weight)
        self.losses.append(x)


def deployed_bottoms(layer: Layer) -> list[Blob]:
    """What the layer reads once training's own layers are left out."""
    bottoms = []
    for blob in layer.bottoms:
        while blob.layer.training_only:
            blob = blob.layer.bottoms[0]
        bottoms.append(blob)
    return bottoms
