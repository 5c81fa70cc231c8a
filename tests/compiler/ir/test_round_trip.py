"""Printing, parsing and printing gives the same text, for golden cases after every pass."""

import os
import zlib
from contextlib import suppress

import pytest

import kcc
from kcc.backends.settings import Settings
from kcc.compilation import Compilation, Request
from kcc.compiler.ir.parser import parse_graph
from support.golden import spread_of_cases

TARGETS = (
    "onnx",
    "barracuda",
    "caffe",
    "bigdl",
    "systemml",
    "systemds",
    "kerasify",
    "tflite",
    "c",
    "keras",
)
EVERY_TARGET = bool(os.environ.get("KCC_EVERY_TARGET"))


def structure(graph):
    """All that the text should hold, taken from the objects and not from the printer."""
    ports = [(p.name, p.value.name, p.axes or None, p.state) for p in graph.inputs + graph.outputs]
    return ports + [
        (
            node.name,
            node.layers,
            meaning(node.op),
            [x.name for x in node.operands],
            [(y.name, y.type) for y in node.results],
        )
        for node in graph.nodes()
    ]


def meaning(op):
    if isinstance(op, kcc.ops.Load):
        return [(weight.dtype, weight.precision_sensitive) for weight in op.weights]
    return (structure(op.body), op.sequences, op.reverse) if isinstance(op, kcc.ops.Loop) else op


@pytest.mark.parametrize("case", spread_of_cases(5), ids=str)
def test_the_text_survives_every_pass(case):
    seen = set()

    def check(record, graph):
        if (text := str(graph)) not in seen:
            seen.add(text)
            parsed = parse_graph(text, record.name if record else "lower")
            assert str(parsed) == text
            assert structure(parsed) == structure(graph)

    turn = zlib.crc32(case.name.encode())
    for target in TARGETS if EVERY_TARGET else [TARGETS[turn % len(TARGETS)]]:
        graph = case.load(**case.load_options(fix_sizes=target != "onnx"))
        check(None, graph)
        settings = Settings(compress_f16=target in ("onnx", "barracuda") and turn % 2 == 0)
        with suppress(kcc.UnsupportedError):
            Compilation(Request(target, settings=settings)).transform(graph, [check])
