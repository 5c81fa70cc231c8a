"""The TFLite target: its properties, and how its files are planned and run."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from kcc.backends.common.flatbuffer import MAX_FLATBUFFER_BYTES
from kcc.backends.common.op_table import OpTable
from kcc.backends.output import one_file
from kcc.backends.target import PortInfo, Program, Target
from kcc.backends.tflite import int8, micro
from kcc.backends.tflite.ops import TABLE
from kcc.backends.tflite.rewrites import activate_before_reshape
from kcc.backends.tflite.schema import Tensor
from kcc.backends.tflite.writer import File
from kcc.compiler.errors import UsageError
from kcc.compiler.ir.graph import Graph, Node, Port
from kcc.compiler.ir.types import Array
from kcc.passes.canonicalize.shapes import merge_reshapes
from kcc.passes.decompose.activations import fuse_activation


class TfliteTarget(Target):
    table = OpTable(TABLE, int8.table)
    channels_first = False
    supports_f16 = True
    supports_int8 = True
    supports_state = True
    shares_weights = True
    fusions = (fuse_activation, activate_before_reshape, merge_reshapes)
    flatbuffer_limit = MAX_FLATBUFFER_BYTES
    """A model of more bytes than this has its weights outside the flatbuffer, in the same file."""

    def has_int8_kernel(self, node: Node) -> bool:
        return int8.has_kernel(node)

    def emit(self, graph: Graph) -> Program:
        e = int8.Int8Emitter(graph, self).run()
        e.name_ports()
        subgraphs = e.subgraph().with_nested()
        file = File.of(subgraphs, self.flatbuffer_limit)

        def describe(port: Port, tensor: Tensor) -> PortInfo:
            plain = PortInfo.of(port, tensor.name, tensor.shape, tensor.dtype)
            return plain.on_grid(int8.grid_of(tensor))

        layers = e.listing(subgraphs[0].operators)
        details = {"builtins": file.versions, "micro": micro.describe(subgraphs, file.is_huge)}
        return Program(*e.ports(describe), one_file(file.write), layers, details)

    def execute(self, path: Path, program: Program, inputs: Sequence[Array]) -> list[Array]:
        try:
            from ai_edge_litert.interpreter import Interpreter
        except ImportError as error:
            raise UsageError(
                "running a TFLite file needs LiteRT: install ai-edge-litert, "
                "or kcc with its 'verify' extra"
            ) from error
        with _without_stderr():
            results = Interpreter(str(path)).get_signature_runner()(**program.feeds(inputs))
        return [results[port.name] for port in program.outputs]


@contextmanager
def _without_stderr() -> Iterator[None]:
    """LiteRT announces XNNPACK there, and has no switch for that. Its errors are raised too."""
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
