"""The base of the wrappers that compute the weights of the layer inside them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Graph
from kcc.compiler.ir.interpreter import evaluate
from kcc.compiler.ir.weights import Weight
from kcc.compiler.keras import model
from kcc.compiler.keras.source.libraries.base import Definition, restored
from kcc.compiler.keras.source.standins.builtin import BuiltIn
from kcc.compiler.keras.source.standins.session import Trace, current, refuse
from kcc.compiler.keras.source.standins.tensor import Tensor

Rewrite = Callable[[str, Tensor], Tensor | None]
"""From a weight's name and its stored values, those to compute with, unless they are the same."""


class LateWeights(Definition):
    def kept(self, name: str, shape: Any = ()) -> Any:
        """Its frozen weight of this name, which is added when it is first asked for."""
        found = [x for x in self._kcc.variables if x.name == name]
        return found[0] if found else self.add_weight(name=name, shape=shape, trainable=False)


class WeightWrapper(LateWeights):
    lists_own_last = True

    def __init__(self, layer: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.layer = restored(layer)
        if not isinstance(self.layer, BuiltIn) or self.layer.is_traced:
            refuse(f"kcc does not know how it changes a {type(self.layer).__name__}")

    def rewriting(self, rewrite: Rewrite) -> model.LayerSpec:
        """Makes the inner layer's lowering see rewritten weights, which stay lazy constants."""
        trace = current().calling
        assert trace is not None
        trace.spec.lists_own_last = self.lists_own_last
        inner = trace.spec_of(self.layer)
        inner.rewrite = lambda variable: _apply(rewrite, variable, trace)
        return inner


def _apply(rewrite: Rewrite, variable: model.Variable, trace: Trace) -> None:
    """The computation goes in a graph of its own, which is run when the weight is read."""
    stored, outer, b = variable.weight, trace.b, Builder(Graph())
    trace.b = b
    try:
        result = rewrite(variable.name, Tensor(b.constant(stored)))
        if result is None:
            return
        value = result.held(current().context())
    finally:
        trace.b = outer
    variable.is_rewritten = True
    variable.weight = Weight(
        stored.shape, lambda: evaluate(b.graph, [], [value])[0], name=stored.name
    )
