import numpy as np
import pytest

import kcc
from kcc.passes.analysis.constants import scalar_of
from support.graphs import Sketch
from support.passes import after, dense


def test_a_weight_out_of_range_is_named():
    g = Sketch()
    graph = g.finish(g.linear(g.batch(3), g.weight(3, 2, name="big/kernel", low=7e4, high=8e4)))
    with pytest.raises(kcc.UnsupportedError, match=r"'big/kernel'.*65504"):
        after(graph, "compress-f16")


def test_a_kernel_too_small_for_float16_is_warned_of(tmp_path):
    g = Sketch()
    kernel = g.weight(3, 2, name="tiny/kernel", low=1e-9, high=1e-8)
    artifact = kcc.compile(g.finish(g.linear(g.batch(3), kernel)), "onnx", compress_f16=True)
    artifact.save(tmp_path / "m.onnx")
    (warning,) = artifact.warnings
    assert "'tiny/kernel' reaches only" in warning


@pytest.mark.parametrize("given", [kcc.Weight.of, np.asarray], ids=["Weight.of", "array"])
def test_a_kernel_that_a_pass_has_replaced_shrinks(given, tmp_path):
    g = Sketch()
    graph = g.finish(g.times(dense(g, g.batch(200), units=200), 0.1))
    node = graph["dense"]
    kernel = node.operands[1]
    pruned = np.where(abs(kernel.weight.read()) < 0.1, 0, kernel.weight.read())
    graph.set_operand(node, 1, kcc.Builder(graph).constant(given(pruned)))
    (file,) = kcc.compile(graph, "onnx", compress_f16=True).save(tmp_path / "m.onnx")
    assert file.stat().st_size < 2.1 * pruned.size


def test_literal_factors_and_thresholds_and_the_matrices_of_kcc_stay_exact():
    g = Sketch()
    mixed = g.linear(g.batch(3), kcc.Weight.ones((3, 3)) / 3, [0.1, 0.2, 0.3])
    half = g.constant(kcc.Weight.of(0.5))
    graph = g.finish(g.times(g.minus(mixed, np.array([[0.1, 0.2, 0.3]])), half))
    assert "f16" not in str(after(graph, "compress-f16"))
    assert scalar_of(half) == 0.5
