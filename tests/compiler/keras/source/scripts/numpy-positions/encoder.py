import time
import numpy as np
import tensorflow as tf


def sinusoids(length, depth):
    angles = np.arange(length)[:, np.newaxis] / np.power(10000, 2 * (np.arange(depth)[np.newaxis, :] // 2) / np.float32(depth))
    angles[:, 0::2] = np.sin(angles[:, 0::2])
    angles[:, 1::2] = np.cos(angles[:, 1::2])
    return tf.cast(angles[np.newaxis, ...], dtype=tf.float32)


class SelfAttention(tf.keras.layers.Layer):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.depth = heads, width // heads
        self.wq, self.wk, self.wv = [tf.keras.layers.Dense(width) for _ in range(3)]

    def split(self, x, batch):
        return tf.transpose(tf.reshape(x, (batch, -1, self.heads, self.depth)), perm=[0, 2, 1, 3])

    def call(self, x, padding):
        batch = tf.shape(x)[0]
        q, k, v = (self.split(w(x), batch) for w in (self.wq, self.wk, self.wv))
        logits = tf.matmul(q, k, transpose_b=True) / tf.math.sqrt(tf.cast(tf.shape(k)[-1], tf.float32))
        logits += padding * -1e9
        mixed = tf.transpose(tf.matmul(tf.nn.softmax(logits, axis=-1), v), perm=[0, 2, 1, 3])
        return tf.reshape(mixed, (batch, -1, self.heads * self.depth))


class Encoder(tf.keras.Model):
    def __init__(self, vocab, width=4):
        super().__init__()
        self.embedding = tf.keras.layers.Embedding(vocab, width)
        self.positions = sinusoids(20, width)
        self.attention = SelfAttention(width, 2)
        self.norm = tf.keras.layers.LayerNormalization(epsilon=1e-6)
        self.drop = tf.keras.layers.Dropout(0.1)

    def call(self, ids, training=False):
        padding = tf.cast(tf.math.equal(ids, 0), tf.float32)[:, tf.newaxis, tf.newaxis, :]
        x = self.embedding(ids) + self.positions[:, :tf.shape(ids)[1], :]
        return self.norm(x + self.drop(self.attention(x, padding), training=training))


model = Encoder(9)
start = time.time()
sample = model(tf.random.uniform((2, 6), maxval=9, dtype=tf.int32))
print(sample.shape, f'{time.time() - start:.2f} s')
