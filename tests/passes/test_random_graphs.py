"""On random graphs, every pass and every shared rewrite keeps what the graph computes."""

import importlib
import pkgutil

from hypothesis import given, strategies

import kcc
from kcc.compiler import ops
from kcc.compiler.ir.verifier import GraphVerifier
from kcc.passes.decompose.defaults import DEFAULT_DECOMPOSITIONS
from kcc.passes.driver import Driver, Rule
from kcc.passes.manager import Context, run_passes
from kcc.passes.pipeline import Pipeline
from support.graphs import assert_same_outputs
from support.passes import ToyTarget
from support.random_graphs import graphs, seeded_graph

# Those that one backend keeps to itself are plain rewrites too, and must hold on any graph.
PACKAGES = ["passes.decompose", "passes.canonicalize", "backends.barracuda.rewrites"]
PACKAGES += [
    f"backends.{t}.{p}" for t in ("kerasify", "systemml") for p in ("rewrites", "emulation")
]
SHARED_RULES = {
    found.name: found
    for package in (importlib.import_module(f"kcc.{name}") for name in PACKAGES)
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
    for found in vars(importlib.import_module(module.name)).values()
    if isinstance(found, Rule) and found.function.__module__ == module.name
}
# Random graphs seldom or never hold what these rules need, so other tests try them.
TESTED_BY_PATTERN = {
    "gaussian-dropout-as-mask",
    "one-hot-as-relu",
    "penalty-over-whole-batch",
    "pow-as-exp",
    "pow-as-power",
    "restore-flatten",
    "round-to-grid",
    "shared-dropout-as-mask",
    "top-k-in-rounds",
    "trigonometry-as-series",
    "wrap-by-casting",
}


def rewritten_once(graph, rule):
    result = graph.copy()
    original = set(result.nodes())
    checker = GraphVerifier(result)
    fired = Driver(result).apply([rule], wanted=original.__contains__)
    assert checker.violation() is None
    return result if fired else None


def check_every_rewrite(graph):
    """Returns the names of those that fired."""
    fired = set()
    for rule in SHARED_RULES.values():
        if result := rewritten_once(graph, rule):
            fired.add(rule.name)
            try:
                assert_same_outputs(graph, result)
            except AssertionError as error:
                error.add_note(f"{rule.name} turned\n{graph}into\n{result}")
                raise
    return fired


@given(graphs())
def test_every_shared_rewrite_keeps_the_outputs(graph):
    check_every_rewrite(graph)


def test_every_default_decomposition_is_tried_on_evenly_drawn_graphs():
    fired = set()
    for seed in range(200):
        fired |= check_every_rewrite(kcc.optimize(seeded_graph(seed), opt_level=seed % 2))
    defaults = {rule.name for rules in DEFAULT_DECOMPOSITIONS.values() for rule in rules}
    assert defaults - fired <= TESTED_BY_PATTERN


@given(graphs(), strategies.integers(0, 2), strategies.booleans(), strategies.booleans())
def test_every_pass_keeps_the_outputs(graph, opt_level, channels_first, ports_follow_layout):
    target = ToyTarget(channels_first=channels_first, ports_follow_layout=ports_follow_layout)
    result = graph.copy()
    passes = Pipeline(opt_level, target).passes()
    run_passes(result, passes, Context(target), [lambda _, now: assert_same_outputs(graph, now)])
    spatial = [node.op for node in result.nodes() if isinstance(node.op, ops.SpatialOp)]
    assert all(op.channels_first == channels_first for op in spatial)


@given(graphs(), strategies.integers(0, 2))
def test_a_second_run_of_the_pipeline_changes_nothing(graph, opt_level):
    once = kcc.optimize(graph, opt_level=opt_level)
    assert str(kcc.optimize(once, opt_level=opt_level)) == str(once)


@given(graphs())
def test_passes_that_preserve_training_compute_nothing_from_trainable_weights(graph):
    result = kcc.optimize(graph, train=True)
    constants = [v.weight for node in result.nodes() for v in node.results if v.is_constant]
    assert not any(weight.folded for weight in constants)
    assert_same_outputs(graph, result)
