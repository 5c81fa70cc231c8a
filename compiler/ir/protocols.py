"""What printing, drawing and saving read of a graph. They cannot import `Graph`: it calls them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from kcc.compiler.ir.annotations import Annotations
from kcc.compiler.ir.model_info import ModelInfo
from kcc.compiler.ir.op import Op
from kcc.compiler.ir.types import Axes, TensorType


class ValueLike(Protocol):
    index: int
    label: str
    type: TensorType

    @property
    def name(self) -> str: ...
    @property
    def node(self) -> NodeLike: ...


class NodeLike(Protocol):
    name: str
    op: Op
    layers: tuple[str, ...]

    @property
    def layer(self) -> str: ...
    @property
    def operands(self) -> Sequence[ValueLike]: ...
    @property
    def results(self) -> Sequence[ValueLike]: ...


class PortLike(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def value(self) -> ValueLike: ...
    @property
    def axes(self) -> Axes | None: ...
    @property
    def state(self) -> str: ...


@runtime_checkable
class GraphLike(Protocol):
    info: ModelInfo

    @property
    def inputs(self) -> Sequence[PortLike]: ...
    @property
    def outputs(self) -> Sequence[PortLike]: ...
    def nodes(self) -> Sequence[NodeLike]: ...
    def annotations(self) -> Annotations: ...
