"""Tries each call of a model that is being put together, to learn the shapes that it gives."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, cast

from kcc.compiler import ops
from kcc.compiler.errors import KccError
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Graph
from kcc.compiler.ir.types import BATCH, MODEL_DTYPES, DType, Sym, TensorType
from kcc.compiler.keras.layers import find_table
from kcc.compiler.keras.lowering.inliner import Inliner
from kcc.compiler.keras.lowering.layer import Layer
from kcc.compiler.keras.lowering.parser import Parser
from kcc.compiler.keras.lowering.ports import StatePorts
from kcc.compiler.keras.model import LayerSpec, Names
from kcc.compiler.keras.options import LoadOptions
from kcc.compiler.keras.source.script.unknown import find_unknown
from kcc.compiler.keras.source.standins.lowered import output_shape
from kcc.compiler.keras.source.standins.session import Trace, current
from kcc.compiler.keras.source.standins.tensor import Tensor
from kcc.compiler.keras.stored import StoredModel

Sizes = Sequence[int | None]

_ACTIVE: ContextVar[Scratch] = ContextVar("scratch")


class Scratch:
    """A graph that is thrown away. The finished model is lowered anew, from its config."""

    def __init__(
        self, stored: StoredModel, options: LoadOptions, fixes_sizes: bool = False
    ) -> None:
        self._fixes_sizes = fixes_sizes
        self.left_open = False
        """Whether `fixes_sizes` would have given some input other sizes."""
        self._stored = stored
        self._options = options
        self._graph = Graph()
        self._inputs = 0

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _ACTIVE.set(self)
        try:
            yield
        finally:
            _ACTIVE.reset(token)

    def sizes_of(self, name: str, declared: Sizes | None, is_from_data: bool) -> Sizes | None:
        """Those of the next input, with what `--input-shape` probably means for it.

        No model has that input yet, and it may be an inner model's. So the sizes that the source
        leaves open stay so, as they did in Keras, unless `fixes_sizes` is set.
        """
        shapes = self._options.input_shapes
        self._inputs += 1
        if isinstance(shapes, Mapping):
            given = shapes.get(name)
        else:
            given = shapes[(self._inputs - 1) % len(shapes)] if shapes else None
        if declared is None or given is None or len(given) != len(declared):
            return given if declared is None else declared
        filled = [size or other for size, other in zip(declared, given, strict=True)]
        if is_from_data or self._fixes_sizes:
            return filled
        self.left_open |= filled != list(declared)
        return declared

    def build_as_in_source(self, model: Any) -> None:
        """Its layers keep what they learnt from the source's first call, whatever comes later."""
        shape, given = model._kcc.input_shape, self._options.input_shapes
        if (
            not (isinstance(shape, list | tuple) and shape and given)
            or find_unknown(shape) is not None
        ):
            return
        first = shape if isinstance(shape[0], list | tuple) else [shape]
        now = given.values() if isinstance(given, Mapping) else given
        if [tuple(each[1:]) for each in first] != list(now):
            with suppress(KccError):  # what matters is reported when the model is lowered
                self.run(lambda: output_shape(model, cast(Trace, current().trace), shape))

    def tensor(self, sizes: Sizes, dtype: str) -> Tensor:
        # Open sizes on one axis count as equal, since two inputs may be added.
        shape = [size or Sym((f"D{axis}",)) for axis, size in enumerate(sizes, 1)]
        kind = DType(dtype) if dtype in MODEL_DTYPES else DType.FLOAT32
        return Tensor(Builder(self._graph).add(ops.Input(TensorType((BATCH, *shape), kind))))

    def run(self, function: Callable[[], Any]) -> Any:
        """Calls a function that computes with this graph's tensors."""
        session = current()
        parser = Parser(self._stored, self._options, session.dialect, find_table)
        inliner = Inliner(self._graph, parser, StatePorts(False, Names()), inference=True)
        root = LayerSpec("model", "model", "Model", "Model", {})
        trace = Trace(Layer(root, inliner, False), Builder(self._graph), root, False)
        outer = session.trace, session.is_trial
        session.trace, session.is_trial = trace, True
        try:
            return function()
        finally:
            session.trace, session.is_trial = outer


def scratch() -> Scratch:
    return _ACTIVE.get()
