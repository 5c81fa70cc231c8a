"""The fields of Caffe's SolverParameter, as the user gives them in flags or in a file."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from google.protobuf import text_format

from kcc.backends.common.caffe_schema import caffe
from kcc.compiler.errors import InputError, UsageError, printable, unknown_name

SOLVER_TYPES = ("SGD", "Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam")
_POLICIES = ("fixed", "step", "exp", "inv", "multistep", "poly", "sigmoid")

# Each field's type, or its choices.
FIELDS: dict[str, Any] = {
    "type": SOLVER_TYPES,
    **dict.fromkeys(("base_lr", "momentum", "momentum2", "rms_decay", "delta"), float),
    "lr_policy": _POLICIES,
    **dict.fromkeys(("gamma", "power"), float),
    **dict.fromkeys(("stepsize", "stepvalue"), int),
    **dict.fromkeys(("weight_decay", "clip_gradients"), float),
    "regularization_type": ("L2", "L1"),
    **dict.fromkeys(("max_iter", "iter_size", "display", "average_loss"), int),
    **dict.fromkeys(("test_iter", "test_interval"), int),
    **dict.fromkeys(("test_initialization", "test_compute_loss"), bool),
    "snapshot": int,
    "snapshot_prefix": str,
    **dict.fromkeys(("snapshot_diff", "snapshot_after_train"), bool),
    "snapshot_format": ("HDF5", "BINARYPROTO"),
    "solver_mode": ("CPU", "GPU"),
    **dict.fromkeys(("device_id", "random_seed"), int),
    **dict.fromkeys(("debug_info", "layer_wise_reduce"), bool),
}
_MAY_BE_NEGATIVE = ("random_seed", "clip_gradients", "gamma", "power")
_POSITIVE = ("max_iter", "iter_size", "average_loss")
_REPLACED = ("net", "train_net", "test_net", "weights", "train_state", "test_state")
"""The fields that name the user's own network, or choose among its layers."""


def from_flags(flags: Sequence[str] | Mapping[str, object] | None) -> dict[str, Any]:
    """`KEY=VALUE` texts, or a mapping. `stepvalue` takes several numbers."""
    texts = [flags] if isinstance(flags, str) else flags or ()
    pairs = flags.items() if isinstance(flags, Mapping) else map(_split, texts)
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key not in FIELDS:
            raise UsageError(unknown_name("solver field", key, list(FIELDS)))
        if key == "stepvalue":
            items = value if isinstance(value, list | tuple) else str(value).split(",")
            fields[key] = fields.get(key, []) + [_checked(key, item) for item in items]
        else:
            fields[key] = _checked(key, value)
    return fields


def from_file(path: str | PathLike[str], warn: Callable[[str], None]) -> dict[str, Any]:
    """The fields of a solver in text form, less those that name a network or its weights."""
    from google.protobuf import json_format

    try:
        data = Path(path).read_bytes()
        # A comment may be in any code page; such bytes in a value are refused as unprintable.
        lines = data.decode(json.detect_encoding(data), "surrogateescape").splitlines()
        if any(re.match(r"\s*(train_|test_)?net_param\b", line) for line in lines):
            raise UsageError("it has a network inside; delete its net_param, as kcc writes the net")
        message = text_format.Parse("\n".join(lines), caffe.Solver())
        given = json_format.MessageToDict(message, preserving_proto_field_name=True)
        pairs = {key: value for key, value in given.items() if key not in _REPLACED}
        if "test_iter" in pairs:
            pairs["test_iter"], *others = pairs["test_iter"]
            if others:
                warn(
                    f"{path} tests {len(others) + 1} networks, and kcc writes one; "
                    f"only the first test_iter, {pairs['test_iter']}, is read"
                )
        if "solver_type" in pairs:
            pairs["type"] = pairs.pop("solver_type")
        return from_flags(pairs)
    except OSError as error:
        raise InputError(f"cannot read the solver {path}: {error.strerror}") from error
    except (text_format.ParseError, UnicodeError, UsageError) as error:
        raise InputError(f"cannot read the solver {path}: {printable(str(error))[:200]}") from error


def _split(text: str) -> tuple[str, object]:
    key, equals, value = text.partition("=")
    if not equals:
        raise UsageError(f"--solver takes KEY=VALUE, not {text!r}")
    return key.strip(), value.strip()


def _checked(key: str, value: object) -> Any:
    kind, text = FIELDS[key], str(value)
    if kind is str:
        if not text.isprintable():
            raise UsageError(f"the solver's {key} must be printable, not {text!r}")
        return text
    if kind is bool or isinstance(kind, tuple):
        choices = {str(c).lower(): c for c in ((True, False) if kind is bool else kind)}
        if text.lower() not in choices:
            raise UsageError(unknown_name(key, text, list(map(str, choices.values()))))
        return choices[text.lower()]
    low = -math.inf if key in _MAY_BE_NEGATIVE else int(key in _POSITIVE)
    try:
        if kind(text) >= low and abs(kind(text)) < (2**31 if kind is int else 1e38):
            return kind(text)
    except ValueError:
        pass
    wanted = ("a whole number" if kind is int else "a number") + f" from {low} up" * (low >= 0)
    raise UsageError(f"the solver's {key} must be {wanted}, not {text!r}")
