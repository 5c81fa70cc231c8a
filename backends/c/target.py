"""The C target: its properties, and how its files are planned and run."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kcc.backends.c.emitter import CEmitter
from kcc.backends.c.ops import TABLE
from kcc.backends.c.writer import SIGNATURE, Source, header_of
from kcc.backends.common.fixed_sizes import require_fixed_sizes
from kcc.backends.settings import Settings
from kcc.backends.target import PortInfo, Program, Target
from kcc.compiler.errors import InputError
from kcc.compiler.ir.graph import Graph
from kcc.compiler.ir.types import Array

_MOST_WEIGHT_BYTES = 1 << 28


class CTarget(Target):
    table = TABLE
    channels_first = False
    supports_state = True
    one_step_when_stateful = True
    early_passes = (require_fixed_sizes,)
    why_not_run = "there is no C compiler: install cc, gcc or clang, or name one in CC"

    def __init__(self, settings: Settings) -> None:
        super().__init__(replace(settings, batch_size=settings.batch_size or 1))

    def emit(self, graph: Graph) -> Program:
        e = CEmitter(graph, self).run()
        source = Source(e)
        inputs, outputs = e.ports(lambda port, x: PortInfo.of(port, shape=x.shape))
        details = {"weight_bytes": source.weight_bytes, "arena_bytes": source.arena.bytes}
        if source.weight_bytes > _MOST_WEIGHT_BYTES:
            graph.warn(
                f"a C compiler needs many GB of memory for {source.weight_bytes >> 20} MiB of "
                "weights; --target onnx and --target tflite keep them in a file of data"
            )
        layers = e.listing(source.calls)
        return Program(inputs, outputs, source.write, layers, details, list(source.costs()))

    def check_output(self, path: Path) -> None:
        """The user named only the source file, and may have a header of their own beside it."""
        real = Path(os.path.realpath(path))
        header = real.parent / header_of(real.name)
        if header.is_file() and SIGNATURE.encode() not in header.read_bytes():
            raise InputError(
                f"{header} was not written by kcc, and would be overwritten; "
                "move it, or choose another name with -o"
            )

    def execute(self, path: Path, program: Program, inputs: Sequence[Array]) -> list[Array] | None:
        from kcc.backends.c import running

        compiler = running.find_compiler()
        return running.run(compiler, path, program, inputs) if compiler else None
