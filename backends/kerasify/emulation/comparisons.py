"""Rewrites comparisons, logic and integer arithmetic as relus.

This must come before `legalize`. Once a clip or a maximum is a sum of relus, nothing shows that a
comparison after it can meet a tie. Afterwards no Cast needs a layer: each that is left is of a
whole number or of an id.
"""

from __future__ import annotations

import numpy as np

from kcc.backends.kerasify.emulation import step_functions
from kcc.backends.kerasify.rewrites import hidden_layers
from kcc.backends.kerasify.rewrites.extrema import (
    function_of,
    may_meet_huge_loser,
    unmixed_sources,
    warn_of_lost_digits,
)
from kcc.backends.kerasify.views import only_moves
from kcc.compiler import ops
from kcc.compiler.ir.graph import Graph, Node, Value
from kcc.compiler.ir.types import DType
from kcc.compiler.ops.elementwise import COMPARISONS
from kcc.passes.analysis.constants import is_synthetic
from kcc.passes.analysis.ids import is_only_read_as_ids
from kcc.passes.decompose import activations, reductions
from kcc.passes.decompose.integers import cast_may_wrap
from kcc.passes.manager import Context
from kcc.passes.transforms.legalize import legalize_graph

_DISCONTINUOUS = ("thresholded_relu", "sign")
_COMPARING = (*COMPARISONS, *_DISCONTINUOUS)
_FLAT_AT_A_BOUND = ("clip", "hard_sigmoid", "hard_swish", "min", "max")
_HUGE = 5000


def rewrite_comparisons(graph: Graph, context: Context) -> None:
    """Raises for a comparison or a cast that relus would get wrong."""
    original = set(graph.nodes())
    refused = {node: reason for node in graph.nodes() if (reason := _why_not(node))}
    beside_huge = set(filter(_meets_huge_constant, original))
    on_inputs = [node for node in graph.nodes() if may_meet_huge_loser(node)]
    rules = (
        step_functions.extremum_as_choice.when(beside_huge.__contains__),
        hidden_layers.extremum_as_exact_layers.when(set(on_inputs).__contains__),
        step_functions.nonzero_as_comparison.when(original.__contains__),
        step_functions.comparison_as_step,
        step_functions.whole_arithmetic_as_real,
        step_functions.whole_table_as_real,
        step_functions.choice_as_relus,
        step_functions.masking_as_relus,
        step_functions.mean_over_mask_as_choice,
        activations.expand_activation.when(lambda n: function_of(n) in ("not", *_DISCONTINUOUS)),
        step_functions.arg_reduce_as_top_k,
        reductions.expand_top_k,
    )
    driver = context.driver(graph)
    driver.apply(rules, lambda node: node not in refused)
    for node in on_inputs:
        if node in driver.gave_up:
            warn_of_lost_digits(node)
    if refused:  # this may yet fold them away; if not, it lists the model's other faults too
        legalize_graph(graph, context, refused)


def _why_not(node: Node) -> str | None:
    op = node.op
    if isinstance(op, ops.Pool) and _meets_huge_constant(node):
        return "a maximum made of relus would lose its digits beside the huge constant before it"
    compared = [x for x in node.operands if not x.is_constant]
    if isinstance(op, ops.Cast):
        source = node.operands[0].type.dtype
        if cast_may_wrap(node):
            return "it cannot wrap round at 256"
        if source is not DType.FLOAT32 or op.dtype is DType.FLOAT32:
            return None
        are_ids = is_only_read_as_ids(node.result, through=_only_moves_elements)
        if op.dtype is not DType.BOOL and not are_ids:
            return "it cannot round to whole numbers"
    elif not isinstance(op, ops.ArgReduce | ops.TopK) and function_of(node) not in _COMPARING:
        return None
    if _may_miss_a_tie(compared):
        return "it has no comparison, and one made of relus would decide ties by rounding here"
    return None


def _meets_huge_constant(node: Node) -> bool:
    """Whether it is an extremum of values that may be a huge constant, such as a mask's -1e9."""
    if function_of(node) not in ("min", "max") or any(x.is_constant for x in node.operands):
        return False
    history = (x.node for operand in node.operands for x in unmixed_sources(operand))
    constants = (
        c
        for earlier in history
        if _can_insert_constant(earlier)
        for c in earlier.operands
        if c.is_constant
    )
    return any(is_synthetic(c) and np.abs(c.weight.read()).max() > _HUGE for c in constants)


def _can_insert_constant(node: Node) -> bool:
    return isinstance(node.op, ops.Where | ops.Broadcast) or function_of(node) in (
        "add",
        "sub",
        "mul",
    )


def _only_moves_elements(node: Node) -> bool:
    return only_moves(node) and not isinstance(node.op, ops.Cast)


def _may_miss_a_tie(compared: list[Value]) -> bool:
    """Whether values that are equal in Keras on a whole range of inputs may differ in the file."""
    sources = {_before_moves(x) for x in compared}
    histories = [unmixed_sources(x) for x in sources]
    if any(_rounds_a_plateau(x) for history in histories for x in history):
        return True
    return len(histories) > 1 and not set.isdisjoint(*histories)


def _before_moves(x: Value) -> Value:
    while _only_moves_elements(x.node):
        x = x.node.operands[0]
    return x


def _rounds_a_plateau(x: Value) -> bool:
    """Whether it is constant over a range in Keras, but only nearly so as a sum of relus."""
    if function_of(x.node) not in _FLAT_AT_A_BOUND:
        return False
    # A mask is a maximum of magnitudes or of bools, and that is exactly 0 where they all are.
    part = x.node.operands[0]
    of_flags = isinstance(part.op, ops.Cast) and part.node.operands[0].type.dtype is DType.BOOL
    return not (isinstance(x.op, ops.Reduce) and (of_flags or part.op == ops.Unary("abs")))
