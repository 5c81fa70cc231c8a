"""Checks the options of the front end, and runs it."""

from __future__ import annotations

import numbers
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kcc.compiler.errors import UsageError
from kcc.compiler.ir.graph import Graph
from kcc.compiler.keras.options import InputShape, LoadOptions

LOAD_KEYWORDS = (
    "weights",
    "by_name",
    "keras_version",
    "keras_backend",
    "dim_ordering",
    "input_shape",
    "trim",
    "init_weights",
    "inference",
)
_RELEASE = re.compile(r"[123]\.\d{1,4}(\.\d{1,4}[\w.+-]*|-tf)?", re.ASCII)


def read(
    model: object,
    *,
    weights: Any = None,
    input_shape: Any = None,
    keras_version: Any = None,
    **keywords: Any,
) -> Callable[[], Graph]:
    """Opens the model, and returns a function that lowers it to a new graph at each call."""
    from kcc.compiler.keras.containers.read import read_model
    from kcc.compiler.keras.dialects.detect import with_given_version
    from kcc.compiler.keras.lower import lower_model

    options = LoadOptions(input_shapes=_input_shapes(input_shape), **keywords)
    if options.keras_backend not in (None, "theano", "tensorflow"):
        raise UsageError(f"the backend is 'theano' or 'tensorflow', not {options.keras_backend!r}")
    is_release = isinstance(keras_version, str) and _RELEASE.fullmatch(keras_version)
    if keras_version is not None and not is_release:
        raise UsageError(
            f"a version of Keras is text such as '3.10' or '2.2.4-tf', not {keras_version!r}"
        )
    if options.dim_ordering not in (None, "th", "tf"):
        raise UsageError(f"the dim ordering is 'th' or 'tf', not {options.dim_ordering!r}")
    if options.init_weights is not None and options.init_weights < 0:
        raise UsageError(f"the seed of --init-weights is 0 or more, not {options.init_weights}")
    stored = with_given_version(read_model(model, weights), keras_version)
    return lambda: lower_model(stored, options)


def _input_shapes(given: Any) -> Sequence[InputShape] | Mapping[str, InputShape]:
    if given is None:
        return ()
    if isinstance(given, Mapping):
        return {name: _input_shape(shape) for name, shape in given.items()}
    if isinstance(given, Sequence) and all(isinstance(shape, list | tuple) for shape in given):
        return [_input_shape(shape) for shape in given]
    return [_input_shape(given)]


def _input_shape(shape: Any) -> InputShape:
    if not isinstance(shape, list | tuple) or not all(
        size is None or (isinstance(size, numbers.Integral) and int(size) > 0) for size in shape
    ):
        raise UsageError(f"an input shape is positive sizes without the batch, not {shape!r}")
    return tuple(None if size is None else int(size) for size in shape)
