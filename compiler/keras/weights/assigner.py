"""What all ways of pairing share: questions about a layer, and the check that its weights fit."""

from __future__ import annotations

import math

import numpy as np

from kcc.compiler.errors import InputError, printable
from kcc.compiler.ir.graph import Graph
from kcc.compiler.ir.types import Array
from kcc.compiler.ir.weights import Weight
from kcc.compiler.keras.dialects import namesakes
from kcc.compiler.keras.model import LayerSpec, Variable
from kcc.compiler.keras.options import LoadOptions
from kcc.compiler.keras.stored import Dialect, StoredModel
from kcc.compiler.keras.weights.layouts import normalize_weights

_HOLD_A_CELL = ("SimpleRNN", "LSTM", "GRU", "ConvLSTM1D", "ConvLSTM2D", "ConvLSTM3D")


class Assigner:
    """Gives a layer's variables the weights that were found for it."""

    def __init__(
        self, stored: StoredModel, options: LoadOptions, dialect: Dialect, graph: Graph
    ) -> None:
        self.options = options
        self.dialect = dialect
        self.graph = graph
        self.file = stored.weights_source or stored.source
        self._are_saved_with_model = not stored.weights_source
        self._late_warnings: dict[str, str] = {}
        graph.late_warnings.append(self._late_warnings)

    def assign(self, spec: LayerSpec, variables: list[Variable], stored: list[Weight]) -> None:
        weights = normalize_weights(spec, variables, stored, self.dialect) if variables else stored
        if len(weights) != len(variables):
            names = f" ({', '.join(v.name for v in variables)})" if variables else ""
            raise self.mismatch(
                spec, f"needs {len(variables)} weights{names}, but has {len(weights)}"
            )
        for variable, weight in zip(variables, weights, strict=True):
            if weight.shape != variable.shape:
                problem = f"needs a {variable.name} of shape {variable.shape}, not {weight.shape}"
                raise self.mismatch(spec, problem)
            if weight.dtype == np.int8:
                raise self.mismatch(spec, f"has an int8 {variable.name} without its scale")
            variable.source = variable.source or self._watched(variable, weight)
        if any(weight.dtype == np.int8 for weight in stored):
            self.graph.warn(
                "int8 weights are widened to float32; Keras also rounds the activations of such "
                "layers, so its results differ slightly"
            )

    def _watched(self, variable: Variable, weight: Weight) -> Weight:
        """Checks for NaN and infinity when the weight is read, to save reading it twice."""
        warnings = self._late_warnings

        def read() -> Array:
            data = weight.read()
            if not _is_finite(data):
                warnings[variable.weight.name] = (
                    f"{self.file}: {variable.spec} has NaN or infinite values in its "
                    f"{printable(variable.name)}; did its training diverge?"
                )
            return data

        return Weight(weight.shape, read, dtype=weight.dtype, name=weight.name)

    def mismatch(self, spec: LayerSpec, problem: str) -> InputError:
        hint = " Are the weights of another model?"
        if self.options.input_shapes:
            hint = " Do the weights suit this --input-shape?"
        elif self.may_be_namesake(spec):
            hint = f" {namesake_hint(spec)}"
        return InputError(f"{self.file}: {spec} {problem}.{hint}")

    def may_be_namesake(self, spec: LayerSpec) -> bool:
        """Weights saved with the model belong to it, so a misfit suggests a user's class."""
        return self._are_saved_with_model and namesakes.may_be_namesake(spec)


def own_group(spec: LayerSpec) -> str:
    """The attribute under which Keras stores the layer's own weights, if there is one."""
    return "cell" if spec.class_name in _HOLD_A_CELL else ""


def trainable_first(spec: LayerSpec) -> list[Variable]:
    return sorted(spec.variables.values(), key=lambda variable: not variable.trainable)


def is_known(spec: LayerSpec) -> bool:
    """Whether kcc knows which weights it has, and all the layers in it."""
    parts = (x for x in spec.walk() if x.captured is None)
    return all(x.built or x.idle or x.model or x.is_input or x.is_op for x in parts)


def has_traced(spec: LayerSpec) -> bool:
    """Whether it, or a layer in it, comes from the user's own code."""
    return any(part.traced for part in spec.walk())


def namesake_hint(spec: LayerSpec) -> str:
    return f"If {spec} is a class of your own, {namesakes.plugin_advice(spec)}"


def _is_finite(data: Array) -> bool:
    """The sum of squares is the quickest test. It may overflow, and then the extremes tell."""
    with np.errstate(all="ignore"):
        return math.isfinite(np.vdot(data, data)) or math.isfinite(data.min() / 2 + data.max() / 2)
