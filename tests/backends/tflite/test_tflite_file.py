"""What is in the file and in the report, read back with LiteRT's own schema."""

import json
import subprocess
import sys

import pytest
from ai_edge_litert import schema_py_generated as official
from ai_edge_litert.interpreter import Interpreter

import kcc
from kcc.backends.tflite import schema
from kcc.backends.tflite.target import TfliteTarget
from kcc.compiler import ops
from kcc.compiler.ir.interpreter import evaluate
from support.cli import DIGITS, ROOT
from support.golden import case_named, cases
from support.graphs import Sketch, assert_close, sample_inputs
from support.op_graphs import CELLS, recurrent_layer
from support.tflite_graphs import FIXED, OPEN


def saved(artifact, tmp_path):
    (path,) = artifact.save(tmp_path / "m.tflite")
    return path


def read(artifact, tmp_path):
    return official.ModelT.InitFromPackedBuf(saved(artifact, tmp_path).read_bytes())


def kinds(artifact):
    return [layer["type"] for layer in artifact.program.layers]


def test_the_codes_are_those_of_the_schema():
    for kind, builtin in schema.BUILTINS.items():
        assert builtin.code == getattr(official.BuiltinOperator, kind)
    for name, code in schema.TYPES.items():
        assert code == getattr(official.TensorType, name.upper())


@pytest.mark.parametrize(("batch", "signature"), [(None, [-1, 8, 8, 1]), (5, [5, 8, 8, 1])])
def test_the_signature_has_kerass_ports(batch, signature, tmp_path):
    path = saved(kcc.compile(DIGITS, "tflite", batch_size=batch), tmp_path)
    interpreter = Interpreter(str(path))
    ports = {"inputs": ["image"], "outputs": ["scores"]}
    assert interpreter.get_signature_list() == {"serving_default": ports}
    (image,) = interpreter.get_input_details()
    assert (list(image["shape_signature"]), image["shape"][0]) == (signature, batch or 1)


def test_an_input_and_an_output_may_share_a_name():
    g = Sketch()
    g.output("x", g.unary("exp", g.batch(2)))
    artifact = kcc.compile(g.graph, "tflite")
    assert [port.name for port in (*artifact.inputs, *artifact.outputs)] == ["x", "x"]
    assert "the written tflite file" in kcc.verify(artifact).checked


def conv(groups, fan_in, dilation=1):
    op = ops.Conv((1, 1), ((0, 0), (0, 0)), (dilation,) * 2, groups)
    return lambda g, x: g.add(op, x, g.weight(2, 2, fan_in, 4), g.weight(4))


@pytest.mark.parametrize(
    ("build", "versions"),
    [
        (conv(1, 4, dilation=2), {"CONV_2D": 1}),
        (conv(2, 2), {"CONV_2D": 6}),
        (conv(4, 1), {"DEPTHWISE_CONV_2D": 1}),
        (conv(4, 1, dilation=2), {"DEPTHWISE_CONV_2D": 2}),
        (lambda g, x: g.linear(x, g.weight(4, 2)), {"FULLY_CONNECTED": 5}),
        (
            lambda g, x: g.add(ops.Linear(3), x, g.weight(64, 2), g.weight(2)),
            {"FULLY_CONNECTED": 1},
        ),
        (lambda g, x: g.add(ops.Resize("nearest", (2, 2)), x), {"RESIZE_NEAREST_NEIGHBOR": 1}),
        (lambda g, x: g.add(ops.Resize("linear", (2, 2)), x), {"RESIZE_BILINEAR": 3}),
    ],
)
def test_each_operator_has_the_lowest_true_version(build, versions, tmp_path):
    g = Sketch()
    artifact = kcc.compile(g.finish(build(g, g.batch(4, 4, 4))), "tflite")
    assert artifact.report["builtins"] == versions
    assert [code.version for code in read(artifact, tmp_path).operatorCodes] == [*versions.values()]


def is_split(artifact, tmp_path):
    """Whether XNNPACK leaves some of the graph to the plain kernels."""
    interpreter = Interpreter(str(saved(artifact, tmp_path)))
    interpreter.allocate_tensors()
    operators = interpreter._get_ops_details()
    parts = [op for op in operators if op["op_name"] == "DELEGATE"]
    graph = read(artifact, tmp_path).subgraphs[0]
    is_whole = len(parts) == 1 and set(parts[0]["outputs"]) == set(graph.outputs)
    return not (is_whole and set(graph.inputs) <= set(parts[0]["inputs"]))


def residual_stem(g, x):
    y = g.unary("relu", g.plus(x, conv(1, 4)(g, g.pad(x, [(0, 0), (1, 0), (1, 0), (0, 0)]))))
    return g.add(ops.Pool("max", (3, 3), (2, 2), ((1, 1), (1, 1))), y)


def upsampling(g, x):
    op = ops.ConvTranspose((2, 2), ((0, 1), (0, 1)), (1, 1))
    return g.add(op, x, g.weight(3, 3, 4, 2), g.weight(2))


@pytest.mark.parametrize("batch", [None, 1])
@pytest.mark.parametrize(
    "build",
    [
        residual_stem,
        upsampling,
        lambda g, x: g.concat([x] * 6, 3),
        lambda g, x: g.add(ops.Tile((1, 2, 1, 1)), x),
        lambda g, x: g.add(ops.Pool("mean", (1, 1), (2, 2), ((0, 0), (0, 0))), x),
        lambda g, x: g.add(ops.Normalize((3,), 1e-3), x, *[g.weight(1, 1, 1, 4)] * 2),
        lambda g, x: g.unary("gelu", g.add(ops.Attention(0.5), x, x, x)),
        lambda g, x: g.binary("pow", g.unary("selu", x), 3.0),
    ],
)
def test_xnnpack_takes_the_whole_graph(build, batch, tmp_path):
    g = Sketch()
    graph = g.finish(g.unary("tanh", build(g, g.unary("sigmoid", g.batch(4, 4, 4)))))
    assert not is_split(kcc.compile(graph, "tflite", batch_size=batch), tmp_path)


def test_a_graph_that_xnnpack_must_split_is_told_apart(tmp_path):
    g = Sketch()
    y = g.unary("tanh", g.add(ops.CumSum(1), g.unary("tanh", g.batch(4))))
    assert is_split(kcc.compile(g.finish(y), "tflite"), tmp_path)


def test_a_stack_of_1d_convolutions_has_no_operator_between_them():
    g = Sketch()
    x = g.batch(9, 2)
    for _ in range(2):
        x = g.unary(
            "relu", g.add(ops.Conv((1,), ((1, 1),), (1,)), x, g.weight(3, 2, 2), g.weight(2))
        )
    assert kinds(kcc.compile(g.finish(x), "tflite")) == ["RESHAPE", "CONV_2D", "CONV_2D", "RESHAPE"]


@pytest.mark.parametrize(
    ("cell", "steps", "expected"),
    [
        (ops.LstmCell(), 9, {"UNIDIRECTIONAL_SEQUENCE_LSTM"}),
        (ops.LstmCell(), 1, set()),
        (CELLS["lstm"], 9, {"WHILE"}),
        (CELLS["gru"], 9, {"WHILE"}),
        (CELLS["gru"], 2, set()),
    ],
)
def test_the_form_of_a_recurrence(cell, steps, expected):
    g = Sketch()
    artifact = kcc.compile(g.finish(*recurrent_layer(g, g.batch(steps, 2), cell)), "tflite")
    assert {"UNIDIRECTIONAL_SEQUENCE_LSTM", "WHILE"} & set(kinds(artifact)) == expected


@pytest.mark.parametrize("name", ["fused_lstm", "open_length"])
def test_no_state_outlives_a_call(name, tmp_path):
    graph = (FIXED | OPEN)[name]()
    artifact = kcc.compile(graph, "tflite")
    call = Interpreter(str(saved(artifact, tmp_path))).get_signature_runner()
    for seed, (batch, steps) in enumerate([(1, 5), (1, 5), (3, 8), (3, 8), (2, 4)]):
        inputs = sample_inputs(graph, batch, steps, seed)
        results = call(**{port.name: x for port, x in zip(graph.inputs, inputs, strict=True)})
        assert_close([results[port.name] for port in graph.outputs], evaluate(graph, inputs))


@pytest.mark.parametrize("case", cases("*stateful*"), ids=str)
def test_state_ports(case):
    artifact = case.compile("tflite", stateful=True)
    states = [
        [port.state for port in side if port.state] for side in (artifact.inputs, artifact.outputs)
    ]
    assert states[0] == states[1] != []
    assert "the written tflite file" in kcc.verify(artifact).checked


@pytest.mark.parametrize("cell", [ops.LstmCell(), CELLS["gru_after"]], ids=["fused", "loop"])
def test_float16_halves_the_file(cell, tmp_path):
    g = Sketch()
    y = recurrent_layer(g, g.times(g.batch(6, 64), 0.1), cell, units=96)[0]
    graph = g.finish(g.linear(y, g.weight(96, 64)))
    full, half = (kcc.compile(graph, "tflite", compress_f16=f16) for f16 in (False, True))
    assert saved(half, tmp_path).stat().st_size < 0.53 * saved(full, tmp_path).stat().st_size
    assert half.report["micro"]["lacks"] == ["DEQUANTIZE of float16"]
    assert "the written tflite file" in kcc.verify(half).checked


def test_a_huge_file_has_its_weights_outside_the_flatbuffer(monkeypatch, tmp_path):
    monkeypatch.setattr(TfliteTarget, "flatbuffer_limit", 1000)
    artifact = kcc.compile(DIGITS, "tflite")
    assert all(
        b.data is None and b.offset % 16 == 0 < b.size for b in read(artifact, tmp_path).buffers[1:]
    )
    assert artifact.report["micro"]["lacks"] == ["files of over 2 GiB"]
    assert "the written tflite file" in kcc.verify(artifact).checked


def test_a_fixed_batch_chooses_what_micro_has():
    g = Sketch()
    graph = g.finish(g.unary("gelu", g.batch(4)))
    assert kcc.compile(graph, "tflite").report["micro"] == {"register": [], "lacks": ["GELU"]}
    assert kcc.compile(graph, "tflite", batch_size=1).report["micro"]["lacks"] == []


def test_any_power_has_a_form_for_micro():
    artifact = kcc.compile(FIXED["powers"](), "tflite", opt_level=0, batch_size=2)
    assert artifact.report["micro"]["lacks"] == []
    assert "the written tflite file" in kcc.verify(artifact).checked


def test_micro_lacks_open_sizes():
    report = kcc.compile(OPEN["open_image"](), "tflite", batch_size=1).report
    assert "open sizes" in report["micro"]["lacks"]


def test_the_docs_show_the_real_report():
    shown = (ROOT / "docs/targets/tflite.md").read_text().split("```json")[1].split("```")[0]
    report = kcc.compile(DIGITS, "tflite", batch_size=1).report
    assert json.loads(shown) == {key: report[key] for key in ("builtins", "micro")}


def test_the_same_model_gives_the_same_bytes(tmp_path):
    first, second = (
        saved(case_named("keras3/gru").compile("tflite"), tmp_path).read_bytes() for _ in "ab"
    )
    assert first == second


def test_verifying_prints_nothing_of_literts(tmp_path):
    words = [DIGITS, "--target", "tflite", "--verify", "--quiet", "-o", tmp_path / "m.tflite"]
    done = subprocess.run([sys.executable, "-m", "kcc", *words], capture_output=True, check=True)
    assert (done.stdout, done.stderr) == (b"", b"")


def test_verifying_without_litert_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert.interpreter", None)
    with pytest.raises(kcc.UsageError, match="'verify' extra"):
        kcc.verify(kcc.compile(DIGITS, "tflite"))
