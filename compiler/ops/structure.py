"""Ops that compute nothing at inference: placeholders, and marks for training."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from enum import Enum, auto

from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.op import Op
from kcc.compiler.ir.traits import Elementwise
from kcc.compiler.ir.types import UNKNOWN_TYPE, Array, Axes, TensorType


class Remedy(Enum):
    """What would let kcc lower a layer that it could not."""

    PLUGIN = auto()
    SIZES = auto()
    START = auto()
    NONE = auto()
    SOURCE = auto()


@dataclass(frozen=True)
class Opaque(Op):
    """A layer that kcc could not lower. It is refused unless `trim` deletes it.

    `reason` is empty for a layer whose only fault is that it comes after another Opaque.
    """

    class_name: str
    reason: str = field(default="", repr=False)
    results: int = 1
    remedy: Remedy = field(default=Remedy.PLUGIN, repr=False)

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        return (UNKNOWN_TYPE,) * self.results

    def evaluate(self, *operands: Array) -> Array:
        raise UnsupportedError(f"cannot run a {self.class_name!r} layer: {self.reason}")


class TrainingOnly(Elementwise):
    """The identity at inference. With `--train` a target writes it or refuses it."""

    def infer(self, x: TensorType) -> TensorType:
        return x

    def evaluate(self, x: Array) -> Array:
        return x


@dataclass(frozen=True)
class Dropout(TrainingOnly):
    """Zeroes a share `rate` of the elements in training. One draw serves along `shared_axes`."""

    rate: float
    shared_axes: Axes = ()

    def mixed_axes(self, *operands: TensorType) -> Axes:
        return self.shared_axes

    def permuted(self, perm: Axes) -> Dropout:
        return replace(self, shared_axes=tuple(sorted(map(perm.index, self.shared_axes))))


@dataclass(frozen=True)
class Noise(TrainingOnly):
    """Keras's GaussianNoise ("add", by stddev) or GaussianDropout ("multiply", by rate)."""

    kind: str
    amount: float


@dataclass(frozen=True)
class ActivityPenalty(TrainingOnly):
    """Adds `l1 * sum(|x|) + l2 * sum(x * x)` to the loss, over the batch size if `per_sample`."""

    l1: float = 0.0
    l2: float = 0.0
    per_sample: bool = True


@dataclass(frozen=True)
class TrainingEffect(TrainingOnly):
    """Anything else that acts in training alone, such as "a random flip".

    `--train` refuses it, unless the target has the `layer` that does it: "RNN" or "Attention" for
    the dropout inside those, or the class of a layer that does nothing else.
    """

    what: str
    layer: str = field(default="", repr=False)
    settings: str = field(default="{}", repr=False)
    """That layer's rates and ranges, as a JSON object."""
