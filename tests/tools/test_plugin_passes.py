"""Passes and targets of one's own, in the built-in pipeline."""

import subprocess
import sys

import pytest

import kcc
from kcc.passes.pipeline import Pipeline
from support.cli import DIGITS, kcc_command
from support.graphs import Sketch, op_names
from support.passes import dense

REPLACEMENTS = """
import kcc

for name in ("cse", "fold-scale", "settle"):
    kcc.graph_pass(name)(lambda graph, name=name: print("own", name))

@kcc.target("onnx", suffix=".onnx")
class Own(kcc.Target):
    def why_illegal(self, node):
        return None

    def emit(self, graph):
        print("own onnx")
        return kcc.Program([], [], print)
"""
IMPORT_ALL = "import kcc.backends.onnx.target, kcc.passes.pipeline\n"


@pytest.mark.parametrize("code", [IMPORT_ALL + REPLACEMENTS, REPLACEMENTS + IMPORT_ALL])
def test_a_plugin_replaces_a_built_in_whatever_the_order_of_imports(code):
    program = f"{code}\nkcc.compile({str(DIGITS)!r}, 'onnx')"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["own cse", "own fold-scale", "own settle", "own onnx"]


def test_a_replaced_pass_does_not_come_back_in_canonicalize():
    kcc.graph_pass("fold-scale")(lambda graph: None)
    g = Sketch()
    assert op_names(kcc.optimize(g.finish(dense(g, g.times(g.batch(3), 2.0))))) == [
        "Binary",
        "Linear",
    ]


def test_a_pass_gets_the_context_but_keeps_its_own_defaults():
    seen = []
    passes = [
        lambda graph, context=None: seen.append(context.training),
        lambda graph, *, context: seen.append(context.training),
        lambda graph, any_name: seen.append(any_name.training),
        lambda graph, share=0.5: seen.append(share),
    ]
    kcc.optimize(kcc.load(DIGITS), passes=passes)
    assert seen == [False, False, False, 0.5]


def test_a_rule_that_does_not_settle_is_named():
    @kcc.rule(root=kcc.ops.Unary)
    def again_and_again(op, b, x):
        return b.add(op, x)

    with pytest.raises(kcc.InternalError, match=r"'again-and-again' does not settle.*'relu'"):
        kcc.optimize(kcc.load(DIGITS), passes=[lambda g, c: c.rewrite(g, [again_and_again])])


def test_a_long_run_that_shrinks_is_no_circle():
    g = Sketch()
    x = g.batch(3)
    for _ in range(500):
        x = g.add(kcc.ops.Pad(((0, 0), (0, 0))), x)

    @kcc.rule(root=kcc.ops.Linear)
    def take_in_a_pad(op, b, x, *weights):
        return b.add(op, x.node.operands[0], *weights) if x.node.operands else None

    passes = [lambda graph, context: context.rewrite(graph, [take_in_a_pad])]
    assert op_names(kcc.optimize(g.finish(dense(g, x)), passes=passes)) == ["Linear"]


def test_a_targets_passes_run_under_their_own_names():
    @kcc.target("toy", suffix=".toy")
    class Toy(kcc.Target):
        early_passes = (kcc.Pass("first", lambda graph: None),)
        late_passes = (kcc.Pass("last", lambda graph: None),)

        def why_illegal(self, node):
            return None

        def emit(self, graph):
            return kcc.Program([], [], lambda destination: destination.open().close())

    names = [record["name"] for record in kcc.compile(DIGITS, "toy").report["passes"]]
    assert names[names.index("legalize") - 1] == "first" and names[-2] == "last"
    for name in ("first", "prepare", "last"):
        out = kcc_command(
            DIGITS, "--target", "toy", "-o", f"{name}.toy", f"--dump-after={name}"
        ).out
        assert out.startswith(f"// after {name}\n")


RELEASED_PASSES = [
    "insert-input",
    "elide-flatten",
    "toposort",
    "trim",
    "one-step",
    "fuse-batchnorm",
    "fold-constants",
    "simplify",
    "cse",
    "fuse-pad",
    "fold-scale",
    "settle",
    "prepare",
    "legalize",
    "assign-layout",
    "cleanup",
    "fuse-activation",
    "fuse-loads",
    "compress-f16",
]


@pytest.mark.parametrize("name", RELEASED_PASSES)
def test_every_released_pass_name_works(name):
    flags = ["--target", "barracuda", "--compress-f16", "--stateful"]
    assert (
        f"// after {name}\n" in kcc_command(DIGITS, *flags, "-o", "m.nn", "--dump-after", name).out
    )
    assert kcc.compile(DIGITS, "barracuda", passes=[name], compress_f16=True).outputs


def test_an_alias_disables_its_pass():
    assert "canonicalize" not in [each.name for each in Pipeline(disabled=["settle"]).passes()]
