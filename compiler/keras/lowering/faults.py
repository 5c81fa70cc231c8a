"""Why a layer cannot be lowered, and what the user can do about it."""

from __future__ import annotations

from typing import NamedTuple

from kcc.compiler.errors import (
    DynamicSizeError,
    MissingCodeError,
    UnsupportedError,
    cause_of,
    printable,
)
from kcc.compiler.ir.graph import Graph
from kcc.compiler.ir.types import known
from kcc.compiler.keras.dialects import namesakes
from kcc.compiler.keras.model import TEXT_LAYERS, ConfigError, LayerSpec
from kcc.compiler.keras.stored import Dialect
from kcc.compiler.ops import Remedy


class Fault(NamedTuple):
    reason: str
    remedy: Remedy


READS_TEXT = Fault("it reads text, and kcc compiles only what reads numbers", Remedy.START)


class MisfitError(ConfigError):
    """A layer's config or call does not fit the class that kcc takes it for."""

    def __init__(self, spec: LayerSpec, problem: Exception) -> None:
        super().__init__(f"{spec}: {problem}")
        self.spec = spec


def fault_of_class(spec: LayerSpec) -> Fault | None:
    """Why no call of this layer can be lowered, if none can."""
    if spec.model:
        return None
    if spec.lowering is None and spec.class_name in TEXT_LAYERS:
        return READS_TEXT
    if spec.lowering is None:
        return Fault(
            "kcc does not know this class, and the file holds only its name", Remedy.SOURCE
        )
    policy = spec.config.get("dtype")
    settings = policy.get("config") if isinstance(policy, dict) else None
    mode = settings.get("mode") if isinstance(settings, dict) else None
    if mode not in (None, "int8"):
        return Fault(f"it is quantized to {printable(str(mode))}; kcc reads only int8", Remedy.NONE)
    return None


def fault_of_call(spec: LayerSpec, error: Exception, graph: Graph, dialect: Dialect) -> Fault:
    """What a lowering's error means. It raises `MisfitError` unless the model may be sound."""
    for part in spec.walk():
        if not part.built and (evidence := namesakes.suspicion(part, dialect)):
            subject = "it" if part is spec else str(part)
            return Fault(
                f"{subject} seems to be a class of your own, since {evidence}; as Keras's, {error}",
                Remedy.SOURCE,
            )
    if dynamic_size := cause_of(error, DynamicSizeError):
        if dynamic_size.of_batch or all(known(x.value.shape[1:]) is not None for x in graph.inputs):
            return Fault(
                f"{error}; kcc always leaves the batch size dynamic", _lowering_remedy(spec)
            )
        return Fault(f"{error}; give the input's sizes with --input-shape", Remedy.SIZES)
    if not isinstance(error, UnsupportedError):
        raise MisfitError(spec, error) from None
    if cause_of(error, MissingCodeError):
        return Fault(str(error), Remedy.SOURCE)
    return Fault(str(error), _lowering_remedy(spec))


def _lowering_remedy(spec: LayerSpec) -> Remedy:
    """A plugin can take the place of any layer's lowering, but not of a known op's."""
    from kcc.compiler.keras.functions.table import is_keras_op

    is_fixed = spec.model or spec.traced or (spec.is_op and is_keras_op(spec.class_name))
    return Remedy.NONE if is_fixed else Remedy.PLUGIN
