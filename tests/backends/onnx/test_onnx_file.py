"""The file as a whole: its ports, its options, and how weights are stored."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import kcc
from kcc.backends.onnx import schema
from kcc.backends.onnx.target import OnnxTarget
from kcc.compiler import ops
from kcc.compiler.errors import InternalError, UsageError
from kcc.compiler.ir.types import DType, Sym
from kcc.compiler.ir.weights import Weight
from support.graphs import Sketch
from support.onnx_files import NEWEST_OPSET, compiled, op_types

SAME = ops.Conv((1, 1), ((1, 1), (1, 1)), (1, 1))


def small_cnn(side=6):
    g = Sketch()
    x = g.add(SAME, g.batch(side, side, 3), g.weight(3, 3, 3, 16), g.weight(16))
    x = g.add(ops.Pool("max", (2, 2), (2, 2), ((0, 0), (0, 0))), g.unary("relu", x))
    return g, g.plus(x, g.add(SAME, x, g.weight(3, 3, 16, 16), g.weight(16)))


def sizes(port):
    return [dim.dim_param or dim.dim_value for dim in port.type.tensor_type.shape.dim]


def test_ports_keep_keras_layout_and_the_inside_is_channels_first():
    g, y = small_cnn(Sym(("side",)))
    model = compiled(g.finish(y))
    assert op_types(model) == ["Transpose", "Conv", "Relu", "MaxPool", "Conv", "Add", "Transpose"]
    assert sizes(model.graph.input[0]) == ["batch", "side", "side", 3]
    assert (model.opset_import[0].version, model.ir_version) == (15, 8)


def test_channels_first_ports_need_no_transpose():
    g, y = small_cnn()
    graph = g.finish(y)
    assert "Transpose" not in op_types(compiled(graph, channels_first_ports=True))
    artifact = kcc.compile(graph, "onnx", channels_first_ports=True)
    assert (artifact.inputs[0].axes, artifact.inputs[0].shape) == ((0, 3, 1, 2), (-1, 3, 6, 6))


def test_squeeze_and_excite_needs_no_reshape():
    g, x = small_cnn()
    pooled = g.reshape(g.reduce("mean", x, (1, 2)), (-1, 1, 1, 16))
    gate = g.add(SAME, pooled, g.weight(3, 3, 16, 16), g.weight(16))
    model = compiled(g.finish(g.reduce("mean", g.times(x, gate), (1, 2))), opt_level=2)
    assert op_types(model)[6:] == [
        "GlobalAveragePool",
        "Conv",
        "Mul",
        "GlobalAveragePool",
        "Flatten",
    ]


def test_fixed_batch_size():
    g, y = small_cnn()
    graph = g.finish(y)
    model = compiled(graph, batch_size=3)
    assert [sizes(port)[0] for port in (*model.graph.input, *model.graph.output)] == [3, 3]
    assert kcc.compile(graph, "onnx", batch_size=3).outputs[0].shape == (3, 3, 3, 16)


def test_every_port_has_a_name_of_its_own():
    g = Sketch()
    x = g.batch(2, name="y", dtype=DType.INT32)
    twice = g.layer("y1", ops.Cast(DType.FLOAT32), x)
    g.output("", g.constant(np.ones(2, np.float32)))
    g.output("bad \udc80", x)
    model = compiled(g.finish(twice, twice))
    assert [port.name for port in model.graph.input] == ["y"]
    assert [port.name for port in model.graph.output][1:] == ["bad \\udc80", "y_2", "y1"]


def test_a_shared_weight_is_stored_once():
    g = Sketch()
    kernel, bias = g.weight(3, 3, 2, 2), g.weight(2)
    x = g.add(SAME, g.add(SAME, g.batch(4, 4, 2), kernel, bias), kernel, bias)
    assert len(compiled(g.finish(x)).graph.initializer) == 2


def test_float16_weights_are_widened_by_casts():
    g, y = small_cnn()
    steps = g.reshape(y, (-1, 9, 16))
    weights = g.weight(16, 64, low=-0.1, high=0.1), g.weight(16, 64), g.weight(64)
    graph = g.finish(g.add(ops.Recurrent(ops.LstmCell()), steps, *weights))
    model = compiled(graph, tolerance=0.02, compress_f16=True)
    large = [tensor for tensor in model.graph.initializer if np.prod(tensor.dims) > 400]
    assert [tensor.data_type for tensor in large] == [onnx.TensorProto.FLOAT16] * 4


def test_large_weights_are_read_only_when_written():
    reads = []
    kernel = Weight((200, 200), lambda: reads.append(1) or np.ones((200, 200)))
    g = Sketch()
    artifact = kcc.compile(g.finish(g.linear(g.batch(200), kernel)), "onnx", opt_level=0)
    assert artifact.report["opset"] == 15
    assert not reads


@pytest.mark.parametrize("forced", [False, True])
def test_external_data(tmp_path, monkeypatch, forced):
    if not forced:
        monkeypatch.setattr(OnnxTarget, "single_file_limit", 10_000)
    g, y = small_cnn()
    graph = g.finish(y)
    compiled(graph, external_data=forced)
    files = kcc.compile(graph, "onnx", external_data=forced).save(tmp_path / "net.onnx")
    assert [file.name for file in files] == ["net.onnx", "net.onnx.data"]
    end = 0
    for tensor in onnx.load(files[0], load_external_data=False).graph.initializer:
        if place := {entry.key: entry.value for entry in tensor.external_data}:
            assert (place["location"], int(place["offset"])) == ("net.onnx.data", end)
            end += int(place["length"])
    assert end == files[1].stat().st_size == 4 * 9 * 16 * (3 + 16)


def test_the_listing_describes_the_nodes():
    g = Sketch()
    y = g.layer("dense", ops.Linear(), g.batch(2), g.weight(2, 3), g.weight(3, name="b"))
    (layer,) = kcc.compile(g.finish(y), "onnx").program.layers
    assert (layer["type"], layer["inputs"]) == ("Gemm", ["x"])
    assert layer["tensors"] == [{"name": "w", "shape": [2, 3]}, {"name": "b", "shape": [3]}]


@pytest.mark.parametrize("opset", [8, 99, "15"])
def test_bad_opset(opset):
    with pytest.raises(UsageError, match="--opset must be 9 to"):
        kcc.compile("unread.h5", "onnx", opset=opset)


def test_running_without_onnxruntime_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    g, y = small_cnn()
    with pytest.raises(UsageError, match="install onnxruntime"):
        compiled(g.finish(y))


def test_a_compile_does_not_import_onnx(tmp_path):
    g, y = small_cnn()
    g.finish(y).save(tmp_path / "net.kcc")
    code = "import sys, kcc; kcc.compile('net.kcc', 'onnx').save('x'); print('onnx' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path) == b"False\n"


def test_the_schema_agrees_with_the_onnx_package():
    for opset in range(9, NEWEST_OPSET + 1):
        imports = [onnx.helper.make_opsetid("", opset)]
        assert schema.ir_version(opset) == onnx.helper.find_min_ir_version_for(imports)
    for dtype in map(np.dtype, "?bBhHiIqQefd"):
        assert schema.element_type(dtype) == onnx.helper.np_dtype_to_tensor_dtype(dtype)


def test_verifying_runs_the_checker(monkeypatch):
    monkeypatch.setattr(schema, "INTS", schema.FLOATS)
    g, y = small_cnn()
    with pytest.raises(InternalError, match="ONNX's checker rejects the graph"):
        kcc.compile(g.finish(y), "onnx").verify()


def test_the_options_import_nothing_heavy():
    code = "import sys, kcc.backends.onnx; print({'onnx', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("also_an_output", "expected"),
    [(False, ["Transpose", "BatchNormalization", "Conv"]), (True, ["Mul", "Add", "Transpose"])],
)
def test_input_scaling_is_done_channels_first(also_an_output, expected):
    g = Sketch()
    x = g.add(ops.ChannelAffine(3), g.batch(5, 5, 3), g.weight(3), g.weight(3))
    y = g.add(SAME, x, g.weight(3, 3, 3, 4), g.weight(4))
    assert op_types(compiled(g.finish(y, *[x] * also_an_output), opt_level=2))[:3] == expected
