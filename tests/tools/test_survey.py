"""The survey takes short cuts, and must find what whole compiles find."""

from collections import Counter

import pytest

import kcc
from kcc.backends.registry import targets
from kcc.compilation import Request
from kcc.compiler import limits
from kcc.passes.decompose import recurrent
from kcc.passes.manager import Pass
from kcc.survey import Survey
from support.cli import DIGITS, ROOT

GRU = ROOT / "tests/tools/large/gru.json"


def gru(steps):
    return kcc.load(GRU, input_shape=(steps, 8), init_weights=0)


def test_shared_passes_run_once_and_give_each_target_its_own_cost(monkeypatch):
    graph = kcc.load(DIGITS)
    names = [name for name in targets() if not name.startswith("kerasify")]
    expected = [kcc.compile(graph, name).report["cost"]["bytes"] for name in names]
    runs, run = Counter(), Pass.run
    monkeypatch.setattr(Pass, "run", lambda p, *rest: (runs.update([p.name]), run(p, *rest)))
    survey = Survey(graph)
    assert [survey.attempt(Request(name)).bytes for name in names] == expected
    assert runs["fold-scale"] == 1


@pytest.mark.parametrize("target", ["barracuda", "caffe"])
def test_a_few_steps_tell_the_cost_of_all(target):
    whole = kcc.compile(gru(70), target).report["cost"]
    estimate = Survey(gru(70)).attempt(Request(target))
    assert estimate.output.work == whole["multiply_adds"]
    assert estimate.bytes == pytest.approx(whole["bytes"], rel=0.01)


def test_the_work_does_not_grow_with_the_steps(monkeypatch):
    steps, advance = [], recurrent.advance_step
    monkeypatch.setattr(recurrent, "advance_step", lambda *a: steps.append(1) or advance(*a))
    assert Survey(gru(10_000)).attempt(Request("caffe")).is_costly
    assert 0 < len(steps) < 50


def test_a_model_that_passes_a_limit_once_unrolled_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "MAX_NODES", 1000)
    assert "limit of 1,000 nodes" in str(Survey(gru(70)).attempt(Request("barracuda")))
