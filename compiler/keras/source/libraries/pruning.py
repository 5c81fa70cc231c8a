"""The pruning wrapper of the TensorFlow Model Optimization Toolkit."""

from __future__ import annotations

from typing import Any

from kcc.compiler.keras.source.libraries.wrappers import WeightWrapper
from kcc.compiler.keras.source.standins.session import current

_PRUNED = ("kernel", "recurrent_kernel", "pointwise_kernel", "embeddings")


class PruneLowMagnitude(WeightWrapper):
    """Each call zeroes the pruned weights. The other arguments only steer how masks are trained."""

    def __init__(
        self,
        layer: Any,
        pruning_schedule: Any = None,
        block_size: Any = None,
        block_pooling_type: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(layer, **kwargs)
        self.pruning_vars: list[tuple[str, Any, Any]] = []

    def call(self, inputs: Any, **kwargs: Any) -> Any:
        current().acts_in_training("pruning")
        self.rewriting(self.masked)
        outputs = self.layer.call(inputs, **kwargs)
        self.kept("pruning_step")
        return outputs

    def masked(self, name: str, weight: Any) -> Any:
        if name.rpartition("/")[2] not in _PRUNED:
            return None
        mask = self.kept(f"{name}_mask", weight.shape)
        threshold = self.kept(f"{name}_threshold")
        self.pruning_vars.append((name, mask, threshold))
        return weight * mask
