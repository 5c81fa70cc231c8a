"""Random graphs that read data as people have it, through statistics adapted to that data."""

import runpy
from pathlib import Path
from random import Random

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.weights import Parameter, Weight
from support.random_graphs import grow_graph

_COLUMNS = runpy.run_path(str(Path(__file__).parents[2] / "tools/fuzz/columns.py"))


def statistic(data, name):
    array = np.asarray(data, np.float32)
    return Weight(array.shape, lambda: array, name=name, parameter=Parameter(trainable=False))


def normalization(g, x, data):
    axes = tuple(range(data.ndim - 1))
    deviation = np.maximum(data.std(axes), 1e-7)
    centred = g.minus(x, statistic(data.mean(axes), "mean"))
    return g.divide(centred, statistic(deviation, "variance"))


def batch_normalization(g, x, data):
    axes, size = tuple(range(data.ndim - 1)), data.shape[-1]
    gamma, beta = g.weight(size, name="gamma", low=0.5), g.weight(size, name="beta")
    mean, variance = statistic(data.mean(axes), "mean"), statistic(data.var(axes), "variance")
    return g.add(ops.BatchNorm(x.rank - 1), x, gamma, beta, mean, variance)


def rescaling(g, x, data):
    centre, reach = data.mean(), np.abs(data - data.mean()).max() or 1.0
    return g.plus(g.times(x, float(1 / reach)), float(-centre / reach))


def shift_then_scale(g, x, data):
    return g.times(g.minus(x, float(data.mean())), float(1 / (data.std() or 1.0)))


SCALERS = (normalization, batch_normalization, rescaling, shift_then_scale)


def realistic_graph(choose, max_ops=4):
    """A graph and its inputs. `choose(n)` gives an integer below n."""
    inputs = []

    def scaled(g, x):
        seed = choose(1000)
        columns = _COLUMNS["random_columns"](Random(seed), x.shape[-1])
        data = _COLUMNS["draw"](np.random.default_rng(seed), columns, (16, *x.shape[1:]))
        inputs.append(data.astype(np.float32))
        y = g.pick(*SCALERS)(g, x, inputs[0].astype(np.float64))
        return g.pick(g.grow_linear, g.grow_conv if x.rank > 2 else g.grow_linear)(y)

    return grow_graph(choose, max_ops, scaled), inputs
