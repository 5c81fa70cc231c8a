"""Turns comparisons, logic and integer arithmetic into relus, before anything else is rewritten.

It must come first: once a clip or a maximum is a sum of relus, a tie with it can no longer be seen.
Afterwards every Cast is free, since it is of a whole number or of an id.
"""

from __future__ import annotations

import numpy as np

from kcc.backends.kerasify.emulation import step_functions
from kcc.backends.kerasify.rewrites import hidden_layers
from kcc.backends.kerasify.views import only_moves
from kcc.compiler import ops
from kcc.compiler.ir.graph import Graph, Node, Value
from kcc.compiler.ir.types import DType
from kcc.compiler.ops.elementwise import COMPARISONS
from kcc.passes.analysis.constants import is_synthetic
from kcc.passes.decompose import activations, reductions
from kcc.passes.decompose.integers import cast_may_wrap
from kcc.passes.driver import Driver

_JUMPS = ("thresholded_relu", "sign")
_COMPARING = (*COMPARISONS, *_JUMPS)
_FLAT_AT_A_BOUND = ("clip", "hard_sigmoid", "hard_swish", "min", "max")
_HUGE = 5000
_MIXES = ops.Linear | ops.Conv | ops.ConvTranspose | ops.Recurrent


def rewrite_decisions(graph: Graph) -> dict[Node, str]:
    """Returns the nodes that must stay as they are, with the reason."""
    original = set(graph.nodes())
    refused = {node: reason for node in graph.nodes() if (reason := _why_not(node))}
    swamped = set(filter(_is_swamped, original))
    exposed = [node for node in graph.nodes() if may_meet_huge_loser(node)]
    rules = (
        step_functions.extremum_as_choice.when(swamped.__contains__),
        hidden_layers.extremum_as_exact_layers.when(set(exposed).__contains__),
        step_functions.nonzero_as_comparison.when(original.__contains__),
        step_functions.comparison_as_step,
        step_functions.whole_arithmetic_as_real,
        step_functions.whole_table_as_real,
        step_functions.choice_as_relus,
        step_functions.masking_as_relus,
        step_functions.mean_over_mask_as_choice,
        activations.expand_activation.when(lambda node: _function(node) in ("not", *_JUMPS)),
        reductions.arg_reduce_as_top_k,
        reductions.expand_top_k,
    )
    driver = Driver(graph)
    driver.apply(rules, lambda node: node not in refused)
    for node in exposed:
        if node in driver.gave_up:
            warn_of_lost_digits(node)
    return refused


def may_meet_huge_loser(node: Node) -> bool:
    """Whether it is an extremum of the caller's own numbers, among which -1e9 may mean "none"."""
    fn = _function(node)
    if fn not in ("min", "max") or any(x.is_constant for x in node.operands):
        return False
    if fn == "max" and all(_function(x.node) in ("abs", "relu") for x in node.operands):
        return False
    history = (x for operand in node.operands for x in _since_mixing(operand))
    return any(isinstance(x.op, ops.Input) for x in history)


def warn_of_lost_digits(node: Node) -> None:
    node.graph.warn(
        f"layer {node.origin!r} is too wide for an exact extremum on Kerasify: beside an "
        "input of far greater magnitude, such as -1e9, the result loses its digits"
    )


def _function(node: Node) -> str:
    return str(getattr(node.op, "fn", ""))


def _why_not(node: Node) -> str | None:
    op = node.op
    if isinstance(op, ops.Pool) and _is_swamped(node):
        return "a maximum made of relus would lose its digits beside the huge constant before it"
    compared = [x for x in node.operands if not x.is_constant]
    if isinstance(op, ops.Cast):
        source = node.operands[0].type.dtype
        if cast_may_wrap(node):
            return "it cannot wrap round at 256"
        if source is not DType.FLOAT32 or op.dtype is DType.FLOAT32:
            return None
        if op.dtype is not DType.BOOL and not _is_read_as_ids(node.result):
            return "it cannot round to whole numbers"
    elif not isinstance(op, ops.ArgReduce | ops.TopK) and _function(node) not in _COMPARING:
        return None
    if _may_miss_a_tie(compared):
        return "it has no comparison, and one made of relus would decide ties by rounding here"
    return None


def _is_swamped(node: Node) -> bool:
    """Whether it is an extremum of values that may be a huge constant, such as a mask's -1e9."""
    if _function(node) not in ("min", "max") or any(x.is_constant for x in node.operands):
        return False
    history = (x.node for operand in node.operands for x in _since_mixing(operand))
    made_up = (
        c for earlier in history if _fills(earlier) for c in earlier.operands if c.is_constant
    )
    return any(is_synthetic(c) and np.abs(c.weight.read()).max() > _HUGE for c in made_up)


def _fills(node: Node) -> bool:
    return isinstance(node.op, ops.Where | ops.Broadcast) or _function(node) in (
        "add",
        "sub",
        "mul",
    )


def _is_read_as_ids(x: Value) -> bool:
    graph = x.node.graph
    return not graph.is_output(x) and all(
        _is_read_as_ids(user.result)
        if only_moves(user) and not isinstance(user.op, ops.Cast)
        else isinstance(user.op, ops.Gather | ops.OneHot)
        for user in graph.users(x)
    )


def _may_miss_a_tie(compared: list[Value]) -> bool:
    """Whether values that are equal in Keras on a whole range of inputs may differ in the file."""
    sources = {_before_moves(x) for x in compared}
    histories = [_since_mixing(x) for x in sources]
    if any(_rounds_a_plateau(x) for history in histories for x in history):
        return True
    return len(histories) > 1 and not set.isdisjoint(*histories)


def _before_moves(x: Value) -> Value:
    while x.node.operands and only_moves(x.node) and not isinstance(x.op, ops.Cast):
        x = x.node.operands[0]
    return x


def _since_mixing(x: Value) -> set[Value]:
    """The floats that lead to `x`, back to the inputs or to layers whose weights leave no ties."""
    found, pending = set(), [x]
    while pending:
        value = pending.pop()
        if value not in found and not value.is_constant and value.type.dtype is DType.FLOAT32:
            found.add(value)
            pending += () if isinstance(value.op, _MIXES) else value.node.operands
    return found


def _rounds_a_plateau(x: Value) -> bool:
    if _function(x.node) not in _FLAT_AT_A_BOUND:
        return False
    # A mask is a maximum of magnitudes or of bools, and that is exactly 0 where they all are.
    part = x.node.operands[0]
    of_flags = isinstance(part.op, ops.Cast) and part.node.operands[0].type.dtype is DType.BOOL
    return not (isinstance(x.op, ops.Reduce) and (of_flags or part.op == ops.Unary("abs")))
