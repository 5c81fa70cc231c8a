"""The wrappers of quantization-aware training, from the TensorFlow Model Optimization Toolkit.

They compute in floats, and round weights and activations to the levels that integers would have.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from kcc.compiler.keras.source.libraries.base import expect_known, one_of, ops
from kcc.compiler.keras.source.libraries.wrappers import LateWeights, WeightWrapper
from kcc.compiler.keras.source.standins.functions import get_activation
from kcc.compiler.keras.source.standins.session import current

_ROUNDED_BEFORE = ("softmax", "sigmoid", "tanh", "gelu")
_ROUNDED_AFTER = ("linear", "relu", "swish", "gelu")
_UNROUNDED = "NoOpActivation"
_PER_CHANNEL = "Default8BitConvQuantizeConfig"
_OF_ACTIVATION = "Default8BitActivationQuantizeConfig"
_OF_OUTPUT = "Default8BitOutputQuantizeConfig"
_SCHEMES = (
    *("Default8BitQuantizeConfig", "Default8BitConvTransposeQuantizeConfig", "NoOpQuantizeConfig"),
    *(_PER_CHANNEL, _OF_ACTIVATION, _OF_OUTPUT),
)
_QUANTIZERS = ("AllValuesQuantizer", "LastValueQuantizer", "MovingAverageQuantizer")


class _Levels(NamedTuple):
    bits: int = 8
    narrow: bool = False
    """Whether the lowest level is left out, so that as many lie above zero as below."""
    per_channel: bool = False


class _Rounding(LateWeights):
    def rounded(self, x: Any, name: str, levels: _Levels) -> Any:
        """TensorFlow's fake quantization. It moves the learned range so that zero is a level."""
        current().acts_in_training("ranges that are learned for quantization")
        shape = x.shape[-1:] if levels.per_channel else ()
        low, high = self.kept(f"{name}_min", shape), self.kept(f"{name}_max", shape)
        first, last = float(levels.narrow), 2.0**levels.bits - 1
        step = (high - low) / (last - first)
        divisor = ops.where(step == 0, 1.0, step)  # an empty range gives zeros
        zero = ops.floor(ops.clip(first - low / divisor, first, last) + 0.5)
        low, high = (first - zero) * step, (last - zero) * step
        inside = ops.maximum(ops.minimum(x, high), low)
        return ops.floor((inside - low) / divisor + 0.5) * step + low


class QuantizeLayer(_Rounding):
    def __init__(self, quantizer: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.levels = None
        if quantizer is not None:
            kind = one_of("quantizer", quantizer["class_name"], *_QUANTIZERS)
            given = dict(quantizer["config"])
            given.pop("symmetric")  # it steers how the range is learned
            self.levels = _Levels(
                one_of("num_bits", given.pop("num_bits"), *range(2, 17)),
                given.pop("narrow_range"),
                given.pop("per_axis") and kind == "LastValueQuantizer",
            )
            expect_known(given)

    def call(self, inputs: Any) -> Any:
        outputs = self.rounded(inputs, self.name, self.levels) if self.levels else inputs
        self.kept("optimizer_step")
        return outputs


class QuantizeWrapperV2(WeightWrapper, _Rounding):
    def __init__(self, layer: Any, quantize_config: Any, **kwargs: Any) -> None:
        scheme = one_of("quantize_config", quantize_config["class_name"], *_SCHEMES)
        given, inner = dict(quantize_config["config"]), dict(layer["config"])
        self.weight_levels = _Levels(narrow=True, per_channel=scheme == _PER_CHANNEL)
        self.rounded_weights = given.pop("weight_attrs", [])
        self.rounds_output = given.pop("quantize_output", scheme in (_OF_ACTIVATION, _OF_OUTPUT))
        name = _activation_name(inner.get("activation"))
        self.activation = None
        if one_of("activation_attrs", given.pop("activation_attrs", []), [], ["activation"]):
            self.activation = one_of(
                "activation", name, *_ROUNDED_BEFORE, *_ROUNDED_AFTER[:-1], _UNROUNDED
            )
        if self.activation or name == _UNROUNDED:
            inner["activation"] = "linear"
        if scheme == _OF_ACTIVATION and name not in ("relu", "relu6", "swish", "gelu"):
            self.rounds_output = False
        expect_known(given)
        super().__init__({**layer, "config": inner}, **kwargs)

    def call(self, inputs: Any, **kwargs: Any) -> Any:
        self.kept("optimizer_step")
        inner = self.rewriting(self.rounded_weight)
        x = self.layer.call(inputs, **kwargs)
        self.order(inner.variables)
        if self.activation in _ROUNDED_BEFORE:
            x = self.rounded(x, "pre_activation", _Levels())
        if self.activation not in (None, _UNROUNDED):
            x = get_activation(self.activation)(x)
        if self.activation in _ROUNDED_AFTER:
            x = self.rounded(x, "post_activation", _Levels())
        return self.rounded(x, "output", _Levels()) if self.rounds_output else x

    def rounded_weight(self, name: str, weight: Any) -> Any:
        is_rounded = name in self.rounded_weights
        return self.rounded(weight, name, self.weight_levels) if is_rounded else None

    def order(self, variables: dict[str, Any]) -> None:
        """Puts the inner layer's weights in the order of a file, which is their own."""
        for name in self.rounded_weights:
            one_of("weight_attrs", name, *variables)


class QuantizeWrapper(QuantizeWrapperV2):
    def order(self, variables: dict[str, Any]) -> None:
        """The rounded weights come last."""
        super().order(variables)
        for name in self.rounded_weights:
            variables[name] = variables.pop(name)


def _activation_name(saved: Any) -> Any:
    if isinstance(saved, dict) and saved["class_name"] == "QuantizeAwareActivation":
        saved = saved["config"]["activation"]
    return saved["class_name"] if isinstance(saved, dict) else saved
