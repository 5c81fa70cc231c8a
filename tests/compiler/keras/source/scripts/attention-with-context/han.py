import tensorflow.keras.backend as K
from tensorflow.keras import initializers, regularizers, constraints
from tensorflow.keras.layers import *
from tensorflow.keras.models import Model


def dot_product(x, kernel):
    if K.backend() == 'tensorflow':
        return K.squeeze(K.dot(x, K.expand_dims(kernel)), axis=-1)
    return K.dot(x, kernel)


class ContextAttention(Layer):
    def __init__(self, W_regularizer=None, W_constraint=None, bias=True, **kwargs):
        self.supports_masking = True
        self.init = initializers.get('glorot_uniform')
        self.W_regularizer = regularizers.get(W_regularizer)
        self.W_constraint = constraints.get(W_constraint)
        self.bias = bias
        super(ContextAttention, self).__init__(**kwargs)

    def build(self, input_shape):
        assert len(input_shape) == 3
        n = input_shape[-1]
        self.W = self.add_weight(shape=(n, n), initializer=self.init, name='{}_W'.format(self.name),
                                 regularizer=self.W_regularizer, constraint=self.W_constraint)
        if self.bias:
            self.b = self.add_weight(shape=(n,), initializer='zero', name='{}_b'.format(self.name))
        self.u = self.add_weight(shape=(n,), initializer=self.init, name='%s_u' % self.name)
        super(ContextAttention, self).build(input_shape)

    def compute_mask(self, input, input_mask=None):
        return None

    def call(self, x, mask=None):
        uit = K.dot(x, self.W)
        if self.bias:
            uit += self.b
        a = K.exp(dot_product(K.tanh(uit), self.u))
        if mask is not None:
            a *= K.cast(mask, K.floatx())
        a /= K.cast(K.sum(a, axis=1, keepdims=True) + K.epsilon(), K.floatx())
        return K.sum(x * K.expand_dims(a), axis=1)


inp = Input(shape=(5, 3))
x = LSTM(4, return_sequences=True)(Masking()(inp))
model = Model(inp, Dense(2)(ContextAttention()(x)))
