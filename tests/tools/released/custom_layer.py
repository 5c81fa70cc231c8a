"""A layer of one's own. A Keras file holds only its name, its config and its weights.

    class MyScale(keras.layers.Layer):
        def build(self, shape):
            self.scale = self.add_weight(name="scale", shape=(shape[-1],))

        def call(self, x):
            return x * self.scale

Use it with: kcc MODEL --plugin examples/custom_layer.py --target onnx
"""

import kcc


@kcc.lowers("MyScale")
def my_scale(layer: kcc.Layer, b: kcc.Builder, x: kcc.Value) -> kcc.Value:
    return b.times(x, layer.weight("scale", shape=(x.shape[-1],)))
