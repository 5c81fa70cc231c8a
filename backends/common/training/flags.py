"""Parses `--loss` and `--optimizer`."""

import math
from collections.abc import Sequence

from kcc.compiler.errors import UsageError, unknown_name
from kcc.compiler.ir.training_spec import (
    LARGEST_SETTING,
    LOSSES,
    OPTIMIZERS,
    Loss,
    Losses,
    Optimizer,
    Schedule,
    default_settings,
    loss_named,
)

_LOSS_SETTINGS = {
    "categorical_crossentropy": ("from_logits", "label_smoothing"),
    "sparse_categorical_crossentropy": ("from_logits",),
    "binary_crossentropy": ("from_logits", "label_smoothing"),
}


def parse_losses(text: str) -> Losses:
    """`[OUTPUT=]NAME[:KEY=VALUE...],...`"""
    named, listed = {}, []
    for item in text.split(","):
        output, _, rest = item.partition("=") if "=" in item.split(":")[0] else ("", "", item)
        if output:
            named[output] = _loss(rest)
        else:
            listed.append(_loss(rest))
    if named and listed:
        raise UsageError("--loss must name the output of every loss, or of none")
    if named:
        return Losses("name", tuple(named), values=tuple(named.values()))
    return Losses("all" if len(listed) == 1 else "position", values=tuple(listed))


def parse_optimizer(text: str) -> Optimizer:
    """`NAME[:KEY=VALUE...]`"""
    name, given = _split(text)
    if (name := name.lower()) not in OPTIMIZERS:
        raise UsageError(unknown_name("optimizer", name, list(OPTIMIZERS)))
    settings = default_settings(name)
    _check_keys(name, given, [*settings, "lr"])
    settings |= {"learning_rate" if key == "lr" else key: given[key] for key in given}
    decay = settings.pop("decay")
    return Optimizer(name, settings, Schedule("inverse", decay) if decay else Schedule())


def _loss(text: str) -> Loss | None:
    spelling, settings = _split(text)
    name = loss_named(spelling)
    if not name and spelling != "none":
        raise UsageError(unknown_name("loss", spelling, LOSSES))
    _check_keys(spelling, settings, _LOSS_SETTINGS.get(name or "", ()))
    if not name:
        return None
    return Loss(
        name,
        from_logits=bool(settings.get("from_logits")),
        label_smoothing=settings.get("label_smoothing", 0.0),
    )


def _split(text: str) -> tuple[str, dict[str, float]]:
    """The name and the settings of `NAME[:KEY=VALUE...]`. A key by itself is true."""
    name, *pairs = text.strip().split(":")
    settings = {}
    for pair in pairs:
        key, _, value = pair.partition("=")
        try:
            settings[key] = float({"": 1, "true": 1, "false": 0}.get(value.lower(), value))
        except ValueError:
            settings[key] = math.nan
        if not 0 <= settings[key] < LARGEST_SETTING:
            raise UsageError(
                f"{key!r} of {name!r} must be a number from 0 to {LARGEST_SETTING:g}, not {value!r}"
            )
    return name, settings


def _check_keys(name: str, settings: dict[str, float], known: Sequence[str]) -> None:
    for key in settings:
        if key not in known:
            raise UsageError(
                unknown_name(f"{name} setting", key, known) if known else f"{name} has no settings"
            )
