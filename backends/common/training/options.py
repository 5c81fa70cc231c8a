"""The flags of the targets that train. It has only light imports, since `kcc --help` reads it."""

import dataclasses
from collections.abc import Mapping, Sequence
from os import PathLike

from kcc.backends.settings import Settings, flag
from kcc.compiler.errors import UsageError

DEFAULT_BATCH_SIZE = 32
"""That of Keras's `fit`."""


@dataclasses.dataclass(frozen=True)
class TrainingOptions:
    loss: str | None = flag(
        None,
        "with --train: the loss, in place of the model's own; A,B for several outputs",
        metavar="NAME[:KEY=VALUE]",
    )
    optimizer: str | None = flag(
        None,
        "with --train: sgd, adam, rmsprop, adadelta or adagrad, as in sgd:lr=0.1:momentum=0.9",
        metavar="NAME[:KEY=VALUE]",
    )
    solver: Sequence[str] | Mapping[str, object] | None = flag(
        None,
        "with --train: set a field of the solver, such as max_iter=5000; repeatable",
        metavar="KEY=VALUE",
        action="append",
    )
    solver_file: str | PathLike[str] | None = flag(  # noqa: RUF009
        None, "with --train: start from this solver, not from the model's optimizer", metavar="FILE"
    )


def training_options(settings: Settings) -> TrainingOptions:
    options: TrainingOptions = settings.options or TrainingOptions()
    for field in dataclasses.fields(TrainingOptions):
        if getattr(options, field.name) and not settings.train:
            raise UsageError(f"--{field.name.replace('_', '-')} needs --train")
    return options
