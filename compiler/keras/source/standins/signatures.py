"""Turns a call of a built-in layer's constructor into the config that Keras would save."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

from kcc.compiler.errors import UnsupportedError
from kcc.compiler.keras.dialects.keras1 import respelled
from kcc.compiler.keras.dialects.semantics import RENAMED_CLASSES
from kcc.compiler.keras.layers import find_table
from kcc.compiler.keras.source.script.unknown import Unknown
from kcc.compiler.keras.source.standins import parameters
from kcc.compiler.keras.stored import Dialect

Config = dict[str, Any]

SHAPE_KEYS = ("input_shape", "batch_input_shape", "input_dim")
_AMBIGUOUS_RELEASE = (2, 2, 4)
_ORDERINGS = {"channels_first": "th", "channels_last": "tf"}
_FORMATS = {"th": "channels_first", "tf": "channels_last", "default": None}


def is_layer_class(name: str) -> bool:
    """Whether kcc knows a layer of Keras by this name, in any release."""
    name = parameters.ALIASES.get(name, name)
    return name[:1].isupper() and find_table(RENAMED_CLASSES.get(name, name)) is not None


def class_name_of(name: str) -> str:
    """The class that a name such as MaxPool2D stands for."""
    return parameters.ALIASES.get(name, name)


def layer_config(
    name: str,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    dialect: Dialect,
    image_format: str | None = None,
) -> tuple[str, Config]:
    """The class and its config, whose values are still the objects that were passed.

    `image_format` is the program's default `data_format`, if anything has set one.
    """
    name = class_name_of(name)
    config = _bind(name, list(args), dict(kwargs), dialect)
    config.pop("weights", None)  # first values, which the saved ones replace
    _declare_input(name, config)
    for key in ("padding", "data_format", "interpolation"):  # Keras takes "SAME" too
        if isinstance(config.get(key), str):
            config[key] = config[key].lower()
    if dialect.standalone:
        config = respelled(name, config)
        if "dim_ordering" in config:
            config["data_format"] = _FORMATS[config.pop("dim_ordering")]
        if dialect.version >= (2,) and name == "Conv2DTranspose":
            config.pop("output_shape", None)
    if name == "PReLU":
        config.setdefault("shared_axes", None)
    _check_release(name, config, dialect)
    config = parameters.defaults(name, dialect) | config
    _set_format(name, config, dialect, image_format)
    return name, config


def _bind(name: str, args: list[Any], kwargs: Config, dialect: Dialect) -> Config:
    names = parameters.POSITIONAL.get(name, "").split()
    if dialect.version < (2,) and name in parameters.KERAS_1_POSITIONAL:
        names = parameters.KERAS_1_POSITIONAL[name].split()
    if name == "RNN" and not dialect.standalone:
        names.append("zero_output_for_mask" if dialect.version >= (3,) else "time_major")
    if dialect.standalone and names[:2] == ["filters", "kernel_size"]:
        _gather_kernel_size(name, args, kwargs)
        if name == "Conv2DTranspose" and len(args) == 3 and _is_full_shape(args[2]):
            kwargs["output_shape"] = args.pop()
    if len(args) > len(names):
        raise UnsupportedError(
            f"{name} takes {len(names)} positional arguments in kcc, since the order of the "
            "others depends on the release of Keras; give those by keyword"
        )
    given = dict(zip(names, args, strict=False))
    if twice := given.keys() & kwargs.keys():
        raise TypeError(f"{name}() got multiple values for argument {min(twice)!r}")
    return given | kwargs


def _gather_kernel_size(name: str, args: list[Any], kwargs: Config) -> None:
    """Keras 1 takes a kernel's sizes one by one, and standalone Keras 2 still reads them so."""
    rank = next(int(char) for char in name if char.isdigit())
    if rank == 2 and len(args) == 2 and "nb_col" in kwargs:
        args.append(kwargs.pop("nb_col"))
    sizes = args[1 : 1 + rank]
    if rank > 1 and len(sizes) == rank and all(isinstance(n, Integral | Unknown) for n in sizes):
        args[1 : 1 + rank] = [tuple(sizes)]


def _is_full_shape(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) == 4


def batch_shape(shape: Any, has_batch: bool = False) -> list[int | None] | None:
    """A declared shape with its batch axis. What only the data knows is left open."""
    if shape is None or isinstance(shape, Unknown):
        return None
    sizes = [shape] if isinstance(shape, Integral) else list(shape)
    known = [None if n is None or isinstance(n, Unknown) else int(n) for n in sizes]
    return known if has_batch else [None, *known]


def declares_input(name: str, kwargs: Config, dialect: Dialect) -> bool:
    """Whether Keras builds a Sequential at once, if it starts with a layer of these arguments."""
    if name.endswith("Embedding"):
        return dialect.version < (3,) or "input_shape" in kwargs
    return any(kwargs.get(key) is not None for key in SHAPE_KEYS)


def _declare_input(name: str, config: Config) -> None:
    """Every way of giving a first layer its input's shape becomes `batch_input_shape`."""
    shape, whole = config.pop("input_shape", None), config.pop("batch_input_shape", None)
    length = config.pop("input_length", None)
    config.pop("batch_size", None)
    if name.endswith("Embedding"):
        if shape is None:
            shape = length if isinstance(length, list | tuple) else [length]
    elif (width := config.pop("input_dim", None)) is not None and shape is None:
        is_sequence = name.endswith(("1D", "RNN", "LSTM", "GRU")) or length is not None
        shape = [length, width] if is_sequence else [width]
    if declared := batch_shape(whole, has_batch=True) or batch_shape(shape):
        config["batch_input_shape"] = declared


def _check_release(name: str, config: Config, dialect: Dialect) -> None:
    """TensorFlow 1.13 to 2.1 record one version of Keras, but 2.0 changed the gates' defaults."""
    is_gated = name.removesuffix("Cell") in ("LSTM", "GRU")
    if not is_gated or not dialect.in_tensorflow or dialect.version != _AMBIGUOUS_RELEASE:
        return
    needed = ["recurrent_activation", *["reset_after"] * name.startswith("GRU")]
    if missing := [key for key in needed if key not in config]:
        raise UnsupportedError(
            f"the default {missing[0]} of {name} differs between TensorFlow 1 and 2, and both "
            "write the file's version; give --keras-version 2.2.5-tf for 1, or 2.3.0-tf for 2"
        )


def _set_format(name: str, config: Config, dialect: Dialect, image_format: str | None) -> None:
    if name not in parameters.FOLLOW_IMAGE_FORMAT:
        return
    if dialect.version < (2,):
        if name.endswith(("2D", "3D", "DTranspose")):
            given = config.pop("data_format", None) or image_format
            config["dim_ordering"] = _ORDERINGS.get(str(given), "default")
    elif image_format and not config.get("data_format") and _follows_program(name, dialect):
        config["data_format"] = image_format


def _follows_program(name: str, dialect: Dialect) -> bool:
    """Whether the layer's default `data_format` is the program's in this release."""
    if dialect.version >= (3,):
        return True
    if name == "Flatten":
        return dialect.version >= (2, 2)
    if "1D" in name:
        return name.startswith(("Separable", "Depthwise", "ConvLSTM", "Conv1DTranspose"))
    return "2D" in name or "3D" in name
