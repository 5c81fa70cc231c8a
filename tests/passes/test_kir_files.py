"""Runs and checks each file in `ir/`. docs/contributing/testing-passes.md has the directives."""

import argparse
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import kcc
from kcc.compiler.ir.parser import parse_graph
from kcc.passes.decompose import activations, convolution, linear, recurrent
from kcc.passes.manager import Context, run_passes
from kcc.passes.pipeline import Pipeline
from support.graphs import assert_calls_match_steps, assert_same_outputs, sample_inputs
from support.passes import ToyTarget

FILES = sorted(Path(__file__).with_name("ir").glob("*.kir"))
RULES = vars(activations) | vars(convolution) | vars(linear) | vars(recurrent)

RUN = argparse.ArgumentParser("RUN:")
RUN.add_argument("passes", nargs="+")
RUN.add_argument("--train", action="store_true")
RUN.add_argument("--tolerance", type=float, default=1e-4)
RUN.add_argument("--lacks", nargs="+", default=[])
for rules in ("--rewrites", "--folds", "--fusions"):
    RUN.add_argument(rules, nargs="+", default=[], type=RULES.__getitem__)
RUN.add_argument("--channels-first", action="store_const", const=True)
RUN.add_argument("--channels-last", action="store_const", const=False, dest="channels_first")
RUN.add_argument("--ports-follow-layout", action="store_true")
RUN.add_argument("--all-f16", action="store_false", dest="keeps_small_constants_exact")


def runs_in(text):
    """Each RUN line's options, with the checks that follow it."""
    runs = []
    for directive, rest in re.findall(r"^\s*// *(RUN|CHECK[\w-]*):?(.*)", text, re.MULTILINE):
        if directive == "RUN":
            runs.append((RUN.parse_args(shlex.split(rest)), []))
        else:
            runs[-1][1].append((directive, rest.strip()))
    assert runs and all(checks for _, checks in runs), "each RUN needs a CHECK"
    return runs


def seeded(text, source):
    random = np.random.default_rng(0)

    def weight(constant):
        if constant.has_value:
            return constant.weight
        data = random.uniform(0.5 if constant.is_positive else -1, 1, constant.weight.shape)
        return constant.with_data(lambda: data)

    return parse_graph(text, source, weight)


def check_lines(checks, before, after):
    lines = iter(line.strip() for line in after.splitlines())
    for directive, wanted in checks:
        if directive == "CHECK":
            found = any(wanted in line for line in lines)
        elif directive == "CHECK-LINE":
            found = wanted in lines
        elif directive == "CHECK-NOT":
            found = wanted not in after
        elif directive == "CHECK-OPS":
            names = re.findall(r" = (\w+)", after)
            found = wanted.split() == [name for name in names if name not in ("Input", "Load")]
        else:
            found = directive == "CHECK-UNCHANGED" and after == before
        assert found, f"{directive}: {wanted}\nfails on\n{after}"


def run_test(text, source):
    for options, checks in runs_in(text):
        graph = seeded(text, source)
        result, passes = graph.copy(), map(Pipeline().find, options.passes)
        context = Context(ToyTarget(**vars(options)), options.train)
        if all(directive == "CHECK-ERROR" for directive, _ in checks):
            with pytest.raises(kcc.UnsupportedError) as caught:
                run_passes(result, passes, context)
            check_lines([("CHECK", wanted) for _, wanted in checks], "", str(caught.value))
            continue
        run_passes(result, passes, context)
        check_lines(checks, str(graph), str(result))
        if "one-step" in options.passes:
            assert_calls_match_steps(graph, result, sample_inputs(graph))
        else:
            assert_same_outputs(graph, result, options.tolerance)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_file(path):
    run_test(path.read_text(), str(path))


def test_every_pass_has_a_file():
    tested = {name for path in FILES for run, _ in runs_in(path.read_text()) for name in run.passes}
    # `prepare` only stands for a target's own passes.
    # Those of --quantize need options and data, and are tested in `quantization/`.
    plain = (step.pass_ for step in Pipeline().steps() if not Pipeline.quantizes(step.pass_))
    assert {each.name for each in plain} - tested == {"prepare"}


PRODUCT = """graph g(x=%x) {
  %x = Input : f32[N,3]
  %w = Load : f32[3,3]
  %y = MatMul(%x, %w) : f32[N,3]
  return y=%y
}"""


@pytest.mark.parametrize(
    "checks",
    [
        ["CHECK: Linear"],
        ["CHECK: MatMul", "CHECK: Input"],
        ["CHECK-LINE: %y = MatMul"],
        ["CHECK-NOT: MatMul"],
        ["CHECK-OPS:"],
        ["CHECK-UNCHANGED"],
        ["CHECK-MISSPELT: MatMul"],
        ["RUN: compress-f16 --tolerance 1e-7", "CHECK: MatMul"],
    ],
    ids=str,
)
def test_a_wrong_check_or_a_wrong_number_fails(checks):
    heading = "// RUN: compress-f16 --tolerance 2e-3\n// CHECK: graph\n"
    run_test(heading + PRODUCT, "right.kir")
    with pytest.raises(AssertionError):
        run_test(heading + "".join(f"// {each}\n" for each in checks) + PRODUCT, "wrong.kir")


def test_the_examples_in_the_manual_are_right():
    pages = ("docs/reference/ir.md", "docs/contributing/testing-passes.md")
    page = "".join((Path(__file__).parents[2] / name).read_text() for name in pages)
    syntax, test = re.findall(r"```\n((?://.*\n)*graph [^`]*)", page)
    assert str(parse_graph(syntax)) == syntax
    run_test(test, "ir.md")
