import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import kcc
from kcc import ops
from kcc.backends.registry import find_target
from kcc.backends.settings import Settings
from kcc.verification.samples import draw_trials
from support.cli import DIGITS, RECORDING, kcc_command
from support.golden import case_named, cases
from support.graphs import Sketch


def swap_pool(graph):
    (node,) = [node for node in graph.nodes() if isinstance(node.op, ops.Pool)]
    wrong = kcc.Builder(graph, node.layers).add(replace(node.op, fn="mean"), *node.operands)
    graph.replace(node.result, wrong)
    graph.remove(node)


def test_a_wrong_pass_is_named_with_the_first_layer_that_differs():
    kcc.graph_pass("sloppy")(swap_pool)
    words = ("--passes", "fuse-batchnorm,sloppy", "--target", "onnx", "--verify")
    message = kcc_command(DIGITS, *words, status=4).err
    assert "pass 'sloppy' changed" in message
    assert "first layer that differs is 'pool' (MaxPooling2D)" in message
    assert os.listdir() == []


@pytest.mark.parametrize("name", ["barracuda", "onnx"])
def test_a_wrong_writer_is_named_with_the_first_layer_that_differs(name, monkeypatch):
    entry = find_target(name)
    writer = type(entry.create(Settings(), {}))
    honest = writer.emit

    def emit(self, graph):
        graph = graph.copy()
        if any(isinstance(node.op, ops.Pool) for node in graph.nodes()):
            swap_pool(graph)
        return honest(self, graph)

    monkeypatch.setattr(writer, "emit", emit)
    Path("out").write_text("old")
    message = kcc_command(DIGITS, "out", "--target", name, "--verify", status=4).err
    assert f"the {name} writer's output differs" in message
    assert "first layer that differs is 'pool'" in message
    assert (os.listdir(), Path("out").read_text()) == (["out"], "old")


def test_a_pass_that_breaks_the_graph_is_named():
    def careless(graph):
        graph.set_operand(graph["scores"], 0, graph.inputs[0].value)

    with pytest.raises(kcc.InternalError, match="pass 'careless' broke the graph"):
        kcc.optimize(kcc.load(DIGITS), passes=[careless])


def test_a_target_that_cannot_be_run_says_what_was_not_checked():
    message = kcc_command(DIGITS, "--target", "caffe", "--verify").err
    assert "passes, in the interpreter" in message
    assert "not checked: the files that were written" in message


def test_outputs_recorded_from_keras():
    assert "Keras's outputs" in kcc_command(DIGITS, "--verify-with", RECORDING).err
    recorded = np.load(RECORDING)
    np.savez("other.npz", in_0=recorded["in_0"], out_0=recorded["out_0"][::-1])
    words = ("--target", "onnx", "--verify-with", "other.npz")
    assert "differs from Keras's" in kcc_command(DIGITS, *words, status=4).err
    np.savez("other.npz", x=recorded["in_0"])
    assert "in_0" in kcc_command(DIGITS, *words, status=1).err


def test_a_recording_serves_a_fixed_batch_of_another_size():
    artifact = kcc.compile(DIGITS, "onnx", batch_size=2)
    assert "the written onnx file" in kcc.verify(artifact, recorded=RECORDING).checked


def test_float16_gets_its_own_tolerance_unless_one_is_given():
    artifact = kcc.compile(DIGITS, "barracuda", compress_f16=True)
    assert 1e-6 < kcc.verify(artifact).largest_error < 2e-2
    with pytest.raises(kcc.VerificationError, match="compress-f16"):
        kcc.verify(artifact, tolerance=1e-6)


def test_a_saturated_sigmoid_is_no_alarm():
    g = Sketch()
    artifact = kcc.compile(
        g.finish(g.unary("sigmoid", g.minus(g.unary("tanh", g.batch(50)), 11.0))), "onnx"
    )
    assert kcc.verify(artifact).largest_error > 1e-4


def test_an_output_that_is_not_finite_does_not_count_as_checked():
    g = Sketch()
    result = kcc.verify(g.finish(g.unary("log", g.minus(g.unary("tanh", g.batch(5)), 9.0))))
    assert any("NaN or infinite" in gap for gap in result.not_checked)


def test_dropping_the_softmax_is_no_alarm():
    result = kcc.verify(kcc.compile(DIGITS, "kerasify", drop_softmax=True))
    assert any("drop-softmax" in gap for gap in result.not_checked)


@pytest.mark.parametrize("case", cases("keras3/*embedding*", "keras2/*", tag="masking"), ids=str)
def test_samples_are_valid_and_have_padded_steps(case):
    trial = draw_trials(case.load())[0]
    first, outputs = trial.inputs[0], trial.expected.outputs
    assert all(np.isfinite(output).all() for output in outputs)
    assert len(np.unique(first[0, -1])) == 1
    assert np.array_equal(first[0, -1], first[1, 0])


@pytest.mark.parametrize("target", ["barracuda", "onnx"])
@pytest.mark.parametrize("case", [case_named("keras1/conv2d-dynamic"), *cases()[::20]], ids=str)
def test_no_false_alarm(case, target):
    assert kcc.verify(case.compile(target)).largest_error < 1e-4
