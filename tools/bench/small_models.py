"""Small networks of the kinds that people put inside a C program. They are built by `zoo.py`."""

from typing import Any

from catalog import SMALL


def build(keras: Any, name: str) -> Any:
    x = keras.Input(SMALL[name])
    return keras.Model(x, _BUILDERS[name](keras.layers, x))


def _tiny_mlp(layers: Any, x: Any) -> Any:
    for _ in range(3):
        x = layers.Dense(32, activation="relu")(x)
    return layers.Dense(1)(x)


def _stacked_lstm(layers: Any, x: Any) -> Any:
    for is_inner in (True, True, False):
        x = layers.LSTM(50, return_sequences=is_inner)(x)
    return layers.Dense(1)(x)


def _stacked_gru(layers: Any, x: Any) -> Any:
    """With the defaults of Keras 2.2."""
    older = {"reset_after": False, "recurrent_activation": "hard_sigmoid"}
    x = layers.GRU(64, return_sequences=True, **older)(x)
    return layers.Dense(1, activation="sigmoid")(layers.GRU(64, **older)(x))


def _relu_of_norm(layers: Any, x: Any) -> Any:
    return layers.ReLU()(layers.BatchNormalization()(x))


def _keyword_spotter(layers: Any, x: Any) -> Any:
    for taps, filters in ((3, 128), (5, 128), (10, 128), (15, 32)):
        x = _relu_of_norm(layers, layers.Conv2D(filters, 1)(layers.DepthwiseConv2D((taps, 1))(x)))
    return layers.Dense(3, activation="softmax")(layers.Flatten()(x))


def _audio_conv(layers: Any, x: Any) -> Any:
    for _ in range(2):
        x = _relu_of_norm(layers, layers.Conv1D(32, 5, padding="same")(x))
    x = _relu_of_norm(layers, layers.Dense(32)(layers.Flatten()(x)))
    return layers.Dense(6, activation="softmax")(x)


def _resnet8(layers: Any, x: Any) -> Any:
    def conv(x: Any, filters: int, stride: int = 1) -> Any:
        return layers.BatchNormalization()(layers.Conv2D(filters, 3, stride, padding="same")(x))

    x = layers.ReLU()(conv(x, 16))
    for filters, stride in ((16, 1), (32, 2), (64, 2)):
        branch = conv(layers.ReLU()(conv(x, filters, stride)), filters)
        shortcut = layers.Conv2D(filters, 1, stride)(x) if stride > 1 else x
        x = layers.ReLU()(layers.Add()([shortcut, branch]))
    return layers.Dense(10, activation="softmax")(layers.Flatten()(layers.AveragePooling2D(8)(x)))


_BUILDERS = {
    "LSTMStep": lambda layers, x: layers.Dense(1)(layers.LSTM(40)(x)),
    "GRUStep": lambda layers, x: layers.Dense(1)(layers.GRU(32)(x)),
    "TinyMLP": _tiny_mlp,
    "StackedLSTM": _stacked_lstm,
    "StackedGRU": _stacked_gru,
    "KeywordSpotter": _keyword_spotter,
    "AudioConv1D": _audio_conv,
    "ResNet8": _resnet8,
}
