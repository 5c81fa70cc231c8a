"""The benchmark's models, by name."""

APPLICATIONS = {  # name: the image's side, and whether the network scales 0..255 pixels itself
    "MobileNetV3Small": (224, True),
    "MobileNetV2": (224, False),
    "EfficientNetB0": (224, True),
    "NASNetMobile": (224, False),
    "EfficientNetV2B0": (224, True),
    "DenseNet121": (224, False),
    "Xception": (299, False),
    "InceptionV3": (299, False),
    "ResNet50": (224, False),
    "ConvNeXtTiny": (224, True),
    "InceptionResNetV2": (299, False),
    "VGG16": (224, False),
}
RECURRENT = ("SimpleRNN", "GRUResetBefore", "DropoutLSTM", "MaskedLSTM")
"""Layers of 64 units over 100 steps, for which the other converters write a Loop."""

SMALL = {
    "LSTMStep": (1, 1),
    "GRUStep": (1, 1),
    "TinyMLP": (4,),
    "StackedLSTM": (6, 2),
    "StackedGRU": (12, 1),
    "KeywordSpotter": (30, 1, 40),
    "AudioConv1D": (312, 1),
    "ResNet8": (32, 32, 3),
}
"""With the shape of each one's input. Only the speed of the C target is measured on them."""

ALL = ("MLPPolicy", "BiLSTM", "Transformer", "UNet", *APPLICATIONS, *RECURRENT)

FAMILIES = {"h5": "tfkeras", "keras": "keras3"}
"""The folder of each file format. tf-keras writes the one, and Keras 3 the other."""

DEFAULT = ("MLPPolicy", "MobileNetV2", "DenseNet121", "ResNet50", "VGG16")

WITH_PEERS = (
    *DEFAULT[:-1],
    "BiLSTM",
    "Transformer",
    "UNet",
    "MobileNetV3Small",
    "EfficientNetB0",
    *RECURRENT,
)
"""Not VGG16, for which tf2onnx needs more than 14 GiB."""

LARGE = ("UNet", *(name for name in APPLICATIONS if name != "MobileNetV3Small"))
"""MobileNetV2, and the models with more weights than it."""
