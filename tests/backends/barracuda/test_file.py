"""Names, ports, constants and flavours of the file."""

import json
import subprocess
import sys

import numpy as np
import pytest

from kcc.backends.barracuda import simulator
from kcc.compiler import ops
from kcc.compiler.errors import KccError, UnsupportedError, UsageError
from kcc.compiler.ir.types import DType
from kcc.compiler.ir.weights import Parameter, Weight
from support.golden import cases
from support.graphs import Sketch


def dense(g, name, x, units=3):
    return g.layer(name, ops.Linear(), x, g.weight(x.shape[-1], units), g.weight(units))


def test_layers_keep_their_names_and_outputs_take_the_ports(write):
    g = Sketch()
    x = g.batch(4, name="données 😀")
    hidden = dense(g, "hidden", x)
    last = dense(g, "last", hidden)
    for name, value in [("last", last), ("again", last), ("données 😀", x)]:
        g.output(name, value)
    file = write(g.graph).check()
    assert [layer.name for layer in file.model.layers] == [
        "hidden",
        "last",
        "again",
        "données 😀_2",
    ]
    assert file.model.outputs == [port.name for port in file.artifact.outputs]


@pytest.mark.parametrize(
    ("sample", "shape"),
    [
        ((), (-1, 1, 1, 1)),
        ((5,), (-1, 1, 1, 5)),
        ((4, 5), (-1, 1, 4, 5)),
        ((1, 3, 4, 5), (-1, 3, 4, 5)),
        ((2, 3, 4, 5), (1, 1, -1, 1, 2, 3, 4, 5)),
    ],
)
def test_ports_have_four_or_eight_axes(write, sample, shape):
    g = Sketch()
    artifact = write(g.finish(g.unary("tanh", g.batch(*sample)))).check().artifact
    assert artifact.inputs[0].shape == artifact.outputs[0].shape == shape


def test_nine_axes_are_refused(write):
    g = Sketch()
    with pytest.raises(UnsupportedError, match="at most 8 axes"):
        write(g.finish(g.unary("tanh", g.batch(*[2] * 8))))


@pytest.mark.parametrize(
    ("activation", "layers"),
    [
        (ops.Unary("relu"), [("Dense", "Relu")]),
        (ops.Unary("clip", 0, 6), [("Dense", "Relu6")]),
        (ops.Unary("leaky_relu", 0.1), [("Dense", "Linear"), ("Activation", "LeakyRelu")]),
    ],
)
def test_only_activations_without_parameters_fuse(write, activation, layers):
    g = Sketch()
    file = write(g.finish(g.activate(activation, dense(g, "d", g.batch(4)))), opt_level=1).check()
    assert [(layer.kind.name, layer.activation.name) for layer in file.model.layers] == layers


def test_a_load_of_several_holds_what_no_layer_owns(write):
    g = Sketch()
    shapes = {"kernel": (4, 4), "bias": (4,), "floor": (1, 4), "ceiling": (1, 4)}
    load = ops.Load(tuple(g.weight(*shape, name=name) for name, shape in shapes.items()))
    kernel, bias, floor, ceiling = g.add_node(load).results
    y = g.binary("min", g.binary("max", g.linear(g.batch(4), kernel, bias), floor), ceiling)
    assert write(g.finish(y)).check().layer("Load").tensor_names == ("floor", "ceiling")


def test_the_layers_are_described_as_json(write):
    g = Sketch()
    y = g.pad(dense(g, "hidden", g.batch(4)), [(0, 0), (0, 1)], value=-np.inf)
    hidden, border = json.loads(
        json.dumps(write(g.finish(y)).artifact.program.layers, allow_nan=False)
    )
    assert (hidden["name"], hidden["type"], hidden["inputs"]) == ("hidden", "Dense", ["x"])
    assert hidden["tensors"][0] == {"name": "hidden/kernel", "shape": [4, 1, 1, 3]}
    assert border["attributes"] == {"pad": [0, 0, 0, 0, 0, 1], "beta": "-inf"}


def test_float16_halves_the_file(write):
    g = Sketch()
    graph = g.finish(dense(g, "d", g.batch(100), 100))
    full = write(graph).path.stat().st_size
    assert write(graph, compress_f16=True).check(tolerance=2e-3).path.stat().st_size < 0.51 * full


@pytest.mark.parametrize("opt_level", [0, 2])
def test_float16_keeps_indices_epsilons_and_fills_exact(write, opt_level):
    g = Sketch()
    x = g.batch(70_001)
    picked = g.take(x, [70_000, 2049, 65_537, 1], 1)
    fills = np.float32([[0, -1e9, 123_457, 0.5]])
    nothing = g.times(picked, 0.0)
    results = picked, g.unary("log", g.plus(nothing, 1e-12)), g.plus(nothing, fills)
    graph = g.finish(*results, g.linear(nothing, g.weight(4, 2)))
    file = write(graph, compress_f16=True, opt_level=opt_level)
    assert file.check(tolerance=1e-7).model.half


def test_a_weight_beyond_float16_is_named(write):
    g = Sketch()
    huge = Weight((1, 1), lambda: np.full((1, 1), 1e6), name="gain/kernel", parameter=Parameter())
    with pytest.raises(KccError, match="gain/kernel"):
        write(g.finish(g.linear(g.batch(1), huge)), compress_f16=True)


def test_version_16(write):
    g = Sketch()
    graph = g.finish(g.add(ops.Gather(0), g.weight(4, 2), g.batch(3, dtype=DType.INT32)))
    assert write(graph).model.version == 20
    assert write(graph, format_version=16).check().model.version == 16
    with pytest.raises(UsageError, match="version 16 has no float16"):
        write(graph, format_version=16, compress_f16=True)
    with pytest.raises(UsageError, match="16 or 20"):
        write(graph, format_version=19)


def test_a_compile_does_not_import_the_simulator(tmp_path):
    model, output = cases("keras3/*", tag="core")[0].model, tmp_path / "m.nn"
    script = (
        "import sys, kcc; kcc.compile(sys.argv[1], 'barracuda').save(sys.argv[2]);"
        "sys.exit(any('simulator' in name for name in sys.modules))"
    )
    subprocess.run([sys.executable, "-c", script, model, output], check=True)
    assert simulator.recognizes(output)
