"""The loss and the optimizer of any Keras generation, or of the command line, in one typed form."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from kcc.compiler.errors import InputError, UnsupportedError, UsageError, unknown_name
from kcc.compiler.ir.model_info import ModelInfo
from kcc.compiler.keras.dialects.detect import dicts_in, makes_masks, version_numbers

_LOSS_SETTINGS = {
    "categorical_crossentropy": ("from_logits", "label_smoothing"),
    "sparse_categorical_crossentropy": ("from_logits",),
    "binary_crossentropy": ("from_logits", "label_smoothing"),
}
CROSSENTROPIES = tuple(_LOSS_SETTINGS)
LOSSES = (*CROSSENTROPIES, "mse", "mae", "hinge", "squared_hinge")
_LOSS_BY_LETTERS = {name.replace("_", ""): name for name in LOSSES} | {
    "meansquarederror": "mse",
    "meanabsoluteerror": "mae",
    "bce": "binary_crossentropy",
}
# The settings that each optimizer has, with Keras's defaults.
OPTIMIZERS: dict[str, dict[str, float]] = {
    "sgd": {"learning_rate": 0.01, "momentum": 0.0, "nesterov": 0.0},
    "adam": {"learning_rate": 0.001, "beta_1": 0.9, "beta_2": 0.999, "epsilon": 1e-7},
    "rmsprop": {"learning_rate": 0.001, "rho": 0.9, "epsilon": 1e-7},
    "adadelta": {"learning_rate": 0.001, "rho": 0.95, "epsilon": 1e-7},
    "adagrad": {"learning_rate": 0.001, "epsilon": 1e-7},
}
_EVERY_OPTIMIZER = {"decay": 0.0, "global_clipnorm": 0.0}
_NO_EFFECT = {"name", "ema_momentum", "ema_overwrite_frequency", "jit_compile"}
_NO_EFFECT |= {"is_legacy_optimizer", "loss_scale_factor"}


@dataclass(frozen=True)
class Loss:
    """The mean of `name` over a batch, times `weight`."""

    name: str
    weight: float = 1.0
    from_logits: bool = False
    label_smoothing: float = 0.0
    signs_binary_labels: bool = True
    """Whether a hinge reads a batch of labels that are all 0 or 1 as -1 and 1."""
    borrows_logits: bool = True
    """Whether a cross-entropy may take the input of a sigmoid or softmax that is not its own."""


@dataclass(frozen=True)
class Schedule:
    """The rate is multiplied by `1 / (1 + factor * step)` if "inverse", and by
    `factor ** (step / steps)` if "exponential"; "staircase" rounds that exponent down.
    """

    kind: str = "fixed"
    factor: float = 0.0
    steps: float = 1.0


@dataclass(frozen=True)
class Optimizer:
    name: str
    settings: dict[str, float]
    """Every key of `OPTIMIZERS[name]`, and `global_clipnorm`, which is 0 for none."""
    schedule: Schedule = Schedule()
    epsilon_in_root: bool = False
    """Whether RMSprop and Adagrad divide by `sqrt(v + epsilon)`, not `sqrt(v) + epsilon`."""
    unsupported: tuple[str, ...] = ()
    """Whatever else changes its updates, such as "amsgrad=True"."""


def read_losses(info: ModelInfo, outputs: Sequence[str], given: str | None) -> list[Loss | None]:
    """One loss, or None, for each output. `given` is `--loss`, which replaces the model's own."""
    config = _compile_config(info)
    specs = _loss_flag(given) if given else config.get("loss")
    if not specs:
        raise info.unsupported("it was saved without a loss; give one with --loss")
    try:
        weights = _per_output(info, config.get("loss_weights"), outputs, "loss_weights")
    except UnsupportedError:
        if not given:
            raise
        weights = [None] * len(outputs)  # they were for other outputs, before `--trim`
    losses: list[Loss | None] = []
    for spec, weight in zip(_per_output(info, specs, outputs, "loss"), weights, strict=True):
        scale = 1.0 if weight is None else _number(info, "loss_weights", weight)
        losses.append(None if spec is None else replace(_loss(info, spec), weight=scale))
    if not any(losses):
        raise info.unsupported("no output has a loss; give one with --loss")
    return losses


def read_optimizer(info: ModelInfo, given: str | None) -> Optimizer | None:
    """The optimizer that `--optimizer` gives, or else the model's own, if it has one."""
    if given:
        name, settings = _split_flag(given)
        if (name := name.lower()) not in OPTIMIZERS:
            raise UsageError(unknown_name("optimizer", name, list(OPTIMIZERS)))
        _check_keys(name, settings, [*OPTIMIZERS[name], *_EVERY_OPTIMIZER, "lr"])
        return _optimizer(info, name, settings)
    config = _compile_config(info)
    spec = config.get("optimizer_config") or config.get("optimizer")
    if not spec:
        return None
    name, settings = _class_and_config(info, spec)
    if "is_legacy_optimizer" in settings:  # tf.keras 2.11 and 2.12 register their own as custom
        name = name.removeprefix("Custom>")
    if isinstance(spec, str) and name.lower() == "adagrad" and not _is_standalone(info):
        settings = {"initial_accumulator_value": 0.1}
    found = _optimizer(info, name.lower() if name.lower() in OPTIMIZERS else name, settings)
    return replace(found, epsilon_in_root="use_ema" in settings or isinstance(spec, str))


def has_masks(info: ModelInfo) -> bool:
    """Whether a mask may reach an output, where Keras would leave masked steps out of the loss."""
    return makes_masks(info.source_config)


def is_stateful(info: ModelInfo) -> bool:
    """Whether Keras would carry a recurrent state from each batch into the next."""
    return any(item.get("stateful") for item in dicts_in(info.source_config))


def _compile_config(info: ModelInfo) -> dict[str, Any]:
    return info.compile_config if isinstance(info.compile_config, dict) else {}


def _version(info: ModelInfo) -> tuple[int, ...]:
    return version_numbers(info.keras_version) or (3, 0)


def _is_standalone(info: ModelInfo) -> bool:
    return _version(info) < (2, 4) and "tf" not in info.keras_version


def _loss_flag(text: str) -> Any:
    """`[OUTPUT=]NAME[:KEY=VALUE...],...`, as the JSON that Keras would have saved."""
    named, listed = {}, []
    for item in text.split(","):
        output, _, rest = item.partition("=") if "=" in item.split(":")[0] else ("", "", item)
        name, settings = _split_flag(rest)
        if name != "none" and _letters(name) not in _LOSS_BY_LETTERS:
            raise UsageError(unknown_name("loss", name, LOSSES))
        _check_keys(
            name, settings, _LOSS_SETTINGS.get(_LOSS_BY_LETTERS.get(_letters(name), ""), ())
        )
        spec = None if name == "none" else {"class_name": name, "config": settings}
        if output:
            named[output] = spec
        else:
            listed.append(spec)
    if named and listed:
        raise UsageError("--loss must name the output of every loss, or of none")
    return named or (listed[0] if len(listed) == 1 else listed)


def _split_flag(text: str) -> tuple[str, dict[str, Any]]:
    """`NAME[:KEY=VALUE...]`. A key by itself is true."""
    name, *pairs = text.strip().split(":")
    settings = {}
    for pair in pairs:
        key, _, value = pair.partition("=")
        try:
            settings[key] = float({"": 1, "true": 1, "false": 0}.get(value.lower(), value))
        except ValueError:
            settings[key] = math.nan
        if not 0 <= settings[key] < math.inf:
            raise UsageError(f"{key!r} of {name!r} must be a number from 0 up, not {value!r}")
    return name, settings


def _check_keys(name: str, settings: dict[str, Any], known: Sequence[str]) -> None:
    for key in settings:
        if key not in known:
            raise UsageError(
                unknown_name(f"{name} setting", key, known) if known else f"{name} has no settings"
            )


def _per_output(info: ModelInfo, spec: Any, outputs: Sequence[str], what: str) -> list[Any]:
    if isinstance(spec, dict) and spec.get("class_name") == "__tuple__":
        config = spec.get("config")
        spec = config.get("value") if isinstance(config, dict) else spec.get("items", config)
    if isinstance(spec, list):
        if len(spec) == len(outputs):
            return spec
    elif isinstance(spec, dict) and "class_name" not in spec:
        if set(spec) <= set(outputs):
            return [spec.get(name) for name in outputs]
    else:
        return [spec] * len(outputs)
    raise info.unsupported(
        f"the {what} setting does not match the outputs {list(outputs)}; "
        "give one loss for each with --loss A,B"
    )


def _class_and_config(info: ModelInfo, spec: Any) -> tuple[str, dict[str, Any]]:
    if isinstance(spec, str):
        return spec, {}
    if isinstance(spec, dict) and isinstance(name := spec.get("class_name"), str):
        config = spec.get("config", {})
        if isinstance(config, dict):
            return name, config
        if name == "function" and isinstance(config, str):
            return config, {}
    raise InputError(f"{info.source}: cannot read the compile setting {str(spec)[:80]!r}")


def _letters(name: str) -> str:
    return name.lower().replace("_", "")


def _loss(info: ModelInfo, spec: Any) -> Loss:
    name, config = _class_and_config(info, spec)
    way_out = f"; give another with --loss ({', '.join(LOSSES)})"
    if _letters(name) not in _LOSS_BY_LETTERS:
        raise info.unsupported(f"kcc cannot write the loss {name!r}{way_out}")
    usual: dict[str, tuple[Any, ...]] = {
        "reduction": ("auto", "sum_over_batch_size", "mean", "mean_with_sample_weight"),
        "axis": (-1,),
    }
    for key, value in config.items():
        understood = key in ("name", "dtype", "fn", "from_logits", "label_smoothing")
        if not understood and value not in usual.get(key, (None,)):
            raise info.unsupported(
                f"kcc cannot write the loss {name!r} with {key!r} = {value!r}" + way_out
            )
    return Loss(
        _LOSS_BY_LETTERS[_letters(name)],
        from_logits=bool(config.get("from_logits")),
        label_smoothing=_number(info, "label_smoothing", config.get("label_smoothing") or 0),
        signs_binary_labels=_version(info) >= (2, 3) or not _is_standalone(info),
        borrows_logits=not _is_standalone(info),
    )


def _optimizer(info: ModelInfo, name: str, config: dict[str, Any]) -> Optimizer:
    renamed = {"lr": "learning_rate"}
    if _is_standalone(info):  # where it clips by the norm of all the gradients together
        renamed["clipnorm"] = "global_clipnorm"
    settings = OPTIMIZERS.get(name, {"learning_rate": 0.001}) | _EVERY_OPTIMIZER
    schedule, unsupported = Schedule(), []
    for stored, value in config.items():
        key = renamed.get(stored, stored)
        if key == "learning_rate" and isinstance(value, dict):
            settings[key], found = _schedule(info, value)
            schedule = found or schedule
            unsupported += [] if found else [f"the schedule {value['class_name']!r}"]
        elif key in settings and value is not None:
            settings[key] = _number(info, key, value)
        elif value and key not in _NO_EFFECT:
            unsupported.append(f"{key!r} = {value!r}")
    if decay := settings.pop("decay"):
        unsupported += ["decay on top of a schedule"] * (schedule.kind != "fixed")
        schedule = Schedule("inverse", decay)
    return Optimizer(name, settings, schedule, unsupported=tuple(unsupported))


def _schedule(info: ModelInfo, spec: Any) -> tuple[float, Schedule | None]:
    name, config = _class_and_config(info, spec)
    rate = _number(info, "initial_learning_rate", config.get("initial_learning_rate", 0.001))
    if name not in ("ExponentialDecay", "InverseTimeDecay"):
        return rate, None
    factor, steps = (_number(info, key, config.get(key)) for key in ("decay_rate", "decay_steps"))
    staircase = bool(config.get("staircase"))
    if steps <= 0 or factor < 0 or (staircase and (steps % 1 or name != "ExponentialDecay")):
        return rate, None
    if name == "InverseTimeDecay":
        return rate, Schedule("inverse", factor / steps)
    return rate, Schedule("staircase" if staircase else "exponential", factor, steps)


def _number(info: ModelInfo, key: str, value: Any) -> float:
    if not isinstance(value, int | float) or not abs(value) < 1e38:
        raise InputError(f"{info.source}: the compile setting {key!r} is {str(value)[:80]!r}")
    return float(value)
