"""An artifact's own layers as JSON values, for `--print-layers` and for measuring its cost."""

from collections.abc import Iterable
from typing import Any, NotRequired, TypedDict


class TensorInfo(TypedDict):
    name: str
    shape: list[int]


class LayerInfo(TypedDict):
    name: str
    type: str
    inputs: list[str]
    tensors: list[TensorInfo]
    """The constants that it holds or reads."""
    outputs: NotRequired[list[str]]
    activation: NotRequired[str]
    attributes: NotRequired[dict[str, Any]]
    modules: NotRequired[list[str]]
    """The layers inside it."""


def tensor_info(name: str, shape: Iterable[int]) -> TensorInfo:
    return TensorInfo(name=name, shape=list(shape))
