"""The weights that lowerings ask for, which get their data once the whole model is known."""

from __future__ import annotations

from typing import Any

from kcc.compiler.errors import KccError, NoDataError, UnsupportedError, printable
from kcc.compiler.ir.types import Array
from kcc.compiler.ir.weights import Parameter, Weight
from kcc.compiler.keras.model import LayerSpec

_PENALTIES = {"l1": {"l1": 0.01}, "l2": {"l2": 0.01}, "l1_l2": {"l1": 0.01, "l2": 0.01}}
_CONFIG_PREFIXES = {
    "recurrent_kernel": "recurrent",
    "depthwise_kernel": "depthwise",
    "pointwise_kernel": "pointwise",
    "carry_kernel": "kernel",
    "carry_bias": "bias",
}
_START_AT_ONE = ("gamma", "scale", "variance", "stddev")


class Variable:
    """`weight` is a placeholder, whose data is that of `source`."""

    def __init__(self, spec: LayerSpec, name: str, shape: tuple[int, ...], trainable: bool) -> None:
        self.spec = spec
        self.name = name
        self.shape = shape
        self.trainable = trainable
        """As the layer made it, frozen or not."""
        self.source: Weight | KccError | None = None
        own_name = name.rpartition("/")[2]
        self._prefix = _CONFIG_PREFIXES.get(own_name, own_name)
        self.weight = Weight(
            shape, self._read, name=f"{spec.path}/{name}", parameter=self._parameter()
        )
        self.arranged: dict[object, Weight] = {}
        """What lowerings have made of it, by the code that made it."""

    def initialize(self, seed: int) -> None:
        """Gives it the values that a new Keras layer would start from."""
        from kcc.compiler.keras.initializers import initial_weight

        config = self.spec.config
        initializer = config.get(f"{self._prefix}_initializer") or self._default_initializer()
        try:
            source = initial_weight(initializer, self.shape, seed, self.weight.name)
        except KccError as error:
            # It matters only if the outputs need this weight.
            self.source = type(error)(f"{self.spec}: {error}")
            return
        if self.name == "bias" and config.get("unit_forget_bias") and self.shape[0] % 4 == 0:
            source = source.map(_open_forget_gate)
        self.source = source

    def _default_initializer(self) -> str:
        if self.name.endswith(("kernel", "embeddings")):
            return "glorot_uniform"
        return "ones" if self.name.endswith(_START_AT_ONE) else "zeros"

    def _read(self) -> Array:
        if self.source is None:
            raise UnsupportedError(
                f"the values of {self.weight.name!r} would decide the graph, but are not known yet"
            )
        if isinstance(self.source, KccError):
            raise self.source from NoDataError()
        return self.source.read()

    def _parameter(self) -> Parameter:
        config = self.spec.config
        l1, l2, unsupported = penalty(config.get(f"{self._prefix}_regularizer"))
        if constraint := config.get(f"{self._prefix}_constraint"):
            unsupported = f"a {_class_of(constraint)} constraint"
        if config.get("lora_rank") and self._prefix in ("kernel", "embeddings"):
            unsupported = "LoRA"
        return Parameter(self.trainable and self.spec.trains, l1, l2, unsupported)


def penalty(regularizer: Any) -> tuple[float, float, str]:
    """A regularizer's l1 and l2, or else its description."""
    if not regularizer:
        return 0.0, 0.0, ""
    name = _class_of(regularizer)
    factors = _PENALTIES.get(name.lower()) if isinstance(regularizer, str) else None
    if isinstance(regularizer, dict) and name in ("L1", "L2", "L1L2"):
        factors = regularizer.get("config")
    if isinstance(factors, dict):
        l1, l2 = (factors.get(key) or 0.0 for key in ("l1", "l2"))
        if all(isinstance(x, int | float) and 0 <= x < 1e30 for x in (l1, l2)):
            return float(l1), float(l2), ""
    return 0.0, 0.0, f"a {name} regularizer"


def _class_of(value: Any) -> str:
    return printable(str(value.get("class_name") if isinstance(value, dict) else value)[:60])


def _open_forget_gate(bias: Array) -> Array:
    gates = bias.reshape(4, -1).copy()
    gates[1] = 1
    return gates.reshape(bias.shape)
