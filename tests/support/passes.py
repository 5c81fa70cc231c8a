"""Runs one pass or rule on a small graph, and checks that it computes the same."""

from kcc.compiler import ops
from kcc.compiler.ir.printer import format_op
from kcc.passes.driver import Driver
from kcc.passes.manager import Context, run_passes
from kcc.passes.pipeline import Pipeline
from kcc.passes.target_info import TargetInfo
from support.graphs import assert_same_outputs

VALID, SAME = ((0, 0), (0, 0)), ((1, 1), (1, 1))


class ToyTarget(TargetInfo):
    """Takes every op but those that it `lacks`: classes, ops, or parts of an op's text."""

    name = "toy"

    def __init__(self, lacks=(), **attributes):
        self.lacks = lacks
        vars(self).update(attributes)

    def why_illegal(self, node):
        lacking = isinstance(node.op, tuple(k for k in self.lacks if isinstance(k, type)))
        lacking |= any(isinstance(k, str) and k in format_op(node.op) for k in self.lacks)
        return "it has no such op" if lacking or node.op in self.lacks else None


def after(graph, *names, target=None, training=False, tolerance=1e-4):
    """A copy after these passes, which must compute the same."""
    result = graph.copy()
    run_passes(result, map(Pipeline().find, names), Context(target, training))
    assert_same_outputs(graph, result, tolerance)
    return result


def rewritten(graph, *rules, inputs=None):
    result = graph.copy()
    Driver(result).apply(rules)
    assert_same_outputs(graph, result, inputs=inputs)
    return result


def conv(g, x, name="conv", pads=VALID, filters=4, size=3, groups=1):
    kernel = g.weight(size, size, x.shape[-1] // groups, filters, name=f"{name}/k")
    op = ops.Conv((1, 1), pads, (1, 1), groups)
    return g.layer(name, op, x, kernel, g.weight(filters, name=f"{name}/b"))


def dense(g, x, name="dense", units=2):
    kernel, bias = g.weight(x.shape[-1], units, name=f"{name}/k"), g.weight(units, name=f"{name}/b")
    return g.layer(name, ops.Linear(), x, kernel, bias)


def batchnorm(g, x, name="bn", axis=-1, lowest_gamma=-1.0):
    size = x.shape[axis]
    gamma = g.weight(size, name=f"{name}/gamma", low=lowest_gamma)
    beta, mean = (g.weight(size, name=f"{name}/{part}") for part in ("beta", "mean"))
    variance = g.weight(size, name=f"{name}/variance", low=0.5)
    return g.layer(name, ops.BatchNorm(axis % x.rank), x, gamma, beta, mean, variance)


def relu(g, x, name="relu"):
    return g.layer(name, ops.Unary("relu"), x)
