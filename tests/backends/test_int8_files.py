"""Quantised files in ONNX Runtime and LiteRT: their numbers, their sizes and their kernels."""

from functools import partial

import onnx
import onnxruntime
import pytest

import kcc
from kcc.compiler import ops
from kcc.compiler.ir.types import Sym
from support.engines import Batch
from support.graphs import Sketch, assert_close, sample_inputs
from support.passes import conv
from support.quantized import MODELS, model, outputs_of, run_file, signal, sqnr

each_target = pytest.mark.parametrize("target", ["onnx", "tflite"])
INT8_THROUGHOUT = ["residual", "branches", "signal", "uneven", "shared"]
FLOAT_KERNELS = {"Conv", "FusedConv", "Gemm", "FusedGemm", "MatMul", "Add", "Mul"}


def kinds(artifact):
    return [layer["type"] for layer in artifact.program.layers]


def fused_ops(path):
    """What ONNX Runtime really runs."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = f"{path}.fused.onnx"
    onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return {node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node}


@each_target
@pytest.mark.parametrize("name", MODELS)
def test_int8_is_near_the_model_and_nearer_the_graph(name, target, tmp_path):
    graph, data = model(name)
    artifact = kcc.compile(graph, target, quantize="int8", calibrate=data)
    results = run_file(artifact, tmp_path / "m", data)
    quality = sqnr(results, outputs_of(graph, data))
    assert 28 < quality < sqnr(results, outputs_of(artifact.graph, data))
    assert not artifact.warnings
    if target == "onnx" and name in INT8_THROUGHOUT:
        assert not fused_ops(tmp_path / "m") & FLOAT_KERNELS


@each_target
def test_a_float_output_is_not_rounded_with_the_layer_that_reads_it(target, tmp_path):
    g = Sketch()
    image = g.unary("sin", g.batch(5, 5, 2))
    graph = g.finish(image, conv(g, image))
    data = sample_inputs(graph, batch=16)
    artifact = kcc.compile(graph, target, quantize="int8", calibrate=data)
    assert_close(run_file(artifact, tmp_path / "m", data)[:1], outputs_of(graph, data)[:1])


@each_target
@pytest.mark.parametrize("name", INT8_THROUGHOUT)
def test_int8_ports(name, target, tmp_path):
    graph, data = model(name)
    artifact = kcc.compile(graph, target, quantize="int8", calibrate=data, int8_ports=True)
    ports = artifact.report["inputs"] + artifact.report["outputs"]
    assert all(port["dtype"] == "int8" and port["scale"] > 0 for port in ports)
    assert sqnr(run_file(artifact, tmp_path / "m", data), outputs_of(graph, data)) > 28
    if target == "tflite":
        assert "DEQUANTIZE" not in kinds(artifact)
        assert not artifact.report["quantization"]["in_float"]
        assert artifact.report["builtins"].get("FULLY_CONNECTED", 4) >= 4


@each_target
@pytest.mark.parametrize("name", ["tabular", "attention", "recurrent", "shared"])
def test_weights_alone_shrink_the_file_and_are_exactly_the_graphs(name, target, tmp_path):
    graph, data = model(name, rows=4)
    artifact = kcc.compile(graph, target, quantize="weights")
    results = run_file(artifact, tmp_path / "small", data)
    assert sqnr(results, outputs_of(artifact.graph, data)) > 100
    assert 33 < sqnr(results, outputs_of(graph, data)) < 60
    (plain,) = kcc.compile(graph, target).save(tmp_path / "plain")
    assert (tmp_path / "small").stat().st_size < 0.6 * plain.stat().st_size


@each_target
@pytest.mark.parametrize("name", ["residual", "signal"])
def test_a_graph_that_was_quantised_for_no_target_gets_int8_kernels(name, target, tmp_path):
    graph, data = model(name)
    quantized = kcc.optimize(graph, quantize="int8", calibrate=data)
    artifact = kcc.compile(quantized, target)
    assert sqnr(run_file(artifact, tmp_path / "m", data), outputs_of(quantized, data)) > 45
    if target == "onnx":
        assert not fused_ops(tmp_path / "m") & FLOAT_KERNELS
    else:
        assert kinds(artifact).count("DEQUANTIZE") == 1


@each_target
def test_verify_passes_a_sound_file_and_fails_a_wrong_one(target, monkeypatch):
    graph, data = model("residual", rows=30)
    artifact = kcc.compile(graph, target, quantize="int8", calibrate=iter(data[0]))
    assert f"the written {target} file" in artifact.verify().checked
    module = "onnx.ops" if target == "onnx" else target
    sound = kcc.passes.analysis.int8.int8_bias
    monkeypatch.setattr(f"kcc.backends.{module}.int8.int8_bias", lambda b, *s: sound(b / 2, *s))
    with pytest.raises(kcc.VerificationError, match="writer's output differs"):
        kcc.compile(graph, target, quantize="int8", calibrate=data).verify()


@each_target
@pytest.mark.parametrize(
    ("name", "layer"), [("residual", "^depthwise"), ("shared", "head"), ("signal", "second")]
)
def test_a_spared_layer_between_int8_ones_runs_in_float(name, layer, target, tmp_path):
    graph, data = model(name, rows=20)
    options = {"quantize": "int8", "calibrate": data, "keep_float": layer, "int8_ports": True}
    artifact = kcc.compile(graph, target, **options)
    artifact.save(tmp_path / "m")
    if target == "onnx":
        assert fused_ops(tmp_path / "m") & {"Conv", "FusedConv", "Gemm"}
    else:
        assert "DEQUANTIZE" in kinds(artifact)


def test_open_sizes_are_read_from_the_integers(tmp_path):
    def upsampling(g):
        x = g.feed(g.random.normal(size=(g.rows, 4, 6, 2)), shape=(Sym(("H",)), Sym(("W",)), 2))
        x = g.layer("up", ops.Resize("nearest", (2, 2)), g.conv("first", x, 4))
        op = ops.ConvTranspose((2, 2), ((0, 1),) * 2, (1, 1))
        return [g.layer("last", op, x, g.kernel("last", 3, 3, 4, 2), g.bias("last", 2))]

    graph, data = model(upsampling, rows=20)
    artifact = kcc.compile(graph, "tflite", quantize="int8", calibrate=data, int8_ports=True)
    assert "SHAPE" in kinds(artifact) and "DEQUANTIZE" not in kinds(artifact)
    assert sqnr(run_file(artifact, tmp_path / "m", data), outputs_of(graph, data)) > 28


def test_pixels_reach_int8_without_a_float():
    graph, data = model("pixels")
    artifact = kcc.compile(graph, "tflite", quantize="int8", calibrate=data, int8_ports=True)
    assert artifact.inputs[0].dtype == "uint8" and "DEQUANTIZE" not in kinds(artifact)


def test_micro_is_not_left_to_misread_scales():
    graph, _ = model("shared")
    (lack,) = kcc.compile(graph, "tflite", quantize="weights").report["micro"]["lacks"]
    assert "--batch-size" in lack
    assert not kcc.compile(graph, "tflite", quantize="weights", batch_size=1).report["micro"][
        "lacks"
    ]


MODES = {"weights": {}, "int8": {}, "ports": {"int8_ports": True}}


@pytest.fixture(scope="module", params=["plain", "old", "micro"])
def other_runtime(request, tmp_path_factory):
    batch = Batch("tflite", tmp_path_factory.mktemp(request.param))
    for name in MODELS:
        graph, data = model(partial(signal, length=12) if name == "signal" else name, rows=40)
        for mode, options in MODES.items():
            quantize = "weights" if mode == "weights" else "int8"
            artifact = kcc.compile(
                graph, "tflite", quantize=quantize, calibrate=data, batch_size=40, **options
            )
            batch.add((name, mode), artifact, data, outputs_of(artifact.graph, data))
    return batch.run(request.param)


@pytest.mark.engine
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", MODELS)
def test_without_xnnpack_in_an_old_runtime_and_in_micro(other_runtime, name, mode):
    key = name, mode
    assert not other_runtime.artifacts[key].report["micro"]["lacks"]
    least = 100 if mode == "weights" else 33
    assert sqnr(other_runtime.outputs(key), other_runtime.expected(key)) > least
