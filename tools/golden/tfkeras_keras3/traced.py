"""SavedModels that kcc reads from their traced functions:  run.sh ENVIRONMENT traced.py OUT_DIR [NAME...]

Each is zipped, with what TensorFlow gave for inputs of other sizes than it was traced with.
"""

import json
import shutil
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np
import tensorflow as tf

from this_keras import GENERATION, LEGACY, PREFIX, VERSION, L, keras

CASES = {}
K3, TF, OLD = "3.16", "2.22", "2.3 2.8"
STEPS = 7


def case(on, form="export", **facts):
    """Registers a function that gives a Keras model, or else a module and its signatures."""

    def register(build):
        CASES[build.__name__.replace("_", "-")] = build, " ".join(on).split(), form, facts
        return build

    return register


def chain(x, *layers):
    for layer in layers:
        x = layer(x)
    return x


def sequence(shape, *layers, dtype="float32"):
    x = keras.Input(shape, dtype=dtype)
    return keras.Model(x, chain(x, *layers))


@case([K3, TF, OLD])
def convnet():
    x = keras.Input((12, 12, 3))
    y = chain(x, L.ZeroPadding2D(), L.Conv2D(4, 3, 2, use_bias=False), L.BatchNormalization(), L.ReLU(6.0))
    z = chain(y, L.DepthwiseConv2D(3, padding="same"), L.BatchNormalization(), L.Activation("swish"))
    gate = chain(z, L.GlobalAveragePooling2D(), L.Reshape((1, 1, 4)), L.Conv2D(4, 1, activation="sigmoid"))
    y = chain(L.Add()([y, L.Multiply()([z, gate])]), L.Conv2D(3, 3, dilation_rate=2, padding="same"))
    y = chain(y, L.MaxPooling2D(), L.UpSampling2D(), L.Conv2DTranspose(2, 3, 2, padding="same"), L.AveragePooling2D(3))
    return keras.Model(x, chain(y, L.Flatten(), L.Dropout(0.5), L.Dense(3, activation="softmax")))


@case([K3, TF, OLD])
def any_size():
    layers = [L.Conv2D(4, 3, 2, padding="same"), L.Conv2D(2, 3, dilation_rate=2, padding="same"), L.UpSampling2D()]
    layers += [L.UpSampling2D(interpolation="bilinear"), L.Conv2DTranspose(2, 3, 2, padding="same"), L.Dense(3)]
    return sequence((None, None, 2), *layers)


@case([K3, TF, OLD])
def temporal():
    layers = [L.Conv1D(4, 3, padding="causal", dilation_rate=2), L.BatchNormalization(), L.PReLU(shared_axes=[1])]
    layers += [L.SeparableConv1D(4, 2), L.MaxPooling1D(), L.UpSampling1D(), L.Conv1DTranspose(3, 2, 2)]
    return sequence((None, 3), *layers, L.LayerNormalization(), L.Dense(2))


@case([K3])
def channels_first():
    first = {"data_format": "channels_first", "dilation_rate": 2}
    layers = [L.Conv1D(2, 3, padding="same", **first), L.Reshape((2, 3, 3)), L.Conv2D(3, 2, **first)]
    return sequence((3, 9), *layers)


@case([K3, TF])
def distributed():
    frame = keras.Sequential([keras.Input((4, 4, 2)), L.Conv2D(2, 3), L.BatchNormalization(), L.Flatten()])
    return sequence((STEPS, 4, 4, 2), L.TimeDistributed(frame), L.TimeDistributed(L.Dense(2, activation="relu")))


@case([K3, TF, OLD])
def masked_stack():
    layers = [L.Embedding(9, 4, mask_zero=True), L.Bidirectional(L.LSTM(3, return_sequences=True))]
    layers += [L.GRU(3, return_sequences=True, go_backwards=True), L.SimpleRNN(2)]
    return sequence((None,), *layers, dtype="int32")


@case([K3, TF, OLD])
def bilstm():
    layers = [L.Embedding(9, 4), L.Bidirectional(L.LSTM(3, return_sequences=True)), L.Bidirectional(L.LSTM(2))]
    return sequence((STEPS,), *layers, L.Dense(2), dtype="int32")


@case([K3, TF, OLD])
def cells():
    x, first = keras.Input((None, 3), name="a"), keras.Input((2,), name="b")
    lstm = L.LSTM(2, return_sequences=True, return_state=True, recurrent_dropout=0.1)
    y, h, c = lstm(x, initial_state=[first, first])
    y = L.GRU(2, reset_after=False, activation="relu", recurrent_activation="hard_sigmoid", return_sequences=True)(y)
    z = L.RNN([L.GRUCell(3, use_bias=False), L.LSTMCell(2)])(L.Masking()(x))
    return keras.Model([x, first], [y, h, c, z])


@case([K3, TF])
def conv_lstm():
    return sequence((3, 4, 4, 2), L.ConvLSTM2D(2, 3, padding="same", return_sequences=True), L.ConvLSTM2D(2, 2))


@case([K3, TF])
def attention():
    ids = keras.Input((None,), dtype="int32")
    x = L.Embedding(9, 8, mask_zero=True)(ids)
    x = L.LayerNormalization()(L.Add()([x, L.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True)]))
    x = L.Attention()([x, L.Dense(8, activation="gelu")(x)])
    return keras.Model(ids, L.GlobalAveragePooling1D()(x))


@case([K3, TF])
def encoder():
    x = keras.Input((STEPS, 8))
    y = L.LayerNormalization()(x + L.MultiHeadAttention(2, 4)(x, x))
    return keras.Model(x, chain(y, L.Dense(6, activation="gelu"), L.GroupNormalization(2), L.Dense(2)))


@case([K3, TF])
def dictionaries():
    x = {"year": keras.Input((1,), name="year"), "area": keras.Input((2,), name="area")}
    y = L.Normalization(mean=[1, 2, 3], variance=[4, 5, 6])(L.Concatenate()([x["year"], x["area"]]))
    return keras.Model(x, {"price": L.Dense(1)(y), "kind": L.Dense(3, activation="softmax")(y)})


class Gate(L.Layer):
    """A layer of the user's own, with a weight, a sub-layer and a constant that it captures."""

    def __init__(self, **keywords):
        super().__init__(**keywords)
        self.supports_masking = True
        self.dense, self.dropout = L.Dense(4), L.Dropout(0.5)
        self.offsets = tf.constant([0.5, -1.0, 2.0, 0.0])

    def build(self, shape):
        self.scale = self.add_weight(name="scale", shape=(4,))

    def call(self, x, training=None):
        return self.dropout(self.dense(x), training=training) * tf.sigmoid(x * self.scale + self.offsets)


class Pool(L.Layer):
    def call(self, inputs, mask=None):
        x, y = inputs
        keep = tf.cast(mask[0], tf.float32)[..., None]
        return tf.reduce_sum(x * keep, 1) / tf.maximum(tf.reduce_sum(keep, 1), 1), tf.reduce_max(y, 1)


GAIN = 3.0


def amplified(x):
    return tf.tanh(x) * GAIN


@case([TF, OLD], "save")
def own_layers():
    x = keras.Input((None, 4))
    y = chain(x, L.Dense(4, name="first"), Gate(name="gate"), L.Lambda(lambda x: amplified(x) + 1, name="helper"))
    inner = keras.Sequential([keras.Input((None, 4)), Gate(), L.TimeDistributed(Gate()), L.BatchNormalization()])
    return keras.Model(x, L.Dense(2, name="last")(inner(y)))


@case([TF, OLD], "save")
def own_masks():
    ids = keras.Input((None,), dtype="int32")
    x = Gate(name="gate")(L.Embedding(9, 4, mask_zero=True)(ids))
    return keras.Model(ids, [*Pool(name="pool")([x, x]), L.GRU(2, recurrent_dropout=0.1)(x)])


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.gate, self.norm, self.head = Gate(), L.BatchNormalization(), L.Dense(2)

    def call(self, x, training=False):
        return self.head(self.norm(self.gate(x, training=training), training=training))


@case([TF, OLD], "save")
def subclassed():
    model = Subclassed()
    model(tf.zeros((1, 4)))
    model.samples = [((None, 4), "float32")]
    return model


def spec(*shape, dtype=tf.float32, name=None):
    return tf.TensorSpec(shape, dtype, name)


def bound(function, owner):
    return lambda *tensors: function(owner, *tensors)


def module(**functions):
    """A tf.Module with one matrix, and a signature for each function of the module and tensors."""
    made = tf.Module()
    made.w = tf.Variable(np.random.RandomState(0).normal(size=(4, 4)).astype("float32"), name="w")
    made.table = tf.constant(np.arange(12, dtype="float32").reshape(3, 4))
    signatures = {}
    for name, (function, *specs) in functions.items():
        setattr(made, name, tf.function(bound(function, made), input_signature=specs))
        signatures[name] = getattr(made, name).get_concrete_function()
    return made, signatures


@case([K3, OLD], "module", args=["--signature", "embed"])
def signatures():
    ids = spec(None, dtype=tf.int64, name="i")
    return module(
        embed=(lambda m, x, i: {"y": x @ m.w + tf.gather(m.table, i)}, spec(None, 4, name="x"), ids),
        score=(lambda m, x: tf.nn.softmax(x @ m.w), spec(None, 4, name="x")),
    )


def shape_arithmetic(m, x):
    batch, steps = tf.shape(x)[0], tf.shape(x)[1]
    y = tf.reshape(tf.reshape(x, [batch * steps, 4]) @ m.w, [batch, steps, 2, 2])
    y = tf.reshape(tf.transpose(y, [0, 2, 1, 3]), [-1, steps, 2])
    scores = tf.linalg.band_part(tf.ones((steps, steps)), -1, 0) * tf.matmul(y, y, transpose_b=True)
    y = tf.reshape(scores @ y / tf.sqrt(tf.cast(steps, tf.float32)), [batch, 2, steps, 2])
    first = tf.tile(m.w[None, :1], [batch, 1, 1])
    placed = x + tf.cast(tf.range(steps), tf.float32)[:, None]
    return y, tf.concat([first, placed], 1)[:, : steps - 1], x[:, steps - 2]


@case([K3, OLD], "module")
def shapes():
    return module(serving_default=(shape_arithmetic, spec(None, None, 4, name="x")))


def assorted(m, x):
    rows = tf.concat([x, tf.eye(4)[None, :2] + 0 * x[:, :2]], 1) @ m.w
    best = tf.math.top_k(rows, 2)
    picked = tf.gather(rows, best.indices, batch_dims=2)
    frames = tf.abs(tf.signal.stft(tf.reshape(rows, [-1, 20]), 6, 4))
    totals = tf.scan(lambda total, step: total * 0.5 + step, tf.transpose(rows, [1, 0, 2]), tf.zeros_like(x[:, 0]))
    buckets = tf.raw_ops.Bucketize(input=x, boundaries=[-0.5, 0.0, 1.0])
    return picked + best.values, frames, tf.transpose(totals, [1, 0, 2]), tf.argmax(rows, -1), buckets


@case([K3, OLD], "module")
def operations():
    return module(serving_default=(assorted, spec(None, 3, 4, name="x")))


@case([K3], "module")
def fixed_batch():
    return module(serving_default=(lambda m, x: tf.reshape(x, [1, 4]) @ m.w, spec(1, 2, 2, name="x")))


@case([K3], "module")
def one_sample():
    def classify(m, x):
        scores = x @ m.w
        return tf.squeeze(scores[:, :1]), tf.squeeze(scores, 0)[1], tf.argmax(tf.squeeze(scores), 0)

    return module(serving_default=(classify, spec(1, 2, 4, name="x")))


@case([K3], "module")
def mel():
    def cepstrum(m, x):
        power = tf.abs(tf.signal.stft(x * 3e4, 16, 8))
        bands = tf.tensordot(power, tf.signal.linear_to_mel_weight_matrix(3, 9, 16000, 80, 7600), 1)
        return tf.signal.mfccs_from_log_mel_spectrograms(tf.math.log(bands + 1e-6))

    return module(serving_default=(cepstrum, spec(None, 32, name="x")))


def rarer_ops(m, x):
    pixels, rounded = x * 60 + 128, tf.quantization
    methods = ("bilinear", "bicubic", "lanczos3", "area")
    resized = [tf.image.resize(pixels, (2, 7), method, antialias=True) for method in methods]
    return [
        tf.concat(resized, -1),
        tf.image.adjust_contrast(pixels, 1.5),
        tf.math.reduce_euclidean_norm(pixels, [1, -1]),
        tf.reshape(tf.split(pixels, [1, 3], -1)[0], tf.shape_n([x, x[..., 0]])[1]),
        m.w.gather_nd(tf.argmax(x, -1)[..., None]),
        rounded.fake_quant_with_min_max_args(x * 4, num_bits=4),
        rounded.fake_quant_with_min_max_vars(pixels, 20.0, 200.0, 3),
        rounded.fake_quant_with_min_max_vars_per_channel(x, [-1, 0.2, -2, -1.3], [1, 2, -0.5, 0.4], 5, True),
    ]


@case([K3], "module")
def extra_ops():
    return module(serving_default=(rarer_ops, spec(None, 5, 3, 4, name="x")))


@case([K3, TF])
def categories():
    ids = keras.Input((4,), dtype="int64")
    found = [L.IntegerLookup(vocabulary=[2, 900000], output_mode=mode)(ids) for mode in ("int", "multi_hot", "count")]
    return keras.Model(ids, [*found, L.CategoryEncoding(3, "count")(ids, count_weights=L.Rescaling(0.5, 1)(ids))])


def in_time(x):
    return tf.transpose(x, [1, 0, 2])


def fixed_loops(m, x):
    def add_difference(t, items):
        return t + 2, items.write(items.size(), x[:, t] - x[:, t - 1])

    _, items = tf.while_loop(lambda t, _: t < 5, add_difference, (1, tf.TensorArray("float32", 0, dynamic_size=True)))
    _, twice = tf.while_loop(lambda i, y: i < 9, lambda i, y: (i + 1, y @ m.w), (0, x), maximum_iterations=2)
    backwards = tf.scan(lambda total, step: total * 0.5 + step, in_time(x), reverse=True)
    return in_time(items.stack()), twice, in_time(backwards)


@case([K3], "module")
def counted_loops():
    return module(serving_default=(fixed_loops, spec(None, 5, 4, name="x")))


def almost_idioms(m, x):
    """Each result is computed nearly as one of Keras's layers is."""

    def capped_swish(h, step):
        return tf.minimum(tf.nn.silu(step @ m.w + h @ m.w), 2e6)

    def one_gate(h, step):
        gate = tf.sigmoid(step @ narrow + h @ narrow)
        return gate * h + (1 - gate) * tf.tanh(step @ m.w + (gate * h) @ m.w)

    narrow, rows = m.w[:, :1], tf.reshape(x + 3, [1, -1, 4, 1])
    uncentred = rows * tf.math.rsqrt(tf.reduce_mean(rows * rows, [0, 2, 3], True) + 1e-3)
    windows = tf.signal.frame(tf.where(x > 0, x, np.nan)[..., 0], 2, 1)
    return [
        in_time(tf.scan(capped_swish, in_time(x * 1e7), tf.zeros_like(x[:, 0]))),
        in_time(tf.scan(one_gate, in_time(x), tf.zeros_like(x[:, 0]))),
        tf.reshape(uncentred, tf.shape(x)),
        tf.where(tf.math.is_nan(windows), -1.0, windows),
    ]


@case([K3], "module")
def near_misses():
    return module(serving_default=(almost_idioms, spec(None, 3, 4, name="x")))


@case([K3], "module")
def truncated():
    return module(serving_default=(lambda m, x: x[:, :8] @ m.w, spec(None, None, 4, name="x")))


@case([K3], expect="refuse", mentions=["random_flip", "training=False"])
def augmented():
    return sequence((2, 2, 1), L.RandomFlip())


@case([K3], "module", expect="refuse", mentions=["If", "cond"])
def branch():
    def choose(m, x):
        return tf.cond(tf.reduce_sum(x) > 0, lambda: x @ m.w, lambda: -x)

    return module(serving_default=(choose, spec(None, 4, name="x")))


@case([K3], "module", expect="refuse", mentions=["While", "while"])
def loop():
    def halve(m, x):
        return tf.while_loop(lambda y: tf.reduce_max(y) > 0.1, lambda y: [y / 2], [x])[0]

    return module(serving_default=(halve, spec(None, 4, name="x")))


@case([K3], "module", expect="refuse", mentions=["AssignAddVariableOp"])
def counter():
    def count(m, x):
        m.w.assign_add(tf.ones((4, 4)))
        return x @ m.w

    return module(serving_default=(count, spec(None, 4, name="x")))


def first_generation(path, rng):
    """TensorFlow 1's one graph, with both kinds of variable and a learning phase."""
    v1 = tf.compat.v1
    inputs = [sample(rng, (None, 4), "float32")]
    with v1.Session(graph=tf.Graph()) as session:
        v1.disable_control_flow_v2()
        x = v1.placeholder("float32", (None, 4))
        kernel = v1.Variable(sample(rng, (4, 2), "float32"), name="kernel", use_resource=False)
        bias = v1.Variable(sample(rng, (2,), "float32"), name="bias", use_resource=True)
        h = x @ kernel + bias
        y = v1.cond(v1.placeholder_with_default(False, ()), lambda: tf.nn.dropout(h, 0.5), lambda: tf.tanh(h))
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, path, {"x": x}, {"y": y})
        v1.enable_control_flow_v2()
        return inputs, session.run(y, {x: inputs[0]})


def first_generation_state(path, rng):
    """Its output only waits for the assignment, and does not read it."""
    v1 = tf.compat.v1
    inputs = [sample(rng, (None, 4), "float32")]
    with v1.Session(graph=tf.Graph()) as session:
        x, total = v1.placeholder("float32", (None, 4)), v1.Variable(np.ones(4, "float32"), use_resource=True)
        with tf.control_dependencies([total.assign_add(tf.reduce_sum(x, 0))]):
            y = x * total.read_value()
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, path, {"x": x}, {"y": y})
        return inputs, session.run(y, {x: inputs[0]})


CASES["first-generation"] = first_generation, [K3], "graph", {}
CASES["first-generation-state"] = first_generation_state, [K3], "graph", {"expect": "refuse", "mentions": ["AssignAdd"]}


def sample(rng, shape, dtype):
    shape = [size or (STEPS + 2 if axis else 3) for axis, size in enumerate(shape)]
    if "int" in dtype:
        return rng.randint(0, 3, shape).astype(dtype)
    x = rng.normal(size=shape).astype(dtype)
    if x.ndim == 3:
        x[1:, 1] = 0  # for Masking
    return x


def run_model(model, form, path, rng):
    for weight in model.weights:
        low = 0.5 if "variance" in weight.name else -0.8
        weight.assign(rng.uniform(low, 0.8, tuple(weight.shape)).astype("float32"))
    given = getattr(model, "samples", None) or [(tuple(x.shape), tf.as_dtype(x.dtype).name) for x in model.inputs]
    inputs = [sample(rng, *each) for each in given]
    feed = tf.nest.pack_sequence_as(model.input, inputs) if len(inputs) > 1 else inputs[0]
    outputs = model(tf.nest.map_structure(tf.constant, feed), training=False)
    if form == "export" and hasattr(model, "export"):
        model.export(path, **({} if LEGACY else {"verbose": False}))
    elif form == "export":
        tf.saved_model.save(model, path)
    else:
        model.save(path)
    return inputs, outputs


def run_module(made, signatures, path, rng):
    function = next(iter(signatures.values()))
    inputs = [sample(rng, x.shape, x.dtype.name) for x in tf.nest.flatten(function.structured_input_signature)]
    tf.saved_model.save(made, path, signatures)
    return inputs, function(*map(tf.constant, inputs))


def make(name, folder):
    build, _, form, facts = CASES[name]
    rng = np.random.RandomState(zlib.crc32(name.encode()))
    keras.backend.clear_session()
    with tempfile.TemporaryDirectory() as path:
        if form == "graph":
            inputs, outputs = build(path, rng)
        elif form == "module":
            inputs, outputs = run_module(*build(), path, rng)
        else:
            inputs, outputs = run_model(build(), form, path, rng)
        folder.mkdir(parents=True, exist_ok=True)
        shutil.make_archive(str(folder / "model"), "zip", path)
    arrays = {"in_%d" % i: x for i, x in enumerate(inputs)}
    arrays.update({"out_%d" % i: np.asarray(y) for i, y in enumerate(tf.nest.flatten(outputs))})
    np.savez(folder / "io.npz", **arrays)
    info = {"model": "model.zip", "keras": VERSION, "tags": ["dynamic"], "expect": "match", **facts}
    (folder / "case.json").write_text(json.dumps(info) + "\n")


if __name__ == "__main__":
    for name, (_, generations, *_) in CASES.items():
        if GENERATION in generations and name in (sys.argv[2:] or CASES):
            try:
                make(name, Path(sys.argv[1], PREFIX + name))
            except Exception as error:  # report every bad row of one run
                print("FAIL", name, type(error).__name__, str(error)[-600:])
