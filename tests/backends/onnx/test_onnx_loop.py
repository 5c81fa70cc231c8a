"""Float16, verification and the cost measure all reach into the body of a Loop."""

import pytest

import kcc
from kcc.compiler import ops
from kcc.compiler.errors import InternalError, UnsupportedError, VerificationError
from kcc.compiler.ir.types import DType, Sym
from kcc.passes.manager import Pass
from support.graphs import Sketch
from support.onnx_files import compiled, op_types

T = Sym(("T",))
UNITS = 256


def gelu_gru(steps=T, reset_after=True, spread=0.05):
    """ONNX's GRU has no gelu. Nearly all the weights are in the recurrent kernel."""
    g = Sketch()
    recurrent = g.weight(UNITS, 3 * UNITS, name="recurrent", low=-spread, high=spread)
    biases = [g.weight(3 * UNITS, name="bias") for _ in range(1 + reset_after)]
    op = ops.Recurrent(ops.GruCell(ops.Unary("gelu"), reset_after=reset_after))
    return g.finish(
        g.add_node(op, g.batch(steps, 2), g.weight(2, 3 * UNITS), recurrent, *biases).result
    )


@pytest.mark.parametrize("reset_after", [False, True])
@pytest.mark.parametrize("opt_level", [0, 2])
def test_float16_halves_a_scan(reset_after, opt_level):
    graph = gelu_gru(reset_after=reset_after)
    full = compiled(graph, opt_level=opt_level)
    half = compiled(graph, tolerance=2e-3, opt_level=opt_level, compress_f16=True)
    assert "Scan" in op_types(half)
    assert half.ByteSize() / full.ByteSize() == pytest.approx(0.5, abs=0.02)


def test_a_weight_in_the_body_that_overflows_float16_is_refused(tmp_path):
    with pytest.raises(UnsupportedError, match=r"'recurrent'.*65504"):
        kcc.compile(gelu_gru(spread=1e6), "onnx", compress_f16=True).save(tmp_path / "m.onnx")


@pytest.mark.parametrize("compress_f16", [False, True])
def test_a_scan_is_verified(compress_f16):
    result = kcc.compile(gelu_gru(), "onnx", compress_f16=compress_f16).verify()
    assert "the written onnx file" in result.checked
    assert (result.largest_error > 1e-5) == compress_f16


def test_verify_blames_a_pass_that_spoils_only_the_body():
    def spoil(graph, context):
        for node in graph.nodes() if context.in_body else ():
            if node.op == ops.Unary("sigmoid"):
                node.op = ops.Unary("softsign")

    with_loop = kcc.compile(gelu_gru(), "onnx", opt_level=0).graph
    with pytest.raises(VerificationError, match="pass 'spoil' changed"):
        kcc.compile(with_loop, "onnx", passes=[Pass("spoil", spoil, enters_bodies=True)]).verify()


def test_a_pass_that_breaks_the_types_in_the_body_is_named():
    def mistype(graph, context):
        for node in graph.nodes() if context.in_body else ():
            if node.op == ops.Unary("sigmoid"):
                node.op = ops.Cast(DType.INT32)

    with_loop = kcc.compile(gelu_gru(), "onnx").graph
    with pytest.raises(InternalError, match="pass 'mistype' broke the body"):
        kcc.compile(with_loop, "onnx", passes=[Pass("mistype", mistype, enters_bodies=True)])


@pytest.mark.parametrize(
    ("target", "steps", "options"),
    [("onnx", T, {}), ("onnx", T, {"compress_f16": True}), ("systemds", 20, {})],
)
def test_the_estimated_size_counts_the_body(tmp_path, target, steps, options):
    artifact = kcc.compile(gelu_gru(steps), target, **options)
    estimate = artifact.report["cost"]["bytes"]
    written = sum(file.stat().st_size for file in artifact.save(tmp_path / "m"))
    assert estimate == pytest.approx(written, rel=0.2)


def test_the_work_of_the_body_counts_once_for_each_step():
    cost = kcc.compile(gelu_gru(20), "systemds").report["cost"]
    assert cost["multiply_adds"] == cost["model_multiply_adds"] == 20 * (2 + UNITS) * 3 * UNITS


def test_unroll_makes_a_loop_illegal():
    with_loop = kcc.compile(gelu_gru(), "onnx").graph
    with pytest.raises(UnsupportedError, match="--unroll allows it no loop"):
        kcc.compile(with_loop, "onnx", unroll=True)
