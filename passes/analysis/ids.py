"""Finds casts to integers that a runtime can skip, because its look-up drops the fraction."""

from collections.abc import Callable

from kcc.compiler import ops
from kcc.compiler.ir.graph import Node, Value
from kcc.passes.driver import Root


def is_only_read_as_ids(
    value: Value,
    lookups: Root = ops.Gather | ops.OneHot,
    through: Callable[[Node], bool] = lambda node: False,
) -> bool:
    """Whether it is no output, and serves only as the indices of `lookups`.

    It may reach them by way of nodes for which `through` holds, such as those that move data.
    """
    graph = value.node.graph
    return not graph.is_output(value) and all(
        is_only_read_as_ids(user.result, lookups, through)
        if through(user)
        else isinstance(user.op, lookups) and position == len(user.operands) - 1
        for user, position in graph.uses(value)
    )
