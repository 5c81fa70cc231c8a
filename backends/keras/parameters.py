"""Which of a graph's constants are to be trained, and how."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from kcc.backends.keras.model import Operation, serialized
from kcc.compiler.ir.graph import Node, Value
from kcc.compiler.ir.weights import Origin, Parameter, Weight, with_sources
from kcc.passes.analysis.constants import is_filled_with

_FIXED = Parameter(trainable=False)
# These layers have no constants of their own, so an array that a pass gave them is a weight.
_ALL_WEIGHTS = re.compile(
    r"\w*Conv\w*\dD\w*|Deconvolution2D|(Einsum)?Dense|Embedding|(Simple)?RNN|GRU|LSTM|PReLU"
    r"|Bidirectional|TimeDistributed|MultiHeadAttention|(Batch|Layer|Group)Normalization"
)


def parameter_of(weight: Weight, node: Node, in_layer: bool = True) -> Parameter:
    """How a weight that `node` reads will train, even if a pass has made it.

    What was computed from a trainable weight, by pruning say, trains like that weight. A new
    kernel or bias (`in_layer`) trains if its layer did. Numbers in a formula do not.
    """
    if weight.parameter:
        return weight.parameter
    if weight.folded:
        sources = weight.recipe[1] if weight.recipe else ()
        source = next((x for x in sources if x.trainable or x.folded), None)
        return parameter_of(source, node) if source else Parameter()
    if weight.origin is Origin.SYNTHETIC:
        return _FIXED
    layer = node.graph.info.layers.get(node.layer)
    if layer is None:
        return Parameter(in_layer or weight.origin is Origin.MODEL)
    is_weight = weight.origin is Origin.MODEL or bool(_ALL_WEIGHTS.fullmatch(layer.class_name))
    return Parameter(in_layer and is_weight and layer.trainable and layer.parameters > 0)


def roots(weight: Weight) -> list[Weight]:
    """The weights whose elements it holds, in whatever order."""
    return [source for source in with_sources([weight]) if not source.sources]


def is_absent(x: Value, neutral: float) -> bool:
    """Whether it only stands in for a weight that the layer does not have, such as a zero bias."""
    return is_filled_with(x, neutral) and x.weight.origin is Origin.SYNTHETIC


def kernel_and_bias(kernel: Value, bias: Value) -> list[tuple[str, Weight]]:
    return [("kernel", kernel.weight), *([] if is_absent(bias, 0) else [("bias", bias.weight)])]


def trains_alike(weights: Sequence[Weight], node: Node) -> bool:
    """Whether one layer can hold them all, since Keras freezes a layer as a whole."""
    return len({parameter_of(weight, node).trainable for weight in weights}) <= 1


def layer_with(
    kind: str,
    node: Node,
    weights: Sequence[tuple[str, Weight]],
    variables: Mapping[str, Sequence[Weight]] | None = None,
    /,
    **config: Any,
) -> Operation:
    """A layer that trains these weights, each given with the prefix of its keys in the config.

    `variables` is for a layer that stores other tensors than just these.
    """
    owned = tuple(weight for _, weight in weights)
    parameters = [(prefix, parameter_of(weight, node)) for prefix, weight in weights]
    config = {"trainable": any(p.trainable for _, p in parameters), **config}
    lost = [] if trains_alike(owned, node) else ["freezing only some of its weights"]
    variables = variables or {"": owned}
    stored = [tensor for tensors in variables.values() for tensor in tensors]
    for position, (prefix, parameter) in enumerate(parameters):
        if parameter.l1 or parameter.l2:
            config[f"{prefix}_regularizer"] = regularizer(parameter.l1, parameter.l2)
        tensor = stored[min(position, len(stored) - 1)]  # a GRU stores its two biases as one
        is_rescaled = tensor.folded and not owned[position].folded
        if not is_rescaled and (constraint := _constraint(parameter, len(tensor.shape))):
            config[f"{prefix}_constraint"] = constraint
        elif parameter.trainable and parameter.unsupported:
            lost.append(parameter.unsupported)
    return Operation(kind, config, variables=variables, owned=owned, lost=tuple(lost))


def _constraint(parameter: Parameter, rank: int) -> dict[str, Any] | None:
    """None for a tensor of another rank than the one whose axes the constraint names."""
    if not parameter.constraint:
        return None
    settings = json.loads(parameter.constraint)
    kind, fits = settings.pop("class_name"), settings.pop("rank") == rank
    return serialized("keras.constraints", kind, settings) if fits or not settings else None


def regularizer(l1: float, l2: float) -> dict[str, Any]:
    factors = {key: factor for key, factor in (("l1", l1), ("l2", l2)) if factor}
    return serialized("keras.regularizers", "".join(factors).upper(), factors)
