"""How Keras's own classes pass masks on. It shows when a user's subclass changes a part."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from kcc.compiler.keras.dialects.semantics import RECURRENCE_DROPS_MASKS_SINCE
from kcc.compiler.keras.stored import Dialect

MERGES = ("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum")
_OWN_RULE = {*MERGES, "Concatenate", "Dot", "Masking", "GlobalAveragePooling1D"}
_OWN_RULE |= {"Attention", "AdditiveAttention"}
_RETURNS_ITS_INPUT = r".*Dropout.*|Gaussian.*|Identity|ActivityRegularization"


def is_recurrent(name: str) -> bool:
    return any(kind in name for kind in ("RNN", "LSTM", "GRU"))


def supports_masking(name: str, config: dict[str, Any], dialect: Dialect) -> bool:
    """False where the constructor turns it off, so that no `compute_mask` is called."""
    if name.endswith("Embedding"):
        return bool(config.get("mask_zero"))
    wraps_steps = is_recurrent(name) or name in ("Bidirectional", "TimeDistributed")
    drops = wraps_steps and dialect.version >= RECURRENCE_DROPS_MASKS_SINCE
    return not drops or name.endswith(("Cell", "Cells"))


def has_own_rule(name: str, dialect: Dialect) -> bool:
    """Whether it has a `compute_mask` other than Layer's or RNN's, which hand a mask on."""
    return name in _OWN_RULE or (name == "TimeDistributed" and dialect.version < (3,))


def turns_off(arguments: Mapping[str, Any], dialect: Dialect) -> bool:
    """Whether a call says `mask=None`, and that means no mask. Keras 3 then looks for one."""
    return dialect.in_tensorflow and arguments.get("mask", ...) is None


def given_apart(arguments: Mapping[str, Any], dialect: Dialect) -> bool:
    """Whether a call's `mask` takes the place of all that its tensors carry, even with a None."""
    return turns_off(arguments, dialect) or arguments.get("mask") is not None


def keeps_steps(name: str, config: dict[str, Any]) -> bool:
    """False for a recurrent layer that gives only its last step."""
    if name == "Bidirectional":
        return bool(config["layer"]["config"].get("return_sequences"))
    return bool(config.get("return_sequences")) or not is_recurrent(name)


def reads_masks_in_call(name: str, dialect: Dialect) -> bool:
    """Whether its `call` finds the masks on the tensors, and not among its arguments."""
    if dialect.version >= (3,):
        return name in MERGES or bool(re.fullmatch(_RETURNS_ITS_INPUT, name))
    return name in (*MERGES, "MultiHeadAttention")


def sets_masks_in_call(name: str, dialect: Dialect) -> bool:
    """Whether its results have their masks before any `compute_mask` is asked."""
    if name == "Masking":
        return not dialect.standalone
    keeps = name == "MultiHeadAttention" or reads_masks_in_call(name, dialect)
    return keeps and dialect.version >= (3,)
