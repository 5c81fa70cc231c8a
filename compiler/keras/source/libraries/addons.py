"""The normalizations of TensorFlow Addons."""

# mypy: disable-error-code="override"
from __future__ import annotations

from typing import Any

from kcc.compiler.keras.source.libraries.base import Definition, Variant, one_of, ops
from kcc.compiler.keras.source.libraries.wrappers import WeightWrapper
from kcc.compiler.keras.source.standins.session import current, refuse


class GroupNormalization(Variant):
    """Keras took this layer over, and later made it weigh by a mask."""

    keras_name = "GroupNormalization"

    def __init__(self, groups: int = 32, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        super().__init__(groups, axis, *args, **kwargs)

    def call(self, inputs: Any) -> Any:
        if self.axis < -1 and self.groups in (-1, inputs.shape[self.axis]):
            refuse(f"Addons takes the statistics over the wrong axes for axis={self.axis}")
        return super().call(inputs)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return mask


class InstanceNormalization(GroupNormalization):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"groups": -1})


class FilterResponseNormalization(Definition):
    """Divides each channel of each image by its root mean square."""

    supports_masking = True

    def __init__(
        self,
        epsilon: float = 1e-6,
        axis: Any = (1, 2),
        learned_epsilon: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.axis, self.epsilon = one_of("axis", list(axis), [1, 2]), abs(epsilon)
        self.eps_learned: Any = 0.0
        if learned_epsilon:
            self.eps_learned = self.add_weight(name="learned_epsilon", shape=(1,))

    def build(self, shape: Any) -> None:
        self.gamma = self.add_weight(name="gamma", shape=(1, 1, 1, shape[-1]))
        self.beta = self.add_weight(name="beta", shape=(1, 1, 1, shape[-1]))

    def call(self, inputs: Any) -> Any:
        power = ops.mean(ops.square(inputs), self.axis, keepdims=True)
        scale = ops.rsqrt(power + (self.epsilon + abs(self.eps_learned))) * self.gamma
        return inputs * scale + self.beta


class TLU(Definition):
    """The activation that goes with FilterResponseNormalization: a ReLU with a learned floor."""

    supports_masking = True

    def __init__(self, affine: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.affine = affine

    def build(self, shape: Any) -> None:
        self.tau = self.add_weight(name="tau", shape=shape[1:])
        if self.affine:
            self.alpha = self.add_weight(name="alpha", shape=shape[1:])

    def call(self, inputs: Any) -> Any:
        return ops.maximum(inputs, self.tau + self.alpha * inputs if self.affine else self.tau)


class SpectralNormalization(WeightWrapper):
    """Training keeps the inner kernel normalized, so inference uses it as it is stored."""

    lists_own_last = False

    def __init__(self, layer: Any, power_iterations: int = 1, **kwargs: Any) -> None:
        super().__init__(layer, **kwargs)

    def call(self, inputs: Any) -> Any:
        current().acts_in_training("spectral normalization")
        self.rewriting(self.note_kernel)
        return self.layer(inputs)

    def note_kernel(self, name: str, weight: Any) -> None:
        if name in ("kernel", "embeddings"):
            self.u = self.kept("sn_u", (1, weight.shape[-1]))
