"""Augmentation layers, which do nothing at inference, and the Pipeline that chains them."""

from typing import Any

from kcc.compiler import ops
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType
from kcc.compiler.keras.builders.casts import floats
from kcc.compiler.keras.layers.noise import effect_of, in_training
from kcc.compiler.keras.lowering.layer import Layer
from kcc.compiler.keras.registry import LayerTable
from kcc.compiler.keras.stored import Dialect

table = LayerTable()

_ALWAYS_FLOAT = (
    "Mosaic",
    "RandomElasticTransform",
    "RandomFlip",
    "RandomGaussianBlur",
    "RandomHeight",
    "RandomPerspective",
    "RandomRotation",
    "RandomSharpness",
    "RandomShear",
    "RandomTranslation",
    "RandomWidth",
    "RandomZoom",
    "Solarization",
)
_LATELY_UNTOUCHED = (
    "AugMix",
    "CutMix",
    "Equalization",
    "MaxNumBoundingBoxes",
    "MixUp",
    "RandAugment",
    "RandomBrightness",
    "RandomColorDegeneration",
    "RandomColorJitter",
    "RandomContrast",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHue",
    "RandomInvert",
    "RandomPosterization",
    "RandomSaturation",
)
_SAME_IN_EVERY_RELEASE = (
    "RandomBrightness",
    "RandomContrast",
    "RandomFlip",
    "RandomRotation",
    "RandomTranslation",
    "RandomZoom",
)


@table.normalizes(*_LATELY_UNTOUCHED)
def normalize_augmentation(config: dict[str, Any], dialect: Dialect) -> None:
    config["keeps_dtype"] = dialect.version >= (3, 6)


@table.normalizes("Solarization")
def normalize_solarization(config: dict[str, Any], dialect: Dialect) -> None:
    config["acts_at_inference"] = dialect.version < (3, 8)


@table.lowers(*_ALWAYS_FLOAT, *_LATELY_UNTOUCHED)
def augmentation(layer: Layer, b: Builder, x: object) -> Value:
    if not isinstance(x, Value):
        layer.refuse("kcc takes only images here, without labels or boxes")
    if layer.get("acts_at_inference", bool, False):
        layer.refuse("the Keras that wrote it applies it at random at inference too")
    if not layer.get("keeps_dtype", bool, False):
        x = floats(b, x)
    settings = layer.settings()  # all of them describe what it does in training
    effect = ops.TrainingEffect(f"the augmentation {layer.class_name}")
    if layer.class_name in _SAME_IN_EVERY_RELEASE and x.type.dtype is DType.FLOAT32:
        effect = effect_of(layer.class_name, effect.what, **settings)
    return in_training(layer, b, effect, x, 1)


@table.lowers("Pipeline")
def pipeline(layer: Layer, b: Builder, x: Value) -> Value:
    masks = layer.masks
    for stage in layer.sublayers("layers"):
        x, masks = stage.call(b, x, masks=masks)[0], stage.output_masks or ()
    layer.output_masks = masks
    return x
