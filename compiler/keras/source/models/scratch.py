"""Tries each call of a model that is being put together, to learn the shapes that it gives."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from kcc.compiler import ops
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Graph
from kcc.compiler.ir.types import BATCH, MODEL_DTYPES, DType, Sym, TensorType
from kcc.compiler.keras.layers import find_table
from kcc.compiler.keras.lowering.inliner import Inliner
from kcc.compiler.keras.lowering.layer import Layer
from kcc.compiler.keras.lowering.parser import Parser
from kcc.compiler.keras.lowering.ports import StatePorts
from kcc.compiler.keras.model import LayerSpec, Names
from kcc.compiler.keras.options import InputShape, LoadOptions
from kcc.compiler.keras.source.standins.session import Trace, current
from kcc.compiler.keras.source.standins.tensor import Tensor
from kcc.compiler.keras.stored import StoredModel

_ACTIVE: ContextVar[Scratch] = ContextVar("scratch")


class Scratch:
    """A graph that is thrown away. The finished model is lowered anew, from its config."""

    def __init__(self, stored: StoredModel, options: LoadOptions) -> None:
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

    def given_shape(self, name: str) -> InputShape | None:
        """What `--input-shape` probably means for the next input, which no model has yet."""
        shapes = self._options.input_shapes
        self._inputs += 1
        if isinstance(shapes, Mapping):
            return shapes.get(name)
        return shapes[(self._inputs - 1) % len(shapes)] if shapes else None

    def tensor(self, sizes: Sequence[int | None], dtype: str) -> Tensor:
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
        outer, session.trace = session.trace, trace
        try:
            return function()
        finally:
            session.trace = outer


def scratch() -> Scratch:
    return _ACTIVE.get()
