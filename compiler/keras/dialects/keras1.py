"""Translates Keras 1's configs to those of Keras 2."""

from __future__ import annotations

from typing import Any

from kcc.compiler.keras.dialects.detect import recorded_orderings
from kcc.compiler.keras.model import LayerSpec
from kcc.compiler.keras.options import LoadOptions
from kcc.compiler.keras.stored import ListedWeights, StoredModel

Config = dict[str, Any]

CLASSES = {
    **{f"Convolution{rank}D": f"Conv{rank}D" for rank in (1, 2, 3)},
    **{f"AtrousConvolution{rank}D": f"Conv{rank}D" for rank in (1, 2)},
    "Deconvolution2D": "Conv2DTranspose",
    "SeparableConvolution2D": "SeparableConv2D",
    "TimeDistributedDense": "Dense",
}

_KEYS = {
    "nb_filter": "filters",
    "bias": "use_bias",
    "input_dtype": "dtype",
    "filter_length": "kernel_size",
    "subsample": "strides",
    "subsample_length": "strides",
    "stride": "strides",
    "atrous_rate": "dilation_rate",
    "border_mode": "padding",
    "pool_length": "pool_size",
    "length": "size",
    "p": "rate",
    "sigma": "stddev",
    "inner_activation": "recurrent_activation",
    "consume_less": "implementation",
    "dropout_W": "dropout",
    "dropout_U": "recurrent_dropout",
    "inner_init": "recurrent_initializer",
    "U_regularizer": "recurrent_regularizer",
    "b_regularizer": "bias_regularizer",
    "b_constraint": "bias_constraint",
    **{f"{name}_init": f"{name}_initializer" for name in ("alpha", "beta", "gamma")},
    **{f"{p}_{s}_init": f"{p}_{s}_initializer" for p in "ta" for s in ("left", "right")},
}
_KERNELS = {
    "Embedding": ("embeddings",),
    "PReLU": ("alpha",),
    "SeparableConv2D": ("depthwise", "pointwise"),
}
_UNRECORDED_ORDERING = {
    f"{kind}{rank}D" for kind in ("ZeroPadding", "Cropping", "UpSampling") for rank in (2, 3)
}
_FIRST_WEIGHTS = {"PReLU": "alphas", "ParametricSoftplus": "alphas", "SReLU": "t_left"}
_DATA_FORMATS = {"th": "channels_first", "tf": "channels_last"}


class Keras1:
    """Holds what Keras 1 leaves out of a layer's config, and only the rest of the file shows."""

    def __init__(self, stored: StoredModel, options: LoadOptions) -> None:
        recorded = recorded_orderings(stored.config) & _DATA_FORMATS.keys()
        self._ordering = options.dim_ordering or (recorded.pop() if len(recorded) == 1 else None)
        groups = stored.weights.layers if isinstance(stored.weights, ListedWeights) else []
        self._shapes = {w.name.removesuffix(":0"): w.shape for _, group in groups for w in group}

    def normalize(self, spec: LayerSpec) -> None:
        spec.class_name = name = CLASSES.get(spec.class_name, spec.class_name)
        config = spec.config = respelled(name, spec.config)
        if name in _UNRECORDED_ORDERING or "dim_ordering" in config:
            self._normalize_ordering(spec)
        if name in ("SpatialDropout2D", "SpatialDropout3D") and self._ordering:
            config.setdefault("data_format", _DATA_FORMATS[self._ordering])
        if name.startswith("ZeroPadding"):
            config["padding"] = _padding(name, config.get("padding"))
        if shape := self._shapes.get(f"{spec.name}_{_FIRST_WEIGHTS.get(name)}"):
            config.setdefault("shared_axes", [i + 1 for i, size in enumerate(shape) if size == 1])

    def _normalize_ordering(self, spec: LayerSpec) -> None:
        ordering = str(spec.config.pop("dim_ordering", "default"))
        if ordering == "default" and self._ordering is None:
            # No lowering knows this word, so the layer is refused with it.
            ordering = "unrecorded; give --dim-ordering th or tf"
        elif ordering == "default":
            ordering = str(self._ordering)
        spec.config["data_format"] = _DATA_FORMATS.get(ordering, ordering)


def respelled(class_name: str, config: Config) -> Config:
    """A config, or a constructor's keywords, under the names of Keras 2."""
    config = {_KEYS.get(key, key): value for key, value in config.items()}
    _normalize_sizes(class_name, config)
    _normalize_training(class_name, config)
    return config


def _normalize_sizes(class_name: str, config: Config) -> None:
    if class_name != "Embedding":
        config.pop("input_dim", None)
        if "output_dim" in config:
            config["units"] = config.pop("output_dim")
    config.pop("input_length", None)
    for keys in (("nb_row", "nb_col"), ("kernel_dim1", "kernel_dim2", "kernel_dim3")):
        if keys[0] in config:
            config["kernel_size"] = [config.pop(key, None) for key in keys]


def _normalize_training(class_name: str, config: Config) -> None:
    for old, new in (("init", "initializer"), ("W_regularizer", "regularizer")):
        if old in config:
            value = config.pop(old)
            config.update({f"{name}_{new}": value for name in _KERNELS.get(class_name, ["kernel"])})
    if "W_constraint" in config:
        config[f"{_KERNELS.get(class_name, ['kernel'])[0]}_constraint"] = config.pop("W_constraint")
    if "forget_bias_init" in config:
        config["unit_forget_bias"] = config.pop("forget_bias_init") == "one"
    for key, value in config.items():
        if key.endswith("_initializer") and isinstance(value, int | float):
            config[key] = {"class_name": "Constant", "config": {"value": value}}
        if key.endswith(("_regularizer", "_constraint")) and isinstance(value, dict):
            name = str(value.get("name"))
            penalty = name in ("L1L2Regularizer", "WeightRegularizer", "ActivityRegularizer")
            config[key] = {"class_name": "L1L2" if penalty else name, "config": value}


def _padding(class_name: str, padding: Any) -> Any:
    if isinstance(padding, dict):
        sides = ("top", "bottom", "left", "right")[2 * class_name.endswith("1D") :]
        padding = [padding.get(f"{side}_pad", 0) for side in sides]
    if class_name.endswith("2D") and isinstance(padding, list) and len(padding) == 4:
        return [padding[:2], padding[2:]]
    return padding
