"""Predicts without XNNPACK, in an old runtime, and in TFLite Micro. Each file is called twice."""

import pytest

from support.engines import Batch
from support.golden import cases
from support.tflite_graphs import FIXED, OPEN

pytestmark = pytest.mark.engine

GOLDEN = [case for tag in ("core", "rnn") for case in cases("keras3/*", tag=tag)]
GOLDEN = {case.name: case for case in GOLDEN if "dynamic" not in case.tags}
MICRO_LACKS = {
    **dict.fromkeys(("uint8", "bytes_wrap_round", "selection"), "CAST of uint8"),
    "int32": "TRANSPOSE of int32",
    "int64": "ADD of int64",
    "many_axes": "BROADCAST_TO of 6 axes",
}
"""For each graph that Micro cannot run, one of the reasons that the report must give."""


@pytest.fixture(scope="module", params=["plain", "old"])
def interpreted(request, tmp_path_factory):
    batch = Batch("tflite", tmp_path_factory.mktemp(request.param))
    for name, build in (FIXED | OPEN).items():
        batch.add_graph(name, build())
    return batch.run(request.param)


@pytest.fixture(scope="module")
def micro(tmp_path_factory):
    batch = Batch("tflite", tmp_path_factory.mktemp("micro"))
    for name, build in FIXED.items():
        batch.add_graph(name, build(), batch_size=3)
    for case in GOLDEN.values():
        batch.add_case(case, batch_size=len(case.inputs[0]))
    return batch.run("micro")


@pytest.mark.parametrize("name", FIXED | OPEN)
def test_litert_without_xnnpack(interpreted, name):
    interpreted.check(name)


@pytest.mark.parametrize("name", FIXED | GOLDEN)
def test_micro_runs_it_unless_the_report_says_why_not(micro, name):
    lacks = micro.artifacts[name].report["micro"]["lacks"]
    if name in MICRO_LACKS:
        assert MICRO_LACKS[name] in lacks
        with pytest.raises(AssertionError):
            micro.check(name)
    else:
        assert not lacks
        micro.check(name)
