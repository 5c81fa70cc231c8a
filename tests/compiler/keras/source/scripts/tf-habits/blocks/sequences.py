import tensorflow as tf
from einops import rearrange
from tensorflow.keras import layers


class Gain(layers.Layer):
    def __init__(self):
        super().__init__()
        self.norm = layers.LayerNormalization()

    def call(self, x):
        self.add_loss(tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(x, x)))
        return self.norm(x)


class Attention(layers.Layer):
    """Its heads are stacked along the batch."""

    def __init__(self):
        super().__init__()
        self.project = layers.Dense(4, activation="LeakyReLU")

    def call(self, x):
        heads = rearrange(self.project(x), "b n (h d) -> (h b) n d", h=2)
        mixed = tf.nn.softmax(tf.matmul(heads, heads, transpose_b=True)) @ heads
        ramp = tf.tile(tf.constant([[[1.0]], [[2.0]]]), [tf.shape(x)[0], 1, 1])
        return tf.concat(tf.split(mixed * ramp, 2, axis=0), axis=2)


class Smooth(layers.Layer):
    def __init__(self, go_backwards=False, **kwargs):
        super().__init__(**kwargs)
        self.go_backwards = go_backwards
        self.return_sequences, self.return_state = True, False

    def get_config(self):
        return {**super().get_config(), "go_backwards": self.go_backwards}

    def call(self, x):
        x = x[:, ::-1] if self.go_backwards else x
        steps = tf.TensorArray(tf.float32, size=x.shape[1])
        state = tf.zeros_like(x[:, 0])
        for step in range(x.shape[1]):
            state = tf.tanh(state + x[:, step])
            steps = steps.write(step, state)
        return tf.transpose(steps.stack(), [1, 0, 2])
