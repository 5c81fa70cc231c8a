"""Turns a model's optimizer, its regularizers and the user's flags into a Caffe solver."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from kcc.backends.common.prototxt import solver_text
from kcc.backends.common.training import solver_fields
from kcc.backends.common.training.flags import parse_optimizer
from kcc.backends.common.training.options import TrainingOptions
from kcc.compiler.errors import InputError, UsageError
from kcc.compiler.ir.graph import Graph
from kcc.compiler.ir.model_info import ModelInfo
from kcc.compiler.ir.training_spec import Optimizer
from kcc.compiler.ir.weights import Parameter

# The solver type of each optimizer, and the solver's field for each of its settings.
_TRANSLATIONS = {
    "sgd": ("SGD", {"momentum": "momentum"}),
    "adam": ("Adam", {"beta_1": "momentum", "beta_2": "momentum2", "epsilon": "delta"}),
    "rmsprop": ("RMSProp", {"rho": "rms_decay", "epsilon": "delta"}),
    "adadelta": ("AdaDelta", {"rho": "momentum", "epsilon": "delta"}),
    "adagrad": ("AdaGrad", {"epsilon": "delta"}),
}
_UPDATE_RULE = ("type", "momentum", "momentum2", "rms_decay", "delta")
_SCHEDULE = ("lr_policy", "gamma", "power", "stepsize", "stepvalue")
_NEEDED_BY_POLICY = {
    "step": ("gamma", "stepsize"),
    "exp": ("gamma",),
    "inv": ("gamma", "power"),
    "multistep": ("gamma", "stepvalue"),
    "poly": ("power",),
    "sigmoid": ("gamma", "stepsize"),
}
_DEFAULTS = {"type": "SGD", "lr_policy": "fixed", "max_iter": 1000, "display": 100}


def plan_solver(graph: Graph, options: TrainingOptions) -> dict[str, Any]:
    """The solver's fields: the file's or else the model's, then `--optimizer`, then `--solver`."""
    flags = solver_fields.from_flags(options.solver)
    fields = solver_fields.from_file(options.solver_file, graph.warn) if options.solver_file else {}
    if options.optimizer or not options.solver_file:
        optimizer = choose_optimizer(graph.info, options.optimizer)
        if optimizer:
            kept = {key: fields[key] for key in fields if key not in _UPDATE_RULE}
            fields = kept | _optimizer_fields(graph, optimizer, flags)
    if flags.get("lr_policy", fields.get("lr_policy")) != fields.get("lr_policy"):
        fields = {key: fields[key] for key in fields if key not in _SCHEDULE}
    fields = _DEFAULTS | fields | flags
    if "base_lr" not in fields and options.solver_file:
        raise InputError(
            f"the solver {options.solver_file} has no base_lr; add it, or give --solver base_lr=..."
        )
    if "base_lr" not in fields:
        raise graph.info.unsupported("it was saved without an optimizer; give one with --optimizer")
    _check(fields)
    return fields


def choose_optimizer(info: ModelInfo, given: str | None) -> Optimizer | None:
    """The optimizer that `--optimizer` gives, or else the model's own, if it has one."""
    if given:
        return parse_optimizer(given)
    info.raise_problem(info.training.optimizer_problem)
    return info.training.optimizer


def format_solver(net: str, fields: dict[str, Any]) -> str:
    return solver_text({**fields, "net": net})


def _optimizer_fields(graph: Graph, optimizer: Optimizer, flags: dict[str, Any]) -> dict[str, Any]:
    settings = optimizer.settings
    fields: dict[str, Any] = {"base_lr": settings["learning_rate"], **_schedule_fields(optimizer)}
    if settings["global_clipnorm"]:
        fields["clip_gradients"] = settings["global_clipnorm"]
    kind, names = _TRANSLATIONS.get(optimizer.name, ("", {}))
    chosen = flags.get("type", kind)
    if chosen != kind and (chosen, kind) != ("Nesterov", "SGD"):
        return fields  # the user has chosen another update rule
    if not kind or optimizer.unsupported:
        extras = f" with {', '.join(optimizer.unsupported)}" if kind else ""
        raise graph.info.unsupported(
            f"no solver does what the optimizer {optimizer.name!r} does{extras}; choose "
            f"one with --optimizer, as in --optimizer {optimizer.name if kind else 'sgd'}"
            f":lr={settings['learning_rate']:.6g}"
        )
    if optimizer.epsilon_in_root and kind in ("RMSProp", "AdaGrad"):
        graph.warn(
            f"the {kind} solver adds epsilon outside the square root, where this Keras adds it "
            "inside; weights with very small gradients take larger steps than in Keras"
        )
    fields["type"] = "Nesterov" if settings.get("nesterov") else kind
    if kind == "SGD" and not settings["momentum"]:
        return fields
    return fields | {field: settings[key] for key, field in names.items()}


def _schedule_fields(optimizer: Optimizer) -> dict[str, Any]:
    schedule = optimizer.schedule
    if schedule.kind == "inverse":
        return {"lr_policy": "inv", "gamma": schedule.factor, "power": 1.0}
    if schedule.kind == "staircase":
        return {"lr_policy": "step", "gamma": schedule.factor, "stepsize": int(schedule.steps)}
    if schedule.kind == "exponential":
        return {"lr_policy": "exp", "gamma": schedule.factor ** (1 / schedule.steps)}
    return {}


def _check(fields: dict[str, Any]) -> None:
    """Rejects what the engines would abort on, or would run with a rate of zero."""
    for key in _NEEDED_BY_POLICY.get(fields["lr_policy"], ()):
        if key not in fields or (key == "stepsize" and not fields[key]):
            raise UsageError(f"lr_policy {fields['lr_policy']} needs --solver {key}=...")
    if fields.get("momentum") and fields["type"] in ("AdaGrad", "RMSProp"):
        raise UsageError(f"the {fields['type']} solver takes no momentum")
    if fields.get("test_iter") and not fields.get("test_interval"):
        raise UsageError("test_iter needs --solver test_interval=...")


@dataclass(frozen=True)
class Decay:
    """Shares the solver's one weight decay out among the weights."""

    kind: str
    total: float
    """The solver's `weight_decay`."""
    asked: float
    """What the user wants on every weight, on top of the model's regularizers."""

    @staticmethod
    def plan(fields: dict[str, Any], parameters: Iterable[Parameter]) -> Decay:
        """Sets the solver's fields to suit the regularizers of these trainable weights."""
        kinds = {kind for p in parameters for kind, size in (("L1", p.l1), ("L2", p.l2)) if size}
        asked = fields.get("weight_decay", 0.0)
        usual = "L1" if kinds == {"L1"} and not asked else "L2"
        kind = fields.get("regularization_type", usual)
        if kind in kinds:
            fields.update(weight_decay=asked or 1.0, regularization_type=kind)
        return Decay(kind, fields.get("weight_decay", 0.0), asked)

    def multiplier(self, parameter: Parameter) -> float:
        """The `decay_mult` of a trainable weight."""
        own = 2 * parameter.l2 if self.kind == "L2" else parameter.l1
        return (self.asked + own) / self.total if self.total else 1.0

    def rest(self, parameter: Parameter) -> Parameter:
        """The weight's regularizers that the solver does not apply."""
        return parameter._replace(l2=0.0) if self.kind == "L2" else parameter._replace(l1=0.0)


def refuse_training(graph: Graph, target: str, reasons: Sequence[tuple[str, str]]) -> None:
    """Raises if there are any reasons, each with the layer that it is about."""
    if reasons:
        raise graph.info.unsupported(
            f"the {target} target cannot train this model as Keras does",
            [graph.info.refusal(layer, reason) for layer, reason in reasons],
            "Without --train it can still be compiled for inference.",
        )
