import pytest

import kcc
from support.graphs import Sketch
from support.passes import ToyTarget, after, dense


def stored_types(target):
    g = Sketch()
    graph = g.finish(g.take(g.plus(dense(g, g.batch(3)), 1e-7), [1, 0], 1))
    result = after(graph, "compress-f16", target=target, tolerance=2e-3)
    assert "%dense/k = Load<stored=f16> : f32[3,2]" in str(result)
    return [str(node.result.weight.dtype) for node in result.nodes() if node.result.is_constant]


def test_weights_shrink_while_an_epsilon_and_indices_stay_exact():
    assert stored_types(ToyTarget()) == ["float16", "float16", "float32", "int32"]


def test_a_target_may_need_all_real_constants_alike():
    target = ToyTarget(keeps_small_constants_exact=False)
    assert stored_types(target) == ["float16", "float16", "float16", "int32"]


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
