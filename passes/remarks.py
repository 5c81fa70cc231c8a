"""Why a rewrite did not fire."""

from __future__ import annotations

from typing import NamedTuple

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.op import Op


class Remark(NamedTuple):
    """`rule` left `node`, which came from the Keras `layer`, as it was."""

    layer: str
    node: str
    rule: str
    reason: str


def kind_of(op: Op) -> str:
    """What a user would call it: "relu", or "Gather"."""
    return op.fn if isinstance(op, ops.Unary | ops.Binary) else type(op).__name__


def producer_of(x: Value) -> str:
    """For a remark: "the Gather of layer 'embedding'"."""
    return f"the {kind_of(x.op)} of layer {x.node.layer!r}"


def why_shared(x: Value) -> str:
    """For a value that a rewrite needs to be the only reader of."""
    graph = x.node.graph
    if graph.is_output(x):
        return f"the result of layer {x.node.layer!r} is an output of the model"
    readers = dict.fromkeys(repr(user.layer) for user in graph.users(x))
    named = ", ".join(list(readers)[:3]) + (f" and {len(readers) - 3} more" * (len(readers) > 3))
    return f"the result of layer {x.node.layer!r} is read more than once, by {named}"
