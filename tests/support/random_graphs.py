"""Random graphs over all the ops, for property tests."""

import math

import numpy as np
from hypothesis import strategies

from kcc.compiler import ops
from kcc.compiler.errors import TypeRuleError
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.types import BATCH, DType
from kcc.compiler.ops.spatial import dilated, same_pads
from support.graphs import Sketch

MAX_ELEMENTS = 2000
SMOOTH = [
    *map(ops.Unary, ("relu", "sigmoid", "tanh", "softplus", "softsign", "selu", "swish", "mish")),
    *map(ops.Unary, ("gelu", "gelu_tanh", "hard_swish", "erf", "neg", "abs")),
    ops.Unary("leaky_relu", 0.2),
    ops.Unary("elu", 0.7),
    ops.Unary("hard_sigmoid", 0.2, 0.5),
    ops.Unary("clip", 0.0, 6.0),
    ops.Unary("clip", -0.5, math.inf),
    ops.Unary("power", 2.0),
]
GATES = [ops.Unary("sigmoid"), ops.Unary("sigmoid"), ops.Unary("hard_sigmoid", 0.2, 0.5)]


class Grower(Sketch):
    """Adds one random op at a time. `choose` comes from Hypothesis, so failures shrink."""

    def __init__(self, choose):
        super().__init__(seed=7)
        self.choose = choose
        self.values = []

    def pick(self, *options):
        return options[self.choose(len(options))]

    def flag(self):
        return self.pick(False, True)

    def sizes(self, count, top=3):
        return tuple(1 + self.choose(top) for _ in range(count))

    def axis(self, x):
        return 1 + self.choose(x.rank - 1)

    def kernel(self, *shape):
        bound = 1.5 / math.sqrt(math.prod(shape[:-1]))
        return self.weight(*shape, name=f"w{len(self.graph)}", low=-bound, high=bound)

    def small_constant(self, x):
        shape = [1, *(self.pick(1, size) for size in x.shape[1:])]
        return self.weight(*shape, name=f"c{len(self.graph)}", low=0.5, high=1.5)

    def peer(self, x):
        return self.pick(*(value for value in self.values if value.type == x.type))

    def geometry(self, x):
        first = self.flag()
        space = x.shape[2:] if first else x.shape[1:-1]
        return first, space, x.shape[1 if first else -1]

    def pads(self, space, extents, strides):
        uneven = tuple((self.choose(size), self.choose(size)) for size in extents)
        return self.pick(((0, 0),) * len(space), same_pads(space, extents, strides), uneven)

    def grow_activation(self, x):
        return self.activate(self.pick(*SMOOTH), x)

    def grow_linear(self, x):
        units = self.pick(3, 1, 4)
        return self.linear(x, self.kernel(x.shape[-1], units), self.kernel(units))

    def grow_conv(self, x):
        first, space, channels = self.geometry(x)
        window, strides, rates = (self.sizes(len(space), top) for top in (3, 2, 2))
        groups = self.pick(1, channels, 2 - channels % 2)
        filters = groups * self.pick(1, 2, 3)
        pads = self.pads(space, dilated(window, rates), strides)
        op = ops.Conv(strides, pads, rates, groups, channels_first=first)
        return self.add(
            op, x, self.kernel(*window, channels // groups, filters), self.kernel(filters)
        )

    def grow_conv_transpose(self, x):
        first, space, channels = self.geometry(x)
        window, strides, rates = (self.sizes(len(space), top) for top in (3, 2, 2))
        crops = tuple((self.choose(size), self.choose(size + 1) - 1) for size in window)
        op = ops.ConvTranspose(strides, crops, rates, channels_first=first)
        return self.add(op, x, self.kernel(*window, channels, 2), self.kernel(2))

    def grow_pool(self, x):
        first, space, _ = self.geometry(x)
        window, strides = self.sizes(len(space)), self.sizes(len(space))
        fn, pads = self.pick("max", "mean"), self.pads(space, window, strides)
        counted = fn == "mean" and self.flag()
        return self.add(ops.Pool(fn, window, strides, pads, counted, channels_first=first), x)

    def grow_resize(self, x):
        first, space, _ = self.geometry(x)
        how = self.pick(
            {"factors": self.sizes(len(space), 2)}, {"sizes": self.sizes(len(space), 7)}
        )
        grid = self.pick("half_pixel", "asymmetric", "corners")
        return self.add(
            ops.Resize(self.pick("nearest", "linear"), **how, grid=grid, channels_first=first), x
        )

    def grow_batchnorm(self, x):
        axis = self.pick(x.rank - 1, 1)
        gamma, beta, mean = (self.kernel(x.shape[axis]) for _ in range(3))
        variance = self.weight(x.shape[axis], name="variance", low=0.5, high=2)
        return self.add(ops.BatchNorm(axis), x, gamma, beta, mean, variance)

    def grow_normalize(self, x):
        op = ops.Normalize(tuple(sorted({self.axis(x), x.rank - 1})), 0.1, self.flag())
        return self.add(op, x, self.small_constant(x), self.small_constant(x))

    def grow_softmax(self, x):
        return self.add(ops.Softmax(self.axis(x), self.flag()), x)

    def grow_with_constant(self, x):
        constant = self.pick(self.small_constant(x), 1.0, 0.75)
        fn = self.pick("add", "mul", "sub", "div", "min", "max")
        return self.binary(fn, *((constant, x) if fn != "div" and self.flag() else (x, constant)))

    def grow_merge(self, x):
        return self.binary(self.pick("add", "mul", "sub", "min", "max"), x, self.peer(x))

    def grow_gate(self, x):
        pooled = self.reduce("mean", x, [self.axis(x)], keepdims=True)
        return self.times(x, self.unary("sigmoid", self.pick(pooled, x)))

    def grow_concat(self, x):
        return self.concat([x, self.peer(x)], self.axis(x))

    def grow_prelu(self, x):
        return self.add(ops.PRelu(), x, self.small_constant(x))

    def grow_choice(self, x):
        # The inputs, unlike computed values, are the same to the last bit everywhere.
        source = self.values[0]
        fn = self.pick("greater", "less", "greater_equal", "less_equal", "equal", "not_equal")
        condition = self.binary(fn, source, 0.25)
        if self.flag():
            other = self.unary("not", self.binary("less", source, -0.5))
            condition = self.binary(self.pick("and", "or", "xor"), condition, other)
        return self.where(condition, self.peer(source), self.pick(0.0, self.peer(source)))

    def grow_ranking(self, x):
        source = self.values[0]
        if self.flag():
            top = self.add_node(ops.TopK(min(2, source.shape[-1])), source)
            return self.cast(self.pick(*top.results), DType.FLOAT32)
        index = self.add(ops.ArgReduce(self.pick("max", "min"), self.axis(source)), source)
        if source.rank < 4 and self.flag():
            lookup = self.pick(ops.OneHot(8), ops.Gather(0))
            return self.add(lookup, *[self.kernel(8, 3)] * isinstance(lookup, ops.Gather), index)
        return self.cast(index, DType.FLOAT32)

    def grow_hash(self, x):
        source = self.values[0]  # as in `grow_choice`: one bit can change an integer
        ids = self.cast(source, self.pick(DType.INT32, DType.INT64))
        op = self.pick(ops.Hash("farm", 7), ops.Hash("sip", 7, (1, 2)), ops.Hash("cross", 7))
        others = [self.reverse(ids, self.axis(ids))] if op.method == "cross" else []
        return self.cast(self.add(op, ids, *others), DType.FLOAT32)

    def grow_reduce(self, x):
        axes = {self.axis(x), self.axis(x)}
        keep = len(axes) == x.rank - 1 or self.flag()
        return self.reduce(self.pick("mean", "max", "sum", "min"), x, axes, keep)

    def grow_cumsum(self, x):
        return self.add(ops.CumSum(self.axis(x)), x)

    def grow_flatten(self, x):
        return self.add(ops.Flatten(), x)

    def grow_dropout(self, x):
        return self.add(ops.Dropout(0.5), x)

    def grow_reshape(self, x):
        total = math.prod(x.shape[1:])
        edge = self.pick(*(size for size in range(1, 5) if total % size == 0))
        return self.reshape(x, (BATCH, *self.pick((edge, -1), (-1, 1, edge), (edge, -1, 1))))

    def grow_transpose(self, x):
        return self.move_axis(x, self.axis(x), self.axis(x))

    def grow_slice(self, x):
        bounds = self.pick((1, None, 1), (0, -1, 1), (None, None, -1), (0, None, 2), (0, None, 3))
        return self.slice(x, self.axis(x), *bounds)

    def grow_take(self, x):
        axis = self.axis(x)
        return self.take(x, [self.choose(x.shape[axis]) for _ in range(3)], axis)

    def grow_pad(self, x):
        first, space, _ = self.geometry(x)
        amounts = [(self.choose(min(size, 3)), self.choose(min(size, 3))) for size in space]
        mode = self.pick("constant", "constant", "reflect", "symmetric", "edge")
        fill = self.pick(0.0, 0.0, 1.5) if mode == "constant" else 0.0
        return self.pad(x, ops.SpatialOp(channels_first=first).on_all_axes(amounts), mode, fill)

    def grow_tile(self, x):
        return self.add(ops.Tile((1, *self.sizes(x.rank - 1, 2))), x)

    def grow_broadcast(self, x):
        return self.concat([x, self.broadcast(self.small_constant(x), x.shape, [x])], -1)

    def grow_matmul(self, x):
        if x.rank < 3:
            return x
        return self.matmul(
            x, self.pick(self.move_axis(self.peer(x), -1, -2), self.kernel(x.shape[-1], 2))
        )

    def grow_attention(self, x):
        bias = [self.kernel(1, 1, x.shape[-2], x.shape[-2])] * self.flag() if x.rank == 4 else []
        return self.add(ops.Attention(0.5), x, self.peer(x), self.peer(x), *bias)

    def grow_recurrent(self, x):
        tanh, gate = self.pick(ops.Unary("tanh"), ops.Unary("softsign")), self.pick(*GATES)
        window = (2, 3)[: x.rank - 3]
        cells = [
            ops.LstmCell(tanh, gate),
            ops.GruCell(tanh, gate, self.flag()),
            ops.SimpleCell(tanh),
        ]
        if window:
            conv = ops.ConvLstmCell.size_keeping(window)
            cells = [ops.ConvLstmCell(conv, conv, tanh, gate)]
        cell, source = self.pick(*cells), self.values[0]
        masked = source.shape[:2] == x.shape[:2] and source.rank > 2 and self.flag()
        op = ops.Recurrent(
            cell, self.flag(), self.flag(), self.flag(), masked, masked and self.flag()
        )
        width = 2 * cell.gates
        operands = [x, self.kernel(*window, x.shape[-1], width), self.kernel(*window, 2, width)]
        operands += [self.kernel(width) for _ in range(1 + getattr(cell, "reset_after", False))]
        for _ in range(cell.states * op.has_states):
            operands.append(self.linear(self.index(x, 1, 0), self.kernel(x.shape[-1], 2)))
        if masked:
            corner = self.reshape(source, (*source.shape[:2], math.prod(source.shape[2:])))
            operands.append(self.binary("greater", self.index(corner, 2, 0), -0.3))
        return self.pick(*self.add_node(op, *operands).results)


GROWERS = [getattr(Grower, name) for name in vars(Grower) if name.startswith("grow_")]
# What real models are mostly made of comes up more often.
GROWERS += [Grower.grow_conv, Grower.grow_linear, Grower.grow_batchnorm, Grower.grow_activation] * 2


def grow_graph(choose, max_ops=7, first_layers=lambda g, x: x):
    """`choose(n)` gives an integer below n."""
    g = Grower(choose)
    x = g.batch(*g.pick((6, 5, 3), (5, 4), (6,), (4, 5, 4, 2), (5, 5, 1)))
    g.values.append(first_layers(g, x))
    for index in range(1 + choose(max_ops)):
        x = g.pick(*g.values[-1:] * 4, *g.values)
        Builder.__init__(g, g.graph, (f"layer{index}",))
        try:
            y = g.pick(*GROWERS)(g, x)
        except TypeRuleError:  # this op does not fit this shape
            continue
        if y.rank <= 5 and math.prod(y.shape[1:]) <= MAX_ELEMENTS:
            g.values.append(y)
    graph = g.finish(*dict.fromkeys([g.values[-1], g.pick(g.values[-1], g.values[-1], *g.values)]))
    graph.remove_dead(graph.nodes())
    return graph


def seeded_graph(seed, max_ops=7):
    random = np.random.default_rng(seed)
    return grow_graph(lambda count: int(random.integers(count)), max_ops)


@strategies.composite
def graphs(draw):
    return grow_graph(lambda count: draw(strategies.integers(0, count - 1)))
