"""Scripts on the real SystemDS and SystemML: on one node, and on a cluster of two workers."""

import json

import numpy as np
import pytest

import kcc
from kcc.compiler import ops
from kcc.compiler.ir.types import DType
from support.golden import case_named
from support.graphs import Sketch, assert_close
from support.keras_configs import functional, layer, lowered, source
from support.op_graphs import GRAPHS
from support.spark_engines import GOLDEN, batch_of, cluster, read_csv, submit

pytestmark = pytest.mark.engine

# 3-D ops reach DML as 2-D ones, in long scripts; one of each kind is enough.
OPS = [name for name in GRAPHS if "-3" not in name or name.endswith(("pooling-3-max", "axis-3"))]
OLDER = ["unary", "binary", "selection", "movement", "products", "along_an_axis-2", "ids-(3,)"]
OLDER += ["convolution-2-(4, 4)", "transposed_convolution-2", "pooling-2-max", "reduction-prod"]
OLDER += ["recurrence-lstm", "hostile_names", "large_transposes", "odd_ports"]
OLDER += ["infinite_mask-(3, 2)", "scaling_what_is_mostly_zero"]
OLDER += ["large_movement-True", "large_movement-False", "long_causal_attention-7"]


@pytest.fixture(scope="module")
def systemds(tmp_path_factory):
    batch = batch_of("systemds", tmp_path_factory.mktemp("systemds"), OPS, GOLDEN)
    g = Sketch()
    lookup = g.finish(g.add(ops.Gather(0), g.weight(4, 1), g.batch(1, dtype=DType.INT32)))
    batch.add("bad id", kcc.compile(lookup, "systemds"), [np.array([[4]])], [np.zeros((1, 1, 1))])
    batch.add_graph("rewritten", what_the_optimiser_rewrites())
    return batch.run()


def what_the_optimiser_rewrites():
    g = Sketch()
    x = g.batch(4)
    column = g.slice(x, 1, 0, 1)
    joined = [g.concat([x, g.broadcast(y, x.shape, [x])], 1) for y in (g.weight(1, 4), column)]
    return g.finish(*joined, *g.add_node(ops.TopK(1), column).results)


def test_a_broadcast_can_be_joined_and_one_element_ranked(systemds):
    systemds.check("rewritten")


@pytest.fixture(scope="module")
def systemml(tmp_path_factory):
    return batch_of("systemds", tmp_path_factory.mktemp("ml"), OLDER, size=1).run("--systemml")


@pytest.mark.parametrize("name", [*OPS, *GOLDEN])
def test_on_systemds(systemds, name):
    systemds.check(name)


@pytest.mark.parametrize("name", OLDER)
def test_on_systemml_with_one_sample(systemml, name):
    systemml.check(name)


def test_lists_of_cells_keep_their_shape_on_spark(tmp_path):
    batch_of("systemds", tmp_path, ["large_movement-False"]).run("--spark").check(
        "large_movement-False"
    )


def test_an_id_past_the_table_stops_the_script(systemds):
    with pytest.raises(AssertionError, match="id out of range"):
        systemds.outputs("bad id")


def test_the_example_scores_a_data_set_on_the_cluster(tmp_path):
    case = case_named("keras3/mlp")
    artifact = case.compile("systemds")
    artifact.save(tmp_path / "model")
    (rows,), data = case.inputs, tmp_path / "inputs" / f"{artifact.inputs[0].name}.csv"
    data.parent.mkdir()
    np.savetxt(data, rows, "%.9g", ",")
    about = {"data_type": "matrix", "format": "csv", "rows": len(rows), "cols": rows.shape[1]}
    data.with_suffix(".csv.mtd").write_text(json.dumps(about))
    folders = [tmp_path / name for name in ("model", "inputs", "outputs")]
    with cluster("systemds", tmp_path / "cluster") as master:
        submit("systemds", tmp_path, master, *folders, "-exec", "spark")
    assert_close([read_csv(folders[2] / f"{artifact.outputs[0].name}.csv")], case.outputs)
    logs = (tmp_path / "cluster").glob("worker*/app-*/*/stderr")
    assert any("Finished task" in log.read_text() for log in logs)


def test_ids_past_2_to_the_24_are_looked_up_exactly(tmp_path):
    batch = batch_of("systemds", tmp_path)
    vocabularies = {"near": [20240101, 20240102, 20240103], "far": [20240101, 91234567891, 5]}
    for name, ids in vocabularies.items():
        lookup = layer("IntegerLookup", "ids", "x", vocabulary=ids)
        graph = lowered(functional(source(1, dtype="int64"), lookup))
        batch.add_graph(name, graph, [np.array([*ids, 20240100, 91234567890])[:, None]])
    batch.run()
    for name in vocabularies:
        assert batch.outputs(name)[0].ravel().tolist() == [1, 2, 3, 0, 0]
