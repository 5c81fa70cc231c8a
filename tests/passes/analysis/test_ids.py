import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.types import DType
from kcc.passes.analysis.ids import is_only_read_as_ids
from support.graphs import Sketch


def cast_ids():
    g = Sketch()
    return g, g.cast(g.batch(4), DType.INT32)


def test_only_the_given_lookups_count():
    g, ids = cast_ids()
    g.finish(g.add(ops.OneHot(3), ids))
    assert is_only_read_as_ids(ids)
    assert not is_only_read_as_ids(ids, ops.Gather)


def test_an_output_needs_whole_numbers():
    g, ids = cast_ids()
    g.finish(g.add(ops.OneHot(3), ids), ids)
    assert not is_only_read_as_ids(ids)


def test_the_table_of_a_lookup_is_not_its_ids():
    g, table = cast_ids()
    g.finish(g.add(ops.Gather(1), table, g.constant(np.array([2, 0]), DType.INT32)))
    assert not is_only_read_as_ids(table)


def test_it_looks_through_other_nodes_only_if_asked():
    g, ids = cast_ids()
    g.finish(g.add(ops.OneHot(3), g.slice(ids, 1, 0, 2)))
    assert not is_only_read_as_ids(ids)
    assert is_only_read_as_ids(ids, through=lambda node: isinstance(node.op, ops.DataMovement))
