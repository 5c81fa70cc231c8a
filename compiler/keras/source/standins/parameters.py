"""The constructors of Keras's own layers, as data."""

from __future__ import annotations

from typing import Any

from kcc.compiler.keras.registry import ranked
from kcc.compiler.keras.stored import Dialect

_WINDOW = "kernel_size strides padding"
_GATED = "activation recurrent_activation use_bias kernel_initializer recurrent_initializer"


def _each(classes: str, value: Any) -> dict[str, Any]:
    """`value` for each class; "Conv{}D" stands for all three ranks."""
    return dict.fromkeys(ranked(*classes.split()), value)


ALIASES = {
    old.format(rank): new.format(rank)
    for old, new in {
        "Convolution{}D": "Conv{}D",
        "AtrousConvolution{}D": "Conv{}D",
        "AtrousConv{}D": "Conv{}D",
        "Convolution{}DTranspose": "Conv{}DTranspose",
        "Deconvolution{}D": "Conv{}DTranspose",
        "Deconv{}D": "Conv{}DTranspose",
        "SeparableConvolution{}D": "SeparableConv{}D",
        "MaxPool{}D": "MaxPooling{}D",
        "AvgPool{}D": "AveragePooling{}D",
        "GlobalMaxPool{}D": "GlobalMaxPooling{}D",
        "GlobalAvgPool{}D": "GlobalAveragePooling{}D",
        "GroupQueryAttention": "GroupedQueryAttention",
        "TimeDistributedDense": "Dense",
    }.items()
    for rank in (1, 2, 3)
}

POSITIONAL: dict[str, str] = {
    **_each("Dense", "units activation use_bias kernel_initializer bias_initializer"),
    **_each("Conv{}D SeparableConv{}D", f"filters {_WINDOW} data_format dilation_rate"),
    **_each("Conv{}DTranspose", f"filters {_WINDOW}"),
    **_each("ConvLSTM{}D", f"filters {_WINDOW} data_format dilation_rate activation"),
    **_each("LocallyConnected1D LocallyConnected2D", f"filters {_WINDOW} data_format activation"),
    **_each("DepthwiseConv1D DepthwiseConv2D", f"{_WINDOW} depth_multiplier data_format"),
    **_each("MaxPooling{}D AveragePooling{}D", "pool_size strides padding data_format"),
    **_each("GlobalMaxPooling{}D GlobalAveragePooling{}D", "data_format keepdims"),
    **_each("AdaptiveMaxPooling{}D AdaptiveAveragePooling{}D", "output_size data_format"),
    **_each("ZeroPadding{}D", "padding data_format"),
    **_each("Cropping{}D", "cropping data_format"),
    **_each("UpSampling{}D", "size data_format interpolation"),
    **_each("SpatialDropout{}D GaussianDropout", "rate"),
    **_each("Dropout AlphaDropout", "rate noise_shape seed"),
    **_each("LSTM GRU LSTMCell GRUCell", f"units {_GATED}"),
    **_each("SimpleRNN SimpleRNNCell", "units activation use_bias kernel_initializer"),
    **_each("CuDNNLSTM CuDNNGRU", "units kernel_initializer recurrent_initializer"),
    **_each("BatchNormalization SyncBatchNormalization", "axis momentum epsilon center scale"),
    **_each("Concatenate Softmax UnitNormalization", "axis"),
    **_each("Attention AdditiveAttention", "use_scale"),
    **_each("CenterCrop RandomCrop", "height width"),
    **_each("RandomZoom RandomTranslation", "height_factor width_factor fill_mode"),
    **_each("RandomRotation", "factor fill_mode interpolation"),
    **_each("RandomBrightness RandomContrast RandomHeight RandomWidth", "factor"),
    **_each("Embedding ReversibleEmbedding", "input_dim output_dim"),
    **_each("ELU LeakyReLU", "alpha"),
    "Activation": "activation",
    "ActivityRegularization": "l1 l2",
    "Bidirectional": "layer merge_mode",
    "CategoryEncoding": "num_tokens output_mode",
    "Discretization": "bin_boundaries num_bins",
    "Dot": "axes normalize",
    "EinsumDense": "equation output_shape activation bias_axes",
    "Flatten": "data_format",
    "GaussianNoise": "stddev seed",
    "GroupNormalization": "groups axis epsilon center scale",
    "GroupedQueryAttention": "head_dim num_query_heads num_key_value_heads dropout use_bias",
    "Lambda": "function output_shape",
    "LayerNormalization": "axis epsilon center scale",
    "Masking": "mask_value",
    "MaxoutDense": "units nb_feature",
    "Merge": "layers mode concat_axis dot_axes output_shape",
    "MultiHeadAttention": "num_heads key_dim value_dim dropout use_bias output_shape",
    "Normalization": "axis mean variance invert",
    "PReLU": "alpha_initializer",
    "Permute": "dims",
    "RMSNormalization": "axis epsilon",
    "RNN": "cell return_sequences return_state go_backwards stateful unroll",
    "RandomFlip": "mode",
    "ReLU": "max_value negative_slope threshold",
    "RepeatVector": "n",
    "Rescaling": "scale offset",
    "Reshape": "target_shape",
    "Resizing": "height width interpolation crop_to_aspect_ratio",
    "SpectralNormalization": "layer power_iterations",
    "StackedRNNCells": "cells",
    "TernaryDense": "units",
    "ThresholdedReLU": "theta",
    "TimeDistributed": "layer",
}
"""The leading parameters, as far as all releases since Keras 2 agree on their order."""

KERAS_1_POSITIONAL: dict[str, str] = {
    **_each("Dense LSTM GRU SimpleRNN", "units"),
    **_each("Conv{}D Conv{}DTranspose SeparableConv{}D ConvLSTM{}D", "filters kernel_size"),
    **_each("LocallyConnected1D LocallyConnected2D", "filters kernel_size"),
    "Conv2DTranspose": "filters kernel_size output_shape",
    "BatchNormalization": "",
}
"""Where Keras 1 goes on differently. Its weights also load under newer code, so that a further
positional argument could mean either."""

FOLLOW_IMAGE_FORMAT = {
    *_each("Conv{}D Conv{}DTranspose SeparableConv{}D DepthwiseConv{}D ConvLSTM{}D", None),
    *_each("MaxPooling{}D AveragePooling{}D GlobalMaxPooling{}D GlobalAveragePooling{}D", None),
    *_each("AdaptiveMaxPooling{}D AdaptiveAveragePooling{}D LocallyConnected2D Flatten", None),
    *_each("ZeroPadding{}D Cropping2D Cropping3D UpSampling2D UpSampling3D", None),
    *("SpatialDropout2D", "SpatialDropout3D", "Resizing", "CenterCrop", "RandomCrop"),
}

_DEFAULTS: dict[str, dict[str, Any]] = {
    **_each("LSTM GRU LSTMCell GRUCell SimpleRNN SimpleRNNCell", {"activation": "tanh"}),
    **_each("ConvLSTM{}D", {"activation": "tanh"}),
    **_each("Normalization UnitNormalization", {"axis": -1}),
    **_each("ZeroPadding{}D", {"padding": 1}),
    **_each("Cropping1D Cropping3D", {"cropping": 1}),
    **_each("BatchNormalization SyncBatchNormalization", {"epsilon": 1e-3, "momentum": 0.99}),
    "LayerNormalization": {"axis": -1, "epsilon": 1e-3},
    "Cropping2D": {"cropping": 0},
    "Attention": {"use_scale": False},
    "AdditiveAttention": {"use_scale": True},
    "Bidirectional": {"merge_mode": "concat"},
    "CategoryEncoding": {"output_mode": "multi_hot"},
    "GroupNormalization": {
        "groups": 32,
        "axis": -1,
        "epsilon": 1e-3,
        "center": True,
        "scale": True,
    },
    "MaxoutDense": {"nb_feature": 4},
    "MelSpectrogram": {
        "fft_length": 2048,
        "sequence_stride": 512,
        "window": "hann",
        "sampling_rate": 16000,
        "num_mel_bins": 128,
        "min_freq": 20.0,
    },
    "Merge": {"mode": "sum"},
    "RMSNormalization": {"axis": -1, "epsilon": 1e-6},
    "RandomBrightness": {"value_range": (0, 255)},
    "RandomFlip": {"mode": "horizontal_and_vertical"},
    "Rescaling": {"offset": 0.0},
    "STFTSpectrogram": {
        "mode": "log",
        "frame_length": 256,
        "window": "hann",
        "scaling": "density",
    },
    "SpectralNormalization": {"power_iterations": 1},
}


def defaults(class_name: str, dialect: Dialect) -> dict[str, Any]:
    """Those that the lowering does not assume, and those that subclasses often read."""
    found = dict(_DEFAULTS.get(class_name, {}))
    kind = class_name.removesuffix("Cell")
    if kind.startswith("ConvLSTM"):
        found["recurrent_activation"] = "hard_sigmoid" if dialect.version < (3,) else "sigmoid"
    elif kind in ("LSTM", "GRU"):
        is_new = dialect.version >= (2, 3)
        found["recurrent_activation"] = "sigmoid" if is_new else "hard_sigmoid"
        if kind == "GRU":
            found["reset_after"] = is_new and not dialect.standalone
    elif kind == "BatchNormalization" and dialect.version < (1, 2):
        found["epsilon"] = 1e-5
    return found
