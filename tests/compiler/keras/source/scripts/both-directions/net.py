import keras
from keras import layers, ops


@keras.saving.register_keras_serializable()
class Running(layers.Layer):
    """No RNN, but it has what Bidirectional asks for."""

    def __init__(self, go_backwards=False, **kwargs):
        super().__init__(**kwargs)
        self.go_backwards = go_backwards
        self.return_sequences, self.return_state, self.stateful = True, False, False

    def build(self, shape):
        self.kernel = self.add_weight(name="kernel", shape=(shape[-1], 2))

    def call(self, x, initial_state=None, mask=None):
        return ops.cumsum((ops.flip(x, 1) if self.go_backwards else x) @ self.kernel, axis=1)

    def compute_output_shape(self, shape):
        return (*shape[:-1], 2)

    def get_config(self):
        return {**super().get_config(), "go_backwards": self.go_backwards}


model = keras.Sequential([keras.Input((5, 3)), layers.Bidirectional(Running())])
