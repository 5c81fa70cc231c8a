"""The one class of its own that the `efficientnet` package saves."""

from kcc.compiler.keras.source.libraries.base import Variant


class FixedDropout(Variant):
    """A Dropout whose `noise_shape` may have None, as Keras's own has since learned."""

    keras_name = "Dropout"
