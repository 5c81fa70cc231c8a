"""`--add-pass`, the order of `--passes`, rules applied once, and observers."""

import json

import numpy as np
import pytest

import kcc
from kcc import ops
from support.cli import DIGITS, EXAMPLES, RECORDING, kcc_command
from support.graphs import assert_close

IMAGES = np.load(RECORDING)["in_0"]
PRUNE = ("--plugin", EXAMPLES / "prune.py")


def passes_of(*words):
    outcome = kcc_command(DIGITS, *PRUNE, "-o", "m.onnx", "--report", "-", *words)
    return [record["name"] for record in json.loads(outcome.out)["passes"]]


@pytest.mark.parametrize(
    ("added", "before"),
    [("prune", "canonicalize"), ("prune@trim", "trim"), ("prune@legalize", "legalize")],
)
def test_an_added_pass_joins_the_levels_own(added, before):
    names = passes_of()
    names.insert(names.index(before) + 1, "prune")
    assert passes_of("--add-pass", added, "--verify") == names


def test_added_passes_keep_their_order_and_may_follow_each_other():
    seen = []
    first, second, third = (kcc.Pass(name, lambda graph: None) for name in "abc")
    kcc.optimize(
        kcc.load(DIGITS),
        add_passes=[(first, "lower"), (second, "lower"), (third, "b")],
        observe=lambda record, _: seen.append(record.name),
    )
    assert seen[:4] == ["a", "b", "c", "insert-input"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("prnue",), "did you mean 'prune'"),
        (("prune@trm",), "did you mean 'trim'"),
        (("prune@cse", "-O1"), "cannot be added after cse: it runs only with -O2"),
        (("prune@legalize",), "it needs a --target"),
        (("prune", "--train"), "does not preserve training"),
        (("prune@plan-layers", "--target", "kerasify"), "settles what is written"),
    ],
)
def test_a_pass_that_cannot_be_added_says_why(words, message):
    assert message in kcc_command(DIGITS, *PRUNE, "--add-pass", *words, status=2).err


def test_a_pass_after_the_layout_must_leave_the_graph_legal():
    def add_erf(graph):
        logits = graph["scores"].result
        graph.replace(logits, kcc.Builder(graph, ("scores",)).unary("erf", logits))

    with pytest.raises(kcc.UnsupportedError, match=r"(?s)'add_erf' left .*layer 'scores'"):
        kcc.compile(DIGITS, "caffe", add_passes=[(add_erf, "cleanup")])
    assert kcc.compile(DIGITS, "caffe", add_passes=[add_erf]).outputs
    assert "check-prune" in passes_of("--add-pass", "prune@fuse-activation", "--verify")


@pytest.mark.parametrize(
    ("given", "warning"),
    [
        ("fuse-batchnorm,prune", None),
        ("trim,prune,cleanup", None),
        ("cleanup,prune", "runs as insert-input,toposort,trim,prune,legalize"),
        ("prune,trim", "runs as insert-input,toposort,trim,prune,trim"),
    ],
)
def test_passes_are_not_reordered_in_silence(given, warning):
    err = kcc_command(DIGITS, *PRUNE, "-o", "m.onnx", "--passes", given).err
    assert warning in err if warning else "warning" not in err


@kcc.rule(root=ops.Conv | ops.Unary)
def round_result(op, b, *operands):
    return b.unary("round", b.result)


@kcc.rule(root=ops.Conv | ops.Unary)
def repeat_and_round(op, b, *operands):
    return b.unary("round", b.add(op, *operands))


@pytest.mark.parametrize("rule", [round_result, repeat_and_round], ids=lambda rule: rule.name)
def test_a_rule_can_be_applied_once_to_each_node(rule):
    counts = []
    graph = kcc.optimize(
        kcc.load(DIGITS), passes=[lambda g, c: counts.append(c.rewrite(g, [rule], once=True))]
    )
    assert counts == [2]
    assert str(graph).count("fn=round") == 2 and isinstance(graph["conv"].op, ops.Conv)
    exact = kcc.run(DIGITS, IMAGES, layer="conv")
    assert_close([kcc.run(graph, IMAGES, layer="conv")], [np.rint(exact)])
    with pytest.raises(kcc.InternalError, match="once=True"):
        kcc.optimize(kcc.load(DIGITS), passes=[lambda g, c: c.rewrite(g, [rule])])


def test_a_pass_that_returns_another_graph_is_warned_of():
    graph = kcc.load(DIGITS)
    assert "is ignored" in kcc.optimize(graph, add_passes=[lambda g: g.copy()]).warnings[0]
    assert not kcc.optimize(graph, add_passes=[lambda g: g]).warnings


def test_the_library_observes_each_pass():
    seen = []
    artifact = kcc.compile(DIGITS, "onnx", observe=lambda *both: seen.append(both))
    assert [r.name for r, _ in seen] == [each["name"] for each in artifact.report["passes"]]
    assert [len(graph) for _, graph in seen] == [record.nodes_after for record, _ in seen]
    record = next(record for record, _ in seen if record.name == "fuse-batchnorm")
    assert ("fold-backward", "norm") in record.fired
