"""What the command line shows of a pass's work, and of the work that it left undone."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest

import kcc
from kcc import ops
from support.cli import DIGITS, EXAMPLES, kcc_command
from support.graphs import Sketch
from support.passes import batchnorm, conv, dense, relu

SAME = ((1, 1), (1, 1))


def test_the_dump_before_a_pass_is_the_graph_that_it_gets():
    heading, text = kcc_command(DIGITS, "--dump-before=fuse-batchnorm").out.split("\n", 1)
    assert heading == "// before fuse-batchnorm"
    assert kcc_command(DIGITS, "--dump-after=trim").out == f"// after trim\n{text}"
    kcc_command(DIGITS, "--dump-before=trim", "--dump-after=trim", "--dump-dir=d")
    assert sorted(os.listdir("d")) == ["04-before-trim.txt", "04-trim.txt"]
    assert "dropout" in {node.name for node in kcc.load("d/04-before-trim.txt").nodes()}
    assert "before lower" in kcc_command(DIGITS, "--dump-before=lower", status=2).err


def misfit(graph):
    graph.set_weight(graph["scores"].operands[2], np.ones(7))


def crash(graph):
    misfit(graph)
    raise KeyError("oops")


def cycle(graph):
    misfit(graph)
    graph.set_operand(graph["relu"], 0, graph["relu"].result)


@pytest.mark.parametrize("fault", [misfit, crash, cycle])
@pytest.mark.parametrize("kind", ["text", "diff", "json", "dot", "html"])
@pytest.mark.parametrize("asked", ["bad", "lower"])
def test_the_graph_that_a_pass_broke_is_dumped(fault, kind, asked):
    kcc.graph_pass("bad")(fault)
    words = ("-O0", "--add-pass=bad", "--dump-after", asked, "--dump-format", kind)
    outcome = kcc_command(DIGITS, *words, status=70)
    assert "pass 'bad'" in outcome.err and "f32[7]" in outcome.out
    assert json.loads(outcome.out)[-1]["broken"] if kind == "json" else "bad, broken" in outcome.out


def test_a_diff_shows_that_a_weight_changed():
    words = ("--plugin", EXAMPLES / "prune.py", "--add-pass=prune@lower", "--dump-after=prune")
    lines = kcc_command(DIGITS, *words, "--dump-format=diff").out.splitlines()
    kernel = np.abs(kcc.load(DIGITS)["conv"].operands[1].weight.read())
    largest = kernel[kernel <= np.median(kernel)].max()
    assert f"~  %conv/kernel: 72 of 144 values changed, by up to {largest:.3g}" in lines
    assert sum(line.startswith("~") for line in lines) == 2


@pytest.mark.parametrize("kind", ["text", "diff", "json", "dot", "html"])
def test_a_reused_folder_holds_one_run(kind):
    kcc_command(DIGITS, "-O0", "--dump-before=trim", "--dump-dir=d", "--dump-format", kind)
    mine = ["01-notes.txt", "kept.txt"]
    Path("d/01-notes.txt").write_text("mine")
    Path("d/kept.txt").write_text("// after trim\n")
    kcc_command(DIGITS, "--dump-after=cse", "--dump-dir=d")
    assert sorted(os.listdir("d")) == sorted([*mine, "08-cse.txt"])
    kcc_command("d/08-cse.txt", "--dump-after=lower", "--dump-dir=d")
    assert Path("d/08-cse.txt").exists()


def remarks_on(graph, *words):
    graph.save("m.kcc")
    return kcc_command("m.kcc", "--remarks", *words).out


def test_remarks_on_a_batchnorm_between_an_embedding_and_a_padded_convolution():
    g = Sketch()
    ids = g.batch(5, 5, dtype=kcc.DType.INT32)
    rows = g.layer("embedding", ops.Gather(0), g.weight(9, 3), ids)
    text = remarks_on(g.finish(conv(g, batchnorm(g, rows), pads=SAME)), "fuse-batchnorm")
    assert re.fullmatch(
        r"fuse-batchnorm: rewrites made: 1; layers with remarks: 1\n"
        r"  layer 'bn'\n"
        r"    fold-backward left %bn: it follows the Gather of layer 'embedding', not a Conv .*\n"
        r"    fold-into-conv left %bn: it cannot go into layer 'conv': that pads its input .*\n",
        text,
    )


def shared(g):
    x = dense(g, g.batch(3))
    return g.finish(relu(g, x), batchnorm(g, x))


def years(g):
    return g.finish(dense(g, g.minus(g.batch(3), 2000.0)))


def reflected(g):
    pads = ((0, 0), *SAME, (0, 0))
    return g.finish(conv(g, g.layer("pad", ops.Pad(pads, "reflect"), g.batch(5, 5, 2))))


def softplus(g):
    return g.finish(g.layer("soft", ops.Unary("softplus"), dense(g, g.batch(3))))


@pytest.mark.parametrize(
    ("build", "words", "reason"),
    [
        (shared, ["fuse-batchnorm"], "'dense' is read more than once, by"),
        (years, ["fold-scale"], "cannot go into layer 'dense': the folded weights would lose"),
        (reflected, ["all"], "pad-into-conv left %pad: a convolution pads only with zeros"),
        (softplus, ["fuse-activation", "--target=barracuda"], "the target cannot take the Linear"),
        (lambda g: g.finish(g.add(ops.Flatten(), g.batch(2, 2))), ["elide-flatten"], "readers"),
    ],
)
def test_each_pass_says_why_it_held_back(build, words, reason):
    assert reason in remarks_on(build(Sketch()), *words)


def test_a_rewrite_that_fired_in_the_end_has_no_remark():
    out = kcc_command(DIGITS, "--remarks=fuse-batchnorm,elide-flatten").out
    assert out.count("layers with remarks: 0\n") == len(out.splitlines()) == 2


def test_remarks_on_ones_own_rules():
    @kcc.rule(root=ops.Conv | ops.Linear | ops.Pool)
    def halve(op, b, x, *weights):
        if isinstance(op, ops.Conv):
            return b.add(op, x, weights[0].weight / 2, weights[1])
        return b.decline("not the last layer") if weights else None

    kcc.graph_pass("mine", preserves_training=True)(lambda g, c: c.rewrite(g, [halve], once=True))
    out = kcc_command(DIGITS, "--train", "--add-pass=mine", "--remarks=mine").out
    assert re.findall(r"halve left (.*)", out) == [
        "%conv: it would change how the weights train",
        "%pool: the rule returned None",
        "%scores: not the last layer",
    ]


def test_a_pass_that_does_not_run_has_no_remarks():
    assert "only with -O2" in kcc_command(DIGITS, "-O1", "--remarks=cse", status=2).err
