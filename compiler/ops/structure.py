"""Ops that compute nothing at inference: sources, placeholders, and marks for training."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from enum import Enum, auto

from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.op import Op
from kcc.compiler.ir.types import UNKNOWN_TYPE, Array, Axes, DType, TensorType
from kcc.compiler.ir.weights import Weight

_DTYPE_OF_STORED = {"f2": DType.FLOAT32, "f4": DType.FLOAT32, "i4": DType.INT32}
_DTYPE_OF_STORED |= {"i8": DType.INT64, "u1": DType.UINT8, "b1": DType.BOOL}


@dataclass(frozen=True)
class Input(Op):
    """A tensor that the caller provides."""

    type: TensorType = field(repr=False)

    def infer(self) -> TensorType:
        return self.type


class ImplicitInput(Input):
    """The input of a Sequential model that has no InputLayer, until `insert-input` makes one."""


@dataclass(frozen=True)
class Load(Op):
    """Constants, one result for each. One stored as float16 is widened when loaded."""

    weights: tuple[Weight, ...]

    def infer(self) -> tuple[TensorType, ...]:
        return tuple(TensorType(w.shape, _DTYPE_OF_STORED[w.dtype.str[1:]]) for w in self.weights)


class Remedy(Enum):
    """What would let kcc lower a layer that it could not."""

    PLUGIN = auto()
    SIZES = auto()
    NONE = auto()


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


class TrainingOnly(Op):
    """The identity at inference. With `--train` a target writes it or refuses it."""

    def infer(self, x: TensorType) -> TensorType:
        return x

    def evaluate(self, x: Array) -> Array:
        return x

    def permuted(self, perm: Axes) -> Op:
        return self


@dataclass(frozen=True)
class Dropout(TrainingOnly):
    """Zeroes a share `rate` of the elements in training. One draw serves along `shared_axes`."""

    rate: float
    shared_axes: Axes = ()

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
    """Anything else that acts in training alone, such as "a random flip"; `--train` refuses it."""

    what: str
