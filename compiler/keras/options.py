"""What the user can tell the front end."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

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
    sources: tuple[str, ...] = ()
    """The user's Python files and notebooks, which are run."""
    build: str | None = None
    """An expression over the sources' globals that gives the model."""
    defines: Mapping[str, object] = field(default_factory=dict)
    """Values for globals of the sources, and of the program that saved a Lambda."""
    code: Any = None
    """The user's classes and functions, as a `lowering.parser.Code`, if there are any."""
    signature: str | None = None
    """Which of a SavedModel's signatures to compile."""
    start_at: str | None = None
    start_after: str | None = None

    @property
    def starts_later(self) -> bool:
        return self.start_at is not None or self.start_after is not None
