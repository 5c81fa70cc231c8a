"""An artifact's own layers as JSON values, for `--print-layers` and for measuring its cost."""

from collections.abc import Callable, Iterable
from typing import Any, NotRequired, TypedDict, cast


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


class ReadableTensor(dict[str, Any]):
    """A `TensorInfo` that can give its values, for `--print-tensors`. It is still plain JSON."""

    def __init__(self, info: TensorInfo, read: Callable[[], Any]) -> None:
        super().__init__(info)
        self.read = read

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def tensor_info(
    name: str, shape: Iterable[int], read: Callable[[], Any] | None = None
) -> TensorInfo:
    info = TensorInfo(name=name, shape=list(shape))
    return cast(TensorInfo, ReadableTensor(info, read)) if read else info
