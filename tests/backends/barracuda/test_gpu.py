"""The GPU backend's faults: files go round them, and the simulator knows them."""

from dataclasses import replace

import numpy as np
import pytest

from kcc.backends.barracuda import simulator
from kcc.backends.barracuda.format import Activation, Kind
from kcc.backends.barracuda.simulator import model, worker
from kcc.backends.barracuda.target import BarracudaTarget
from kcc.compiler import ops
from kcc.compiler.errors import InputError
from kcc.compiler.ir.interpreter import evaluate
from kcc.compiler.ir.types import Sym
from support.cli import kcc_command
from support.graphs import Sketch, assert_close, assert_same_outputs

SIGNED = np.float32([[-2, -0.5, 0.25, 3], [1.5, -1, -3, 2]])


def transposed(window, strides, crops=((0, 0),), space=(3, 4)):
    g, count = Sketch(), len(window)
    x, kernel, bias = g.batch(*space[:count], 2), g.weight(*window, 2, 3), g.weight(3)
    every = (ops.ConvTranspose(strides, (crop,) * count, (1,) * count) for crop in crops)
    return g.finish(*(g.add(op, x, kernel, bias) for op in every))


def convolution(window, strides=(1, 1), groups=1):
    g = Sketch()
    op = ops.Conv(strides, ((1, 1), (1, 1)), (1, 1), groups)
    x = g.layer("conv", op, g.batch(6, 6, 2), g.weight(*window, 2 // groups, 2), g.weight(2))
    return g.finish(g.unary("abs", x))


@pytest.mark.parametrize("space", [(4, 5), (Sym(("H",)), Sym(("W",)))], ids=["fixed", "open"])
@pytest.mark.parametrize(
    ("window", "strides", "half"),
    [
        *(((size, size), (2, 2), True) for size in range(1, 6)),
        ((3, 3), (1, 1), True),
        ((5,), (4,), True),
        ((2, 3), (3, 3), False),
        ((5, 1), (3, 3), False),
        ((4, 3), (2, 3), False),
    ],
)
def test_transposed_convolutions_that_the_gpu_gets_wrong(write, window, strides, half, space):
    graph = transposed(window, strides, [(0, 0), (0, 1), (1, 1), (2, -1), (-3, 0)], space)
    file = write(graph, compress_f16=half).check(tolerance=2e-3 if half else 1e-5, dynamic_size=4)
    assert "Conv2DTrans" not in file.kinds
    assert_same_outputs(graph, file.artifact.graph, tolerance=2e-3)


@pytest.mark.parametrize(
    ("window", "strides", "half"),
    [((2, 3), (2, 2), False), ((3, 3), (3, 3), True), ((3,), (5,), True), ((2, 6), (3, 3), False)],
)
def test_other_transposed_convolutions_keep_their_layer(write, window, strides, half):
    file = write(transposed(window, strides), compress_f16=half).check(tolerance=2e-3)
    assert file.kinds == ["Conv2DTrans"]


def test_the_usual_upsampling_multiplies_no_inserted_zeros(write):
    file = write(transposed((3, 3), (2, 2), [(0, 1)]), compress_f16=True)
    assert file.kinds == ["Conv2D", "DepthToSpace"]


@pytest.mark.parametrize("exponent", [-5, -3, -2, -1, 1, 3, 4, 7])
def test_a_whole_power_keeps_its_sign(write, exponent):
    g = Sketch()
    x = g.batch(4)
    graph = g.finish(g.unary("power", x, exponent), g.binary("pow", x, float(exponent)))
    write(graph).check([SIGNED], tolerance=1e-6)


@pytest.mark.parametrize("shape", [(4,), (1,)])
def test_a_computed_exponent_keeps_the_sign(write, shape):
    g = Sketch()
    graph = g.finish(g.binary("pow", g.batch(4), g.batch(*shape, name="exponent")))
    exponents = np.float32([[-3, -1, 0.5, 0], [3, -2, 3, -1]])[:, : shape[0]]
    write(graph).check([SIGNED, exponents], tolerance=1e-6)


def test_a_power_that_cannot_lose_its_sign_is_one_layer(write):
    g = Sketch()
    x = g.batch(4)
    file = write(g.finish(g.binary("pow", 2.0, x), g.binary("pow", x, 3.0))).check([SIGNED])
    assert set(file.kinds) == {"Load", "Pow"}


@pytest.mark.parametrize(("strides", "border"), [((1, 1), ["Border2D"]), ((2, 2), [])])
def test_a_pointwise_convolution_is_padded_first(write, strides, border):
    kinds = write(convolution((1, 1), strides), opt_level=2).check().kinds
    assert kinds == [*border, "Conv2D", "Activation"]


@pytest.mark.parametrize("mode", ["reflect", "symmetric"])
@pytest.mark.parametrize("sample", [(4,), (3, 4), (3, Sym(("W",)), 4), (3, 3, 3, 4)])
def test_the_last_axis_is_mirrored_as_the_width(write, mode, sample):
    g = Sketch()
    padded = g.pad(g.batch(*sample), [(0, 0), *[(1, 2)] * len(sample)], mode)
    write(g.finish(padded)).check(dynamic_size=4)


@pytest.mark.parametrize(
    ("graph", "half", "warned"),
    [
        (convolution((3, 3)), True, True),
        (convolution((3, 3), groups=2), True, True),
        (convolution((3, 3)), False, False),
        (convolution((3, 3), (2, 2)), True, False),
        (convolution((3, 2)), True, False),
    ],
)
def test_the_winograd_fault_is_warned_of(write, graph, half, warned):
    warnings = write(graph, compress_f16=half).artifact.warnings
    assert [("Qualcomm" in text, "'conv'" in text) for text in warnings] == [(True, True)] * warned


def owning(kind, window, stride, pad=0):
    tensors = tuple(map(model.to8, (np.ones((*window, 2, 1)), np.ones((1, 1)))))
    fields = {"pad": (pad,) * 4, "stride": (stride, stride), "pool": (0, 0), "tensors": tensors}
    return model.Layer("y", kind, **fields)


@pytest.mark.parametrize(
    ("layer", "half", "message"),
    [
        (owning(Kind.Conv2DTrans, (3, 3), 2), True, "float16 transposed kernel"),
        (owning(Kind.Conv2DTrans, (2, 3), 3), False, "swaps the height and width"),
        (owning(Kind.Conv2D, (1, 1), 1, pad=1), False, "pads of a 1x1"),
        (model.Layer("y", Kind.Activation, Activation.Pow, alpha=3), False, "odd power"),
        (model.Layer("y", Kind.Pow, inputs=("x",)), False, "negative odd power"),
        (model.Layer("y", Kind.Pad2DReflect, pad=(0, 0, 1, 0, 0, 0)), False, "channels"),
        (model.Layer("y", Kind.Pad2DSymmetric, pad=(0, 0, 0, 0, 0, 1)), False, "channels"),
    ],
)
def test_the_simulator_rejects_each_fault(layer, half, message):
    x = np.full((1, 3, 3, 2), -1, np.float32)
    layers = [replace(layer, inputs=("x", *layer.inputs))]
    faulty = model.Model(20, half, {"x": x.shape}, ["y"], [], layers)
    assert np.isfinite(worker.run(faulty, {"x": x})["y"]).all()
    with pytest.raises(model.RejectedError, match=f"layer 'y'.*the GPU.*{message}"):
        worker.run(faulty, {"x": x}, simulator.reject)


@pytest.fixture
def faulty_file(write, monkeypatch):
    """As a kcc that knew nothing of the GPU wrote it."""
    monkeypatch.setattr(BarracudaTarget, "why_illegal", lambda *_: None)
    return write(transposed((2, 3), (3, 3)))


def test_verification_rejects_a_faulty_file(faulty_file):
    artifact, x = faulty_file.artifact, np.ones((1, 3, 4, 2), np.float32)
    with pytest.raises(InputError, match="the GPU swaps"):
        artifact.target.execute(faulty_file.path, artifact.program, [x])


def test_run_gives_the_cpus_result_for_a_faulty_file_and_warns(faulty_file, tmp_path):
    x = np.linspace(-1, 1, 24, dtype=np.float32).reshape(1, 3, 4, 2)
    np.save(tmp_path / "x.npy", x)
    outcome = kcc_command(faulty_file.path, "--run", tmp_path / "x.npy", "-o", tmp_path / "y.npy")
    assert "warning" in outcome.err
    assert "the GPU swaps" in outcome.err
    assert_close([np.load(tmp_path / "y.npy")], evaluate(faulty_file.graph, [x]))
