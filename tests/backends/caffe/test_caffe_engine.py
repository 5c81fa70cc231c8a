"""Predicts with the real Caffe, and with OpenCV."""

from functools import partial

import numpy as np
import pytest

from kcc.compiler import ops
from kcc.compiler.ir.types import BATCH, DType
from support import op_graphs
from support.engines import Batch
from support.golden import cases
from support.graphs import Sketch
from support.op_samples import LINEAR_SAMPLES, pools, sample

pytestmark = pytest.mark.engine

GOLDEN = cases(taken_by="caffe")
FOR_OPENCV = cases(tag="core") + cases("keras3/ops-arithmetic", "keras3/conv1d*", "keras3/conv3d")


def log_where_positive(g, x):
    return g.where(
        g.binary("greater", x, 0.0), g.unary("log", x), g.unary("sqrt", g.unary("neg", x))
    )


def ties(g, x):
    return g.cast(g.add(ops.ArgReduce("max", 1), g.unary("sign", x)), DType.FLOAT32)


def log_behind_a_layer(g, x):
    mixed = g.unary("tanh", g.linear(g.unary("log", x), g.weight(1, 1)))
    return g.where(g.binary("greater", x, 0.0), mixed, x)


def awkward_names():
    g = Sketch()
    x = g.batch(3, name='in "x"\n')
    y = g.layer('../$d\\"é\n}', ops.Linear(), x, g.weight(3, 2), g.weight(2))
    for name, value in (
        ('in "x"\n', y),
        ("twice", y),
        ("silence", x),
        ("part", g.slice(y, 1, 0, 1)),
    ):
        g.output(name, value)
    return g.graph


SAMPLES = LINEAR_SAMPLES | {
    "where-nan": ((3, 4), log_where_positive),
    "where-far-nan": ((9, 1), log_behind_a_layer),
    "argmax-ties": ((5, 2), ties),
    "truncate": ((9,), lambda g, x: g.cast(g.cast(g.times(x, 3.0), DType.INT32), DType.FLOAT32)),
    "round": ((9,), lambda g, x: g.unary("round", g.times(g.unary("ceil", g.times(x, 4.0)), 0.5))),
    "batch-mean": ((2, 3), lambda g, x: g.minus(x, g.reduce("mean", x, [0, 1], True))),
    "time-major": ((2, 3), lambda g, x: g.reshape(g.transpose(x, (1, 0, 2)), (BATCH, 6))),
    "log-softmax": ((4, 3), lambda g, x: g.add(ops.Softmax(1, log=True), g.times(x, 200.0))),
    "product": ((4, 3), lambda g, x: g.reduce("prod", x, [1])),
}
GRAPHS = {name: partial(sample, *recipe) for name, recipe in SAMPLES.items()}
GRAPHS |= {fn: partial(pools, fn, (1, 2, 5, 6), range(1, 6), range(1, 5)) for fn in ("max", "mean")}
GRAPHS["names"] = awkward_names
GRAPHS |= {f"ops-{name}": build for name, build in op_graphs.GRAPHS.items()}


def dense(g, x):
    return g.linear(x, g.weight(3, 3), g.weight(3))


# OpenCV would fuse the last two layers of each, and get another result.
FUSIBLE = {
    "prelu": lambda g, x: g.add(ops.PRelu(), dense(g, x), g.weight(1, 3, 1)),
    "root": lambda g, x: g.times(g.unary("sqrt", g.unary("abs", x)), 3.0),
    "round": lambda g, x: g.times(g.unary("round", g.times(x, 3.0)), 0.3),
}


SIZES = [0, 1e-30, 0.49999997, 0.5, 1.5, 2.5, 2**22 + 1, 2**22 + 1.5, 2**23 + 1, 2**24 - 1, 1e30]
FAR_AND_NEAR = np.array([SIZES, np.negative(SIZES)], np.float32)


def add_rounding(batch, *functions):
    for fn in functions:
        graph = sample([len(SIZES)], lambda g, x, fn=fn: g.unary(fn, x))
        batch.add_graph(f"wide-{fn}", graph, [FAR_AND_NEAR])


def with_golden(batch, chosen):
    """Each declares a batch of 5, and runs at its own size, which is never that."""
    for case in chosen:
        batch.add_case(case, batch_size=5)
    return batch


@pytest.fixture(scope="module")
def golden(tmp_path_factory):
    return with_golden(Batch("caffe", tmp_path_factory.mktemp("golden")), GOLDEN).run()


@pytest.fixture(scope="module")
def opencv(tmp_path_factory):
    batch = Batch("caffe", tmp_path_factory.mktemp("opencv"))
    for name, build in FUSIBLE.items():
        batch.add_graph(name, sample((3, 3), build))
    add_rounding(batch, "round")
    return with_golden(batch, FOR_OPENCV).run("--opencv")


@pytest.fixture(scope="module")
def graphs(tmp_path_factory):
    batch = Batch("caffe", tmp_path_factory.mktemp("graphs"))
    for name, build in GRAPHS.items():
        batch.add_graph(name, build())
    add_rounding(batch, "round", "floor", "ceil")
    return batch.run()


@pytest.mark.parametrize("case", GOLDEN, ids=str)
def test_caffe_gives_what_keras_gave(golden, case):
    case.check(golden.outputs(case.name))


@pytest.mark.parametrize("case", FOR_OPENCV, ids=str)
def test_opencv_gives_what_keras_gave(opencv, case):
    case.check(opencv.outputs(case.name))


@pytest.mark.parametrize("name", FUSIBLE)
def test_opencv_is_kept_from_fusing_wrongly(opencv, name):
    opencv.check(name)


@pytest.mark.parametrize("name", GRAPHS)
def test_caffe_gives_what_the_interpreter_gives(graphs, name):
    graphs.check(name, 1e-5)
    assert len(graphs.results(name)) == len(graphs.expected(name))


@pytest.mark.parametrize("name", ["wide-round", "wide-floor", "wide-ceil"])
def test_rounding_is_exact_at_any_magnitude(graphs, name):
    np.testing.assert_array_equal(graphs.outputs(name), graphs.expected(name))


def test_opencv_rounds_alike(opencv):
    np.testing.assert_array_equal(opencv.outputs("wide-round"), opencv.expected("wide-round"))
