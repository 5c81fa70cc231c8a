"""How a model was set up to train: its losses and its optimizer, whichever Keras saved them.

The records hold only plain values and each other, so that they can be saved as JSON. They are named
tuples because every run imports them, and dataclasses take several times as long to define.
"""

from typing import Literal, NamedTuple

Match = Literal["all", "position", "name"]

CROSSENTROPIES = (
    "categorical_crossentropy",
    "sparse_categorical_crossentropy",
    "binary_crossentropy",
)
LOSSES = (*CROSSENTROPIES, "mse", "mae", "hinge", "squared_hinge")
_LOSS_SPELLINGS = {name.replace("_", ""): name for name in LOSSES} | {
    "meansquarederror": "mse",
    "meanabsoluteerror": "mae",
    "bce": "binary_crossentropy",
}
OPTIMIZERS: dict[str, dict[str, float]] = {
    "sgd": {"learning_rate": 0.01, "momentum": 0.0, "nesterov": 0.0},
    "adam": {"learning_rate": 0.001, "beta_1": 0.9, "beta_2": 0.999, "epsilon": 1e-7},
    "rmsprop": {"learning_rate": 0.001, "rho": 0.9, "epsilon": 1e-7},
    "adadelta": {"learning_rate": 0.001, "rho": 0.95, "epsilon": 1e-7},
    "adagrad": {"learning_rate": 0.001, "epsilon": 1e-7},
}
"""The settings of each optimizer, with Keras's defaults."""
LARGEST_SETTING = 1e38
"""Solvers hold their settings as float32."""


def loss_named(spelling: str) -> str | None:
    """The entry of `LOSSES` for a function's or a class's name, such as "MeanSquaredError"."""
    return _LOSS_SPELLINGS.get(spelling.lower().replace("_", ""))


def default_settings(optimizer: str) -> dict[str, float]:
    own = OPTIMIZERS.get(optimizer, {"learning_rate": 0.001})
    return own | {"decay": 0.0, "global_clipnorm": 0.0}


class Problem(NamedTuple):
    """Why a saved setting cannot be used. It becomes an error only if training needs it."""

    message: str
    malformed: bool = False
    """Whether the file is damaged, as opposed to asking for something that kcc lacks."""


class Loss(NamedTuple):
    """The mean of `name` over a batch, times `weight`."""

    name: str
    weight: float = 1.0
    from_logits: bool = False
    label_smoothing: float = 0.0
    signs_binary_labels: bool = True
    """As in `TrainingSpec`. It is set, with `weight`, when the loss is matched with an output."""


class Losses(NamedTuple):
    """One loss for all outputs, or a loss for each, by position or by name.

    They are matched with the outputs only when training, since passes may change those.
    """

    match: Match = "all"
    names: tuple[str, ...] = ()
    """The output of each value, if they are matched by name."""
    values: tuple[Loss | None, ...] = (None,)
    problem: Problem | None = None
    """What is wrong with the first value that could not be read. That value is None."""


class LossWeights(NamedTuple):
    """Like `Losses`, for the factor on each output's loss."""

    match: Match = "all"
    names: tuple[str, ...] = ()
    values: tuple[float | None, ...] = (None,)
    problem: Problem | None = None


class Schedule(NamedTuple):
    """The rate is multiplied by `1 / (1 + factor * step)` if "inverse", and by
    `factor ** (step / steps)` if "exponential"; "staircase" rounds that exponent down.
    """

    kind: Literal["fixed", "inverse", "exponential", "staircase"] = "fixed"
    factor: float = 0.0
    steps: float = 1.0


class Optimizer(NamedTuple):
    name: str
    settings: dict[str, float]
    """Every key of `OPTIMIZERS[name]`, and `global_clipnorm`, which is 0 for none."""
    schedule: Schedule = Schedule()
    epsilon_in_root: bool = False
    """Whether RMSprop and Adagrad divide by `sqrt(v + epsilon)`, not `sqrt(v) + epsilon`."""
    unsupported: tuple[str, ...] = ()
    """Whatever else changes its updates, such as "amsgrad=True"."""


class TrainingSpec(NamedTuple):
    losses: Losses | None = None
    loss_weights: LossWeights = LossWeights()
    optimizer: Optimizer | None = None
    optimizer_problem: Problem | None = None
    """Why `optimizer` is None although the file has one."""
    has_masks: bool = False
    """Whether a mask may reach an output, where Keras would leave masked steps out of the loss."""
    is_stateful: bool = False
    """Whether Keras would carry a recurrent state from each batch into the next."""
    signs_binary_labels: bool = True
    """Whether a hinge reads a batch of labels that are all 0 or 1 as -1 and 1."""
    borrows_logits: bool = True
    """Whether a cross-entropy may take the input of a sigmoid or softmax that is not its own."""
