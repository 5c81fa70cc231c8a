"""Reads the losses and the optimizer that any Keras saved into a `TrainingSpec`.

Nothing here fails the load, since most compiles need none of it: a setting that cannot be read
becomes a `Problem` in the spec.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from kcc.compiler.ir.training_spec import (
    LARGEST_SETTING,
    LOSSES,
    OPTIMIZERS,
    Loss,
    Losses,
    LossWeights,
    Optimizer,
    Problem,
    Schedule,
    TrainingSpec,
    default_settings,
    loss_named,
)
from kcc.compiler.keras.dialects.detect import version_numbers
from kcc.compiler.keras.model import dicts_in
from kcc.compiler.keras.stored import StoredModel

_Value = TypeVar("_Value")
_PerOutput = TypeVar("_PerOutput", Losses, LossWeights)

_NO_EFFECT = {"name", "ema_momentum", "ema_overwrite_frequency", "jit_compile"}
_NO_EFFECT |= {"is_legacy_optimizer", "loss_scale_factor"}


class _SettingError(Exception):
    def __init__(self, message: str, malformed: bool = False) -> None:
        self.problem = Problem(message, malformed)


def read_training_spec(stored: StoredModel) -> TrainingSpec:
    config = stored.compile_config if isinstance(stored.compile_config, dict) else {}
    version = version_numbers(stored.keras_version) or (3, 0)
    standalone = version < (2, 4) and "tf" not in stored.keras_version
    optimizer, optimizer_problem = _attempt(
        lambda saved: _saved_optimizer(saved, standalone),
        config.get("optimizer_config") or config.get("optimizer") or None,
    )
    items = list(dicts_in(stored.config))
    return TrainingSpec(
        losses=_per_output(Losses, _loss, config["loss"]) if config.get("loss") else None,
        loss_weights=_per_output(
            LossWeights, lambda saved: _number("loss_weights", saved), config.get("loss_weights")
        ),
        optimizer=optimizer,
        optimizer_problem=optimizer_problem,
        has_masks=any(i.get("mask_zero") or i.get("class_name") == "Masking" for i in items),
        is_stateful=any(item.get("stateful") for item in items),
        signs_binary_labels=version >= (2, 3) or not standalone,
        borrows_logits=not standalone,
    )


def _attempt(read: Callable[[Any], _Value], saved: Any) -> tuple[_Value | None, Problem | None]:
    try:
        return (None if saved is None else read(saved)), None
    except _SettingError as error:
        return None, error.problem
    except RecursionError:
        return None, Problem("a compile setting is nested too deeply", malformed=True)


def _per_output(kind: type[_PerOutput], read: Callable[[Any], Any], saved: Any) -> _PerOutput:
    if isinstance(saved, dict) and saved.get("class_name") == "__tuple__":
        config = saved.get("config")
        saved = config.get("value") if isinstance(config, dict) else saved.get("items", config)
    if isinstance(saved, list):
        setting, items = kind("position"), saved
    elif isinstance(saved, dict) and "class_name" not in saved:
        setting, items = kind("name", tuple(map(str, saved))), list(saved.values())
    else:
        setting, items = kind("all"), [saved]
    results = [_attempt(read, item) for item in items]
    problem = next((problem for _, problem in results if problem), None)
    return setting._replace(values=tuple(value for value, _ in results), problem=problem)


def _class_and_config(saved: Any) -> tuple[str, dict[str, Any]]:
    if isinstance(saved, str):
        return saved, {}
    if isinstance(saved, dict) and isinstance(name := saved.get("class_name"), str):
        config = saved.get("config", {})
        if isinstance(config, dict):
            return name, config
        if name == "function" and isinstance(config, str):
            return config, {}
    raise _SettingError(f"cannot read the compile setting {str(saved)[:80]!r}", malformed=True)


def _loss(saved: Any) -> Loss:
    spelling, config = _class_and_config(saved)
    way_out = f"; give another with --loss ({', '.join(LOSSES)})"
    if not (name := loss_named(spelling)):
        raise _SettingError(f"kcc cannot write the loss {spelling!r}{way_out}")
    usual: dict[str, tuple[Any, ...]] = {
        "reduction": ("auto", "sum_over_batch_size", "mean", "mean_with_sample_weight"),
        "axis": (-1,),
    }
    for key, value in config.items():
        understood = key in ("name", "dtype", "fn", "from_logits", "label_smoothing")
        if not understood and value not in usual.get(key, (None,)):
            raise _SettingError(
                f"kcc cannot write the loss {spelling!r} with {key!r} = {value!r}{way_out}"
            )
    return Loss(
        name,
        from_logits=bool(config.get("from_logits")),
        label_smoothing=_number("label_smoothing", config.get("label_smoothing") or 0),
    )


def _saved_optimizer(saved: Any, standalone: bool) -> Optimizer:
    name, config = _class_and_config(saved)
    if "is_legacy_optimizer" in config:  # tf.keras 2.11 and 2.12 register their own as custom
        name = name.removeprefix("Custom>")
    if isinstance(saved, str) and name.lower() == "adagrad" and not standalone:
        config = {"initial_accumulator_value": 0.1}
    found = _optimizer(name.lower() if name.lower() in OPTIMIZERS else name, config, standalone)
    return found._replace(epsilon_in_root="use_ema" in config or isinstance(saved, str))


def _optimizer(name: str, config: dict[str, Any], standalone: bool) -> Optimizer:
    renamed = {"lr": "learning_rate"}
    if standalone:  # it clips by the norm of all the gradients together
        renamed["clipnorm"] = "global_clipnorm"
    settings = default_settings(name)
    schedule, unsupported = Schedule(), []
    for stored, value in config.items():
        key = renamed.get(stored, stored)
        if key == "learning_rate" and isinstance(value, dict):
            settings[key], found = _schedule(value)
            schedule = found or schedule
            unsupported += [] if found else [f"the schedule {value['class_name']!r}"]
        elif key in settings and value is not None:
            settings[key] = _number(key, value)
        elif value and key not in _NO_EFFECT:
            unsupported.append(f"{key!r} = {value!r}")
    if decay := settings.pop("decay"):
        unsupported += ["decay on top of a schedule"] * (schedule.kind != "fixed")
        schedule = Schedule("inverse", decay)
    return Optimizer(name, settings, schedule, unsupported=tuple(unsupported))


def _schedule(saved: Any) -> tuple[float, Schedule | None]:
    """The first learning rate, and its schedule if a `Schedule` can express it."""
    name, config = _class_and_config(saved)
    rate = _number("initial_learning_rate", config.get("initial_learning_rate", 0.001))
    if name not in ("ExponentialDecay", "InverseTimeDecay"):
        return rate, None
    factor, steps = (_number(key, config.get(key)) for key in ("decay_rate", "decay_steps"))
    staircase = bool(config.get("staircase"))
    if steps <= 0 or factor < 0 or (staircase and (steps % 1 or name != "ExponentialDecay")):
        return rate, None
    if name == "InverseTimeDecay":
        return rate, Schedule("inverse", factor / steps)
    return rate, Schedule("staircase" if staircase else "exponential", factor, steps)


def _number(key: str, value: Any) -> float:
    if not isinstance(value, int | float) or not abs(value) < LARGEST_SETTING:
        raise _SettingError(f"the compile setting {key!r} is {str(value)[:80]!r}", malformed=True)
    return float(value)
