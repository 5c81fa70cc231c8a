"""Small models with data of their own, for the tests of quantisation."""

import numpy as np

import kcc
from kcc.compiler import ops
from kcc.compiler.ir.types import DType, Sym
from kcc.compiler.ir.weights import Weight
from support.graphs import Sketch
from support.op_graphs import CELLS

ANY_LENGTH = Sym(("T",))
SAME = ((1, 1), (1, 1))
RELU, RELU6 = ops.Unary("relu"), ops.Unary("clip", 0, 6)


class Model(Sketch):
    """Names each layer, and keeps its results near 1. `data` has rows for each input."""

    def __init__(self, rows=140):
        super().__init__()
        self.rows, self.data = rows, []

    def feed(self, data, name="x", dtype=DType.FLOAT32, shape=None):
        self.data.append(np.asarray(data, dtype))
        return self.batch(*shape or data.shape[1:], name=name, dtype=dtype)

    def normal(self, *shape, name="x"):
        return self.feed(self.random.normal(size=(self.rows, *shape)), name)

    def kernel(self, name, *shape, gains=1):
        data = self.random.normal(size=shape) * gains / np.sqrt(np.prod(shape[:-1]))
        return Weight.of(data, name=f"{name}/kernel")

    def bias(self, name, size, gains=1):
        return Weight.of(self.random.normal(size=size) * gains / 4, name=f"{name}/bias")

    def dense(self, name, x, units, activation=None, gains=1, reads=1, axes=1):
        """`gains` widen its output channels, and `reads` the rows of its kernel."""
        both = np.reshape(reads, (-1, 1)) * gains
        kernel = self.kernel(name, int(np.prod(x.shape[-axes:])), units, gains=both)
        y = self.layer(name, ops.Linear(axes), x, kernel, self.bias(name, units, gains))
        return self.layer(f"{name}_act", activation, y) if activation else y

    def conv(self, name, x, filters, activation=RELU, groups=1, gains=1):
        rank = x.rank - 2
        op = ops.Conv((1,) * rank, SAME[:1] * rank, (1,) * rank, groups)
        kernel = self.kernel(name, *(3,) * rank, x.shape[-1] // groups, filters, gains=gains)
        y = self.layer(name, op, x, kernel, self.bias(name, filters, gains))
        return self.layer(f"{name}_act", activation, y) if activation else y

    def recurrent(self, name, x, cell, units=32):
        width = cell.gates * units
        kernels = self.kernel(name, x.shape[-1], width), self.kernel(f"{name}/r", units, width)
        return self.layer(
            name, ops.Recurrent(cell, sequences=True), x, *kernels, self.bias(name, width)
        )


def residual(g):
    x = g.conv("stem", g.normal(8, 8, 3), 8, RELU6)
    y = g.conv("mix", g.conv("depthwise", x, 8, groups=8), 8, None)
    x = g.layer("relu", RELU, g.layer("add", ops.Binary("add"), x, y))
    x = g.layer("norm", ops.ChannelAffine(3), x, g.weight(8, low=0.1, high=3), g.weight(8))
    x = g.layer("max", ops.Pool("max", (2, 2), (2, 2), ((0, 0),) * 2), g.conv("wide", x, 16))
    x = g.layer("pool", ops.Pool("mean", (4, 4), (4, 4), ((0, 0),) * 2), x)
    return [g.layer("softmax", ops.Softmax(1), g.dense("logits", x, 4, axes=3))]


def branches(g):
    """A squeeze-and-excite gate, a skip connection and an upsampling."""
    x = g.conv("stem", g.normal(6, 6, 2), 8)
    squeezed = g.layer("squeeze", ops.Reduce("mean", (1, 2), True), x)
    gate = g.dense("gate", squeezed, 8, ops.Unary("sigmoid"))
    y = g.conv(
        "inner", g.layer("excite", ops.Binary("mul"), x, gate), 4, ops.Unary("leaky_relu", 0.2)
    )
    joined = g.layer("join", ops.Concat(3), x, y, g.conv("side", x, 4))
    return [g.conv("head", g.layer("up", ops.Resize("nearest", (2, 2)), joined), 2, None)]


def pixels(g):
    """uint8, with a shift that cannot be folded across the padding."""
    x = g.feed(g.random.integers(0, 256, (g.rows, 6, 6, 3)), dtype=DType.UINT8)
    x = g.minus(g.divide(g.cast(x, DType.FLOAT32), 127.5), 1.0)
    return [g.conv("only", x, 4)]


def signal(g, length=ANY_LENGTH):
    """1-D, of any length, with a Dense at every step."""
    x = g.feed(g.random.normal(size=(g.rows, 12, 3)), shape=(length, 3))
    return [g.dense("steps", g.conv("second", g.conv("first", x, 8), 8), 3)]


def tabular(g):
    """Years, prices, rooms and a constant column before a Normalization; and two embeddings."""
    mean, deviation = np.array([1990, 3e5, 3, 7, 0]), np.array([20, 1e5, 1, 0, 0])
    raw = g.feed(mean + deviation * g.random.uniform(-1.7, 1.7, (g.rows, 5)), "numbers")
    centered = g.layer("normalization", ops.Binary("sub"), raw, Weight.of([mean], name="mean"))
    spread = Weight.of([np.maximum(deviation, 1e-7)], name="deviation")
    parts = [
        g.dense("wide", g.layer("normalization", ops.Binary("div"), centered, spread), 256, RELU)
    ]
    for name in ("town", "style"):
        ids = g.feed(g.random.integers(0, 200, g.rows), name, DType.INT32)
        parts.append(
            g.layer(f"{name}s", ops.Gather(0), g.weight(200, 8, name=f"{name}s/table"), ids)
        )
    hidden = g.dense("hidden", g.layer("join", ops.Concat(1), *parts), 16, RELU)
    return [g.dense("price", hidden, 3), g.dense("sold", hidden, 1, ops.Unary("sigmoid"))]


def unscaled(g):
    """Raw columns that the first kernel itself brings to size."""
    sizes = np.array([1e6, 1e3, 1, 1e-3])
    x = g.feed(sizes * g.random.uniform(-1, 1, (g.rows, 4)))
    return [g.dense("last", g.dense("first", x, 16, RELU, reads=1 / sizes), 4)]


def uneven(g):
    """Channels that differ a thousandfold, and dead ones: with no weights, or a huge bias."""
    gains = np.geomspace(1, 1e-3, 32)
    kernel = g.kernel("first", 8, 32, gains=gains * (np.arange(32) % 8 > 0))
    bias = Weight.of(np.where(np.arange(32) % 16, 0, -1e4), name="first/bias")
    x = g.layer("relu", RELU, g.layer("first", ops.Linear(), g.normal(8), kernel, bias))
    return [g.dense("last", x, 4, reads=1 / gains)]


def wide_and_deep(g):
    """A tiny embedding joined to large activations."""
    ids = g.feed(g.random.integers(0, 50, g.rows), "ids", DType.INT32)
    rows = g.layer("embedding", ops.Gather(0), g.weight(50, 8, low=-0.02, high=0.02), ids)
    joined = g.layer("join", ops.Concat(1), rows, g.dense("deep", g.normal(8), 8, RELU, gains=5))
    return [g.dense("last", joined, 4, reads=np.repeat([100, 0.2], 8))]


def attention(g):
    """With a causal mask, a residual and a layer normalization."""
    x = g.normal(6, 32)
    heads = [
        g.transpose(g.reshape(g.dense(name, x, 32), (-1, 6, 2, 16)), (0, 2, 1, 3))
        for name in ("query", "key", "value")
    ]
    mask = Weight.of(np.triu(np.full((1, 1, 6, 6), -1e9), 1))
    mixed = g.layer("attention", ops.Attention(0.25), *heads, mask)
    y = g.dense("output", g.reshape(g.transpose(mixed, (0, 2, 1, 3)), (-1, 6, 32)), 32)
    vectors = g.weight(1, 1, 32, low=0.5), g.weight(1, 1, 32)
    y = g.layer(
        "norm", ops.Normalize((2,), 1e-3), g.layer("add", ops.Binary("add"), x, y), *vectors
    )
    return [g.dense("head", y, 4)]


def recurrent(g):
    """A fused LSTM, and a cell that every target must write as a loop."""
    x = g.recurrent("lstm", g.conv("conv", g.normal(6, 3), 32), CELLS["lstm"])
    return [g.dense("head", g.recurrent("rnn", x, ops.SimpleCell(ops.Unary("swish"))), 3)]


def shared(g):
    kernel, bias = g.kernel("twin", 32, 32), g.bias("twin", 32)
    inputs = g.normal(32, name="left"), g.normal(32, name="right")
    twins = [g.layer("relu", RELU, g.layer("twin", ops.Linear(), x, kernel, bias)) for x in inputs]
    return [g.dense("head", g.layer("add", ops.Binary("add"), *twins), 4)]


_ALL = [residual, branches, pixels, signal, tabular, unscaled, uneven, wide_and_deep]
_ALL += [attention, recurrent, shared]
MODELS = {function.__name__: function for function in _ALL}


def model(function, rows=140):
    """The graph, and its data."""
    g = Model(rows)
    return g.finish(*MODELS.get(function, function)(g)), g.data


def outputs_of(graph, data):
    results = kcc.run(graph, *data)
    return results if isinstance(results, list) else [results]


def sqnr(actual, expected):
    """In dB, for the worst of the outputs."""
    pairs = zip(actual, expected, strict=True)
    ratios = (np.sum((a - e.astype(float)) ** 2) / np.sum(e.astype(float) ** 2) for a, e in pairs)
    return -10 * np.log10(max(*ratios, 1e-30))


def run_file(artifact, path, data):
    """Writes the artifact and runs it in this process, on reals in Keras's layout."""
    artifact.save(path)
    feeds = [port.from_keras(x) for port, x in zip(artifact.inputs, data, strict=True)]
    results = artifact.target.execute(path, artifact.program, feeds)
    triples = zip(artifact.outputs, results, outputs_of(artifact.graph, data), strict=True)
    return [port.to_keras(y, like.shape) for port, y, like in triples]
