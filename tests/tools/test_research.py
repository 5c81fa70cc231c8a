"""The library as a researcher uses it. Only public names of kcc appear here."""

import json
import runpy
from dataclasses import dataclass, replace

import numpy as np
import onnxruntime
import pytest

import kcc
from kcc import ops
from support.cli import DIGITS, EXAMPLES, RECORDING, kcc_command
from support.golden import case_named
from support.graphs import assert_close, sample_inputs

IMAGES, SCORES = (np.load(RECORDING)[key] for key in ("in_0", "out_0"))


@dataclass(frozen=True)
class Counted(kcc.Op):
    calls = []  # noqa: RUF012

    def infer(self, x):
        return x

    def evaluate(self, x):
        self.calls.append(x)
        return x + 1


def scratch(*shape):
    b = kcc.Builder(kcc.Graph(), ("layer",))
    return b, b.input("x", (kcc.BATCH, *shape))


def test_several_layers_come_from_one_evaluation():
    b, x = scratch(2)
    first = b.add(Counted(), x, name="first")
    b.output("y", b.add(ops.Unary("neg"), first, name="second"))
    Counted.calls.clear()
    found = kcc.run(b.graph, [[1.0, 2.0]], layer=["second", "first", "x"])
    assert {name: array.tolist() for name, array in found.items()} == {
        "second": [[-2, -3]],
        "first": [[2, 3]],
        "x": [[1, 2]],
    }
    assert len(Counted.calls) == 1


def test_the_logits_are_in_reach():
    found = kcc.run(DIGITS, IMAGES, layer=["scores", "%scores", "scores/softmax"])
    powers = np.exp(found["%scores"])
    softmax = powers / powers.sum(1, keepdims=True)
    assert_close([softmax, found["scores"], found["scores/softmax"]], [SCORES] * 3)


@pytest.mark.parametrize("name", ["keras3/lstm", "keras1/resnet"])
def test_every_printed_name_can_be_run(name):
    graph = case_named(name).compile("barracuda").graph
    lines = [line for line in str(graph).splitlines() if line.startswith("  %")]
    printed = [word for line in lines for word in line.split(" = ")[0].strip().split(", ")]
    found = kcc.run(graph, *sample_inputs(graph), layer=printed)
    ranks = [x.rank for node in graph.nodes() for x in node.results]
    assert [found[word].ndim for word in printed] == ranks


def test_a_quoted_name_and_a_folded_layers_node_can_be_run():
    b, x = scratch(1)
    b.output("y", b.add(ops.Unary("neg"), x, name="a b"))
    assert kcc.run(b.graph, [[2.0]], layer='%"a b"') == -2
    folded = kcc.optimize(kcc.load(DIGITS))
    with pytest.raises(kcc.UsageError, match="ask for the node '%conv'"):
        kcc.run(folded, IMAGES, layer=["conv"])
    assert_close([kcc.run(folded, IMAGES, layer="%conv")], [kcc.run(DIGITS, IMAGES, layer="norm")])


def test_the_summary_is_data_and_has_activation_memory():
    rows = {row.name: row for row in kcc.summary(DIGITS)}
    assert rows["conv"] == ("conv", "Conv2D", ((None, 8, 8, 16),), 144, 9216, 8 * 8 * 16 * 4)
    reported = json.loads(kcc_command(DIGITS, "--report", "-").out)["layers"]
    assert [(x["name"], x["activation_bytes"]) for x in reported] == [
        (row.name, row.activation_bytes) for row in rows.values()
    ]
    assert "4.0 KiB" in kcc_command(DIGITS).out
    dynamic = next(
        r for r in kcc.summary(case_named("keras1/conv2d-dynamic").model) if r.parameters
    )
    assert (dynamic.multiply_adds, dynamic.activation_bytes) == (None, None)


def test_a_graph_from_scratch_runs_on_a_real_runtime():
    b = kcc.Builder(kcc.Graph(), ("hidden",))
    kernel = np.arange(6.0).reshape(3, 2)
    x = b.input("x", (None, None, 3), "float32")
    b.output("y", b.linear(x, kcc.Weight.of(kernel, name="hidden/kernel")))
    assert x.shape[0] == kcc.BATCH and isinstance(x.shape[1], kcc.Sym)
    assert [(row.name, row.parameters) for row in kcc.summary(b.graph)] == [("hidden", 6)]
    kcc.compile(b.graph, "onnx").save("m.onnx")
    data = np.ones((2, 5, 3), np.float32)
    assert_close(onnxruntime.InferenceSession("m.onnx").run(None, {"x": data}), [data @ kernel])


MISTAKES = {
    "expected shape": lambda b, x: b.linear(x, np.ones((5, 2))),
    "a kernel is": lambda b, x: b.linear(x, np.ones(3)),
    "do not broadcast": lambda b, x: b.plus(x, np.ones(4)),
    "cannot take 1 operands": lambda b, x: b.add(ops.Linear(), x),
    "an op is an instance": lambda b, x: b.add(ops.Flatten, x),
    "do not fit": lambda b, x: b.add(ops.Conv((1,), "same", (1,)), x, np.ones(3), np.ones(3)),
    "no function": lambda b, x: b.unary("rellu", x),
    "out of range": lambda b, x: b.reduce("sum", x, [2]),
    "another graph": lambda b, x: b.plus(x, scratch(3)[1]),
    "cannot be float64": lambda b, x: b.constant(kcc.Weight.of([1.0], np.float64)),
    "a size is": lambda b, x: b.input("z", (-1, 3)),
    "an input is one of": lambda b, x: b.input("z", (3,), "float64"),
    "nothing to concatenate": lambda b, x: b.concat([], 1),
    "not a constant": lambda b, x: b.graph.set_weight(x, np.ones(3)),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_type_error_in_the_builder_is_a_kcc_error(words):
    with pytest.raises(kcc.KccError, match=words):
        MISTAKES[words](*scratch(3))


def test_a_type_error_in_a_pass_names_the_pass_and_the_op():
    def misfit(graph):
        kcc.Builder(graph).linear(graph["scores"].result, np.ones((3, 3)))

    with pytest.raises(kcc.InternalError, match=r"'misfit' failed: .* in Linear\(%scores: f32"):
        kcc.optimize(kcc.load(DIGITS), add_passes=[misfit])


def test_a_graph_needs_an_output():
    with pytest.raises(kcc.UsageError, match=r"Builder\.output"):
        kcc.compile(scratch(3)[0].graph, "onnx")


def test_a_weight_of_a_new_shape_gives_new_types_under_the_old_names():
    graph = kcc.load(DIGITS)
    names, logits = [n.name for n in graph.nodes()], kcc.run(graph, IMAGES, layer="%scores")
    _, kernel, bias = graph["scores"].operands
    assert graph.set_weight(kernel, kernel.weight.read()[:, :2]).weight.trainable
    with pytest.raises(kcc.UsageError, match=r"not sound: <Linear 'scores'>: expected shape"):
        kcc.compile(graph, "onnx")
    graph.set_weight(bias, bias.weight[:2])
    assert [node.name for node in graph.nodes()] == names
    assert graph.outputs[0].value.shape == (kcc.BATCH, 2)
    assert_close([kcc.run(graph, IMAGES, layer="%scores")], [logits[:, :2]])
    graph.save("pruned.kcc")
    for each in (graph, "pruned.kcc"):
        assert kcc.summary(each)[-1] == ("scores", "Dense", ((None, 2),), 514, 512, 8)


def test_a_weight_can_be_changed_a_thousand_times():
    b, x = scratch(1)
    constant = b.constant(np.zeros((1, 1)))
    b.output("y", b.plus(x, constant))
    for _ in range(1000):
        constant = b.graph.set_weight(constant, constant.weight + 1)
    assert kcc.run(b.graph, [[0.0]]) == 1000


def test_a_reshape_does_not_hide_a_new_size_in_the_batch():
    b, x = scratch(3)
    y = b.linear(x, np.ones((3, 8)), np.ones(8))
    folded = b.reshape(y, (kcc.BATCH, 2, 4))
    b.output("y", folded)
    for position, shape in ((1, (3, 4)), (2, (4,))):
        b.graph.set_operand(y.node, position, b.constant(np.ones(shape)))
    with pytest.raises(kcc.UsageError, match=r"cannot reshape f32\[N,4\] to f32\[N,2,4\]"):
        kcc.run(b.graph, np.ones((2, 3)))
    b.graph.set_op(folded.node, replace(folded.op, shape=(-1, 2, 2)))
    assert kcc.run(b.graph, np.ones((2, 3))).shape == (2, 2, 2)


def test_a_value_can_be_replaced_by_a_function_of_itself():
    graph = kcc.load(DIGITS)
    relu, b = graph["relu"].result, kcc.Builder(graph)
    graph.replace(relu, b.plus(b.times(relu, 2.0), relu))
    pooled = [kcc.run(each, IMAGES, layer="pool") for each in (graph, DIGITS)]
    assert_close(pooled[:1], [3 * pooled[1]])


def test_low_rank_factors_can_be_trained():
    @kcc.rule(root=ops.Linear)
    def factor(op, b, x, kernel, bias):
        u, s, v = np.linalg.svd(kernel.weight.read(), full_matrices=False)
        left, right = (
            kcc.Weight.of(data, name=f"{b.node.layer}/{name}", trainable=True)
            for name, data in (("u", u * s), ("v", v))
        )
        return b.linear(b.add(op, x, left, kcc.Weight.zeros(len(s))), right, bias)

    @kcc.graph_pass("low-rank", preserves_training=True)
    def low_rank(graph, context):
        context.rewrite(graph, [factor], once=True)

    graph = kcc.optimize(kcc.load(DIGITS), add_passes=["low-rank"], train=True)
    assert_close([kcc.run(graph, IMAGES, layer="scores")], [SCORES])
    assert kcc.summary(graph)[-1].parameters == 256 * 10 + 10 * 10 + 10
    linears = [node for node in graph.nodes() if isinstance(node.op, ops.Linear)]
    assert [node.operands[1].weight.trainable for node in linears] == [True, True]
    assert kcc.compile(graph, "caffe", train=True).save("out")


def without_filters(graph, pruned):
    """The whole graph, with the channels that `pruned` lacks silenced where they are read."""
    conv = graph["conv"].operands[1].weight.read().reshape(-1, 16).T.tolist()
    kept = pruned["conv"].operands[1].weight.read().reshape(9, -1).T.tolist()
    alive = np.tile([each in kept for each in conv], 16)[:, None]
    kernel = graph["scores"].operands[1]
    graph.set_weight(kernel, kernel.weight * alive)
    return graph


def test_channel_pruning_removes_just_the_chosen_filters():
    runpy.run_path(EXAMPLES / "prune_channels.py")
    pruned = kcc.optimize(kcc.load(DIGITS), add_passes=["prune-channels"], train=True)
    expected = kcc.run(without_filters(kcc.load(DIGITS), pruned), IMAGES)
    assert_close([kcc.run(pruned, IMAGES)], [expected])
    assert kcc.run(pruned, IMAGES, layer="norm").shape == (16, 8, 8, 12)
    assert sum(row.parameters for row in kcc.summary(pruned)) == 9 * 12 + 4 * 12 + 192 * 10 + 10


def test_the_pruning_example_ends_in_a_keras_file(capsys):
    example = runpy.run_path(EXAMPLES / "prune_channels.py")
    example["main"](DIGITS, "pruned.keras")
    assert "pruned: 2,086 parameters" in capsys.readouterr().out
    rows = kcc.summary("pruned.keras")
    assert [row[:2] for row in rows] == [row[:2] for row in kcc.summary(DIGITS)]
    assert sum(row.parameters for row in rows) == 2086
    pruned = kcc.optimize(kcc.load(DIGITS), add_passes=["prune-channels"], train=True)
    assert_close([kcc.run("pruned.keras", IMAGES)], [kcc.run(pruned, IMAGES)])


def test_a_target_has_options_of_its_own():
    @dataclass(frozen=True)
    class Options:
        greeting: str = kcc.flag("hello", "what the file says")

    @kcc.target("note", suffix=".note", options=Options)
    class Note(kcc.Target):
        def why_illegal(self, node):
            return None

        def emit(self, graph):
            assert isinstance(self.settings, kcc.Settings)
            text = self.settings.options.greeting
            return kcc.Program([], [], lambda destination: destination.write_text("", text))

    assert kcc.compile(DIGITS, "note", greeting="hi").save("a.note")[0].read_text() == "hi"
    kcc_command(DIGITS, "-o", "b.note", "--greeting", "ho")
    assert np.loadtxt("b.note", str) == "ho"
