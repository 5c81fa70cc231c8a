"""Spells names and numbers in C. Nothing else from a model reaches the source."""

import math
import re

import numpy as np


def name(text: str) -> str:
    """An identifier from a text such as "layer_" and a layer's name.

    It always has an underscore, so it is never the bare prefix, which a kernel may use. It never
    ends in "_run", as the model's own function does.
    """
    cleaned = re.sub(r"[^A-Za-z0-9]+", "_", text)[:60].rstrip("_")
    return f"{cleaned}_" if cleaned.endswith("_run") or "_" not in cleaned else cleaned


def comment(text: str) -> str:
    """With nothing that could end a comment, start one, join two lines or form a trigraph."""
    return re.sub(r"[^A-Za-z0-9 _.,:()-]", "_", text)[:200]


def number(value: float) -> str:
    """The shortest literal that gives the same float."""
    with np.errstate(over="ignore"):
        single = np.float32(value)
    if math.isfinite(single):
        return f"{single!s}f"
    return "NAN" if math.isnan(single) else "INFINITY" if single > 0 else "-INFINITY"


def argument(value: object) -> str:
    if isinstance(value, float):
        return number(value)
    return str(int(value)) if isinstance(value, bool) else str(value)
