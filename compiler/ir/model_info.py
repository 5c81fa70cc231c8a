"""What is known of a model beside its graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from kcc.compiler.errors import InputError, Refusal, UnsupportedError
from kcc.compiler.ir.training_spec import Problem, TrainingSpec
from kcc.compiler.ir.types import TensorType


@dataclass(frozen=True)
class KerasLayerInfo:
    """One Keras layer, for summaries and messages. A nested one is named `model/layer`."""

    name: str
    class_name: str
    outputs: tuple[TensorType, ...] = ()
    parameters: int = 0
    trainable: bool = True
    """False if it is frozen, which must outlast a pass that replaces its weights."""


@dataclass(frozen=True)
class ModelInfo:
    name: str = "model"
    source: str = "model"
    """The path or URL that the model came from, for messages."""
    container: str = ""
    keras_version: str = ""
    backend: str = ""
    layers: Mapping[str, KerasLayerInfo] = field(default_factory=dict)
    has_weights: bool = True
    """False for an architecture alone, whose weights raise `InputError` when read."""
    training: TrainingSpec = field(default_factory=TrainingSpec)
    source_config: Any = None
    """The architecture as the file's JSON. Only `--print-source-json` needs it."""
    compile_config: Any = None
    """The JSON that `training` was read from. It is kept for programs; kcc does not read it."""
    files: tuple[str, ...] = ()
    """Every local file that the model is read from; none may be overwritten."""
    checksums: tuple[Callable[[], None], ...] = ()
    """Each reads a container through, and raises `InputError` if a checksum in it is wrong."""

    def __getstate__(self) -> dict[str, Any]:
        """A copy of a graph has no need of the model's files, so their checksums are due now."""
        for check in self.checksums:
            check()
        return vars(self) | {"checksums": ()}

    def class_of(self, layer: str) -> str:
        return self.layers[layer].class_name if layer in self.layers else ""

    def refusal(self, layer: str, reason: str) -> Refusal:
        return Refusal(layer, self.class_of(layer), reason)

    def raise_problem(self, problem: Problem | None) -> None:
        """Raises the error for a training setting that could not be read, if there is one."""
        if problem and problem.malformed:
            raise InputError(f"{self.source}: {problem.message}")
        if problem:
            raise self.unsupported(problem.message)

    def unsupported(
        self,
        message: str,
        refusals: Iterable[Refusal] = (),
        hint: str = "",
        other_targets: str = "",
    ) -> UnsupportedError:
        """The error for this model, which names its file."""
        return UnsupportedError(
            message, refusals, hint, source=self.source, other_targets=other_targets
        )
