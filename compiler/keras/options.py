"""What the user can tell the front end."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

InputShape = Sequence[int | None]


@dataclass(frozen=True)
class LoadOptions:
    by_name: bool = False
    keras_backend: str | None = None
    dim_ordering: str | None = None
    input_shapes: Sequence[InputShape] | Mapping[str, InputShape] = ()
    """Without the batch: in the inputs' order, or by name. None leaves a size dynamic."""
    trim: str | None = None
    stateful: bool = False
    init_weights: int | None = None
    inference: bool = False
    """Whether to pass over a `training=True` that a call has saved."""
