"""`simplify` and `cse` explain their near misses, and are silent about everything else."""

import math

import numpy as np
import pytest

import kcc
from kcc.compilation import Compilation, Request
from kcc.compiler.ir.types import BATCH, DType
from kcc.passes.manager import Context, run_passes
from kcc.passes.pipeline import Pipeline
from support.graphs import Sketch
from support.passes import dense


def reasons(build, name):
    g = Sketch()
    graph = g.finish(*build(g, g.batch(20)))
    (record,) = run_passes(graph, [Pipeline().find(name)], Context())
    return [remark.reason for remark in record.remarks]


def gelu(g, x, root):
    return [g.times(g.times(x, g.plus(g.unary("erf", g.divide(x, root)), 1.0)), 0.5)]


def hard_sigmoid(g, x, sixth):
    return [g.times(g.unary("clip", g.plus(x, 3.0), 0, 6), sixth)]


def shared_mean(g, x):
    mean = g.reduce("mean", x, [1])
    return [g.expand_dims(mean, 1), mean]


def sliced_twice(g, x):
    return [g.slice(g.slice(g.input("steps", (None, None)), 1, 1, None), 1, 1, None)]


def reshaped_twice(g, x):
    image = g.input("image", (None, None, None))
    flat = g.reshape(g.input("cells", (None, None)), (-1,))
    return [g.reshape(flat, image.shape, [image])]


def unbiased_twice(g, x):
    kernel = g.weight(20, 17)
    return [g.linear(x, kernel), g.linear(x, kernel)]


def swapped(g, x, fn):
    y = g.unary("tanh", x)
    return [g.binary(fn, x, y), g.binary(fn, y, x)]


NEAR_MISSES = [
    ("simplify", lambda g, x: gelu(g, x, 1.414), "the form of gelu"),
    ("simplify", lambda g, x: [g.times(x, g.unary("sigmoid", g.times(x, 1.7)))], "form of swish"),
    ("simplify", lambda g, x: hard_sigmoid(g, x, 0.167), "the form of hard_sigmoid"),
    ("simplify", lambda g, x: [g.plus(g.slice(x, 1, 0, 1), np.zeros(3))], "broadcasts"),
    ("simplify", lambda g, x: [g.cast(g.cast(x, DType.INT32), DType.FLOAT32)], "int32 and back"),
    ("simplify", lambda g, x: [g.slice(g.concat([x, x], 1), 1, 0, 21)], "one of the parts"),
    ("simplify", shared_mean, "is an output of the model"),
    ("simplify", sliced_twice, "two slices of a dynamic size"),
    ("simplify", reshaped_twice, "could not work out its dynamic sizes"),
    ("cse", unbiased_twice, "it is %linear but for its own copy of a constant of over 16 elements"),
    ("cse", lambda g, x: swapped(g, x, "add"), "it is %add but for the order of its operands"),
]
NO_MISSES = {
    "a GELU": lambda g, x: gelu(g, x, math.sqrt(2)),
    "a hard sigmoid": lambda g, x: hard_sigmoid(g, x, 1 / 6),
    "a learnt gate": lambda g, x: [g.times(x, g.unary("sigmoid", dense(g, x, units=20)))],
    "a scaled ReLU6": lambda g, x: [g.times(g.unary("clip", x, 0, 6), 0.5)],
    "two layers on one input": lambda g, x: [dense(g, x, name, 20) for name in "ab"],
    "two tables": lambda g, x: [g.times(x, np.arange(20) + start) for start in (1, 2)],
    "two differences": lambda g, x: swapped(g, x, "sub"),
    "two reshapes": lambda g, x: [g.reshape(g.reshape(x, (BATCH, 4, 5)), (BATCH, 2, 10))],
}


@pytest.mark.parametrize(("name", "build", "words"), NEAR_MISSES, ids=[m[2] for m in NEAR_MISSES])
def test_a_near_miss_has_a_reason(name, build, words):
    found = reasons(build, name)
    assert found and all(words in reason for reason in found)


@pytest.mark.parametrize("what", NO_MISSES)
def test_what_fired_or_was_no_candidate_has_none(what):
    assert reasons(NO_MISSES[what], "simplify") + reasons(NO_MISSES[what], "cse") == []


def test_cse_looks_for_near_misses_only_if_someone_reads_them():
    g = Sketch()
    graph, seen = g.finish(*swapped(g, g.batch(20), "add")), []
    records = Compilation(Request(passes=["cse"])).run(graph.copy()).records
    assert not any(record.remarks for record in records)
    kcc.optimize(graph, passes=["cse"], observe=lambda record, _: seen.extend(record.remarks))
    assert [remark.rule for remark in seen] == ["same-computation"]
