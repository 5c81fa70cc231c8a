"""A compiled model."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kcc.backends.output import write_output
from kcc.backends.target import PortInfo, Program, Target
from kcc.compilation import Result
from kcc.compiler.ir.graph import Graph
from kcc.loading import Source
from kcc.reporting import describe_model, describe_passes, describe_port, describe_text
from kcc.survey import warn_of_cost

if TYPE_CHECKING:
    from kcc.verification.verifier import Verification


class Artifact:
    """What `kcc.compile` returns. The weights stay in the model's file until `save` reads them."""

    def __init__(self, result: Result, source: Source) -> None:
        compilation = result.compilation
        assert compilation.entry and compilation.target and result.program
        self._result = result
        self._source = source
        self._is_folder = not compilation.entry.suffix
        self._target = compilation.target
        self._program = result.program

    @property
    def target(self) -> Target:
        return self._target

    @property
    def program(self) -> Program:
        """What the target's `emit` returned."""
        return self._program

    @property
    def graph(self) -> Graph:
        """A copy of the graph as the target's writer saw it."""
        return self._result.graph.copy()

    @property
    def inputs(self) -> tuple[PortInfo, ...]:
        """How to feed the artifact, in Keras's order."""
        return tuple(self._program.inputs)

    @property
    def outputs(self) -> tuple[PortInfo, ...]:
        return tuple(self._program.outputs)

    @property
    def warnings(self) -> tuple[str, ...]:
        """Those about the weights' values come once `save` has read them."""
        return tuple(self._result.graph.all_warnings())

    @property
    def report(self) -> dict[str, Any]:
        """What `--report` writes, as JSON values."""
        assert self._result.overhead
        quantization = self._result.quantization
        return {
            "model": describe_model(self._result.graph.info),
            "target": self._target.name,
            "inputs": [describe_port(port) for port in self.inputs],
            "outputs": [describe_port(port) for port in self.outputs],
            **describe_text(self._result.graph, self.inputs),
            **self._program.details,
            **({"quantization": quantization.as_json()} if quantization else {}),
            "cost": self._result.overhead.as_json(),
            "passes": describe_passes(self._result.records),
            "warnings": list(self.warnings),
        }

    def save(
        self, path: str | os.PathLike[str], *, check: Callable[[Path], None] | None = None
    ) -> list[Path]:
        """Writes the file or folder, whole or not at all, and returns the files written.

        `check` is called on a staged copy. If it raises, `path` is left as it was.
        """
        self._target.check_output(Path(path))
        write, protected = self._program.write, self._result.graph.info.files
        files = write_output(Path(path), self._is_folder, write, protected=protected, check=check)
        size = sum(file.stat().st_size for file in files)
        self._result = warn_of_cost(self._result, self._source, size)
        return files

    def verify(
        self,
        *,
        recorded: str | os.PathLike[str] | Mapping[str, Any] | None = None,
        tolerance: float | None = None,
    ) -> Verification:
        """The same as `kcc.verify(artifact)`."""
        from kcc.verification.verifier import verify_passes

        verifier = verify_passes(self._source(), self._result.compilation, recorded, tolerance)
        with tempfile.TemporaryDirectory() as scratch:
            self.save(Path(scratch, "model"), check=partial(verifier.check_written, self._result))
        return verifier.result()

    def __getstate__(self) -> tuple[Result, Graph]:
        """A program is made of closures, so a copy emits it again. No pass runs a second time."""
        return replace(self._result, program=None), self._source()

    def __setstate__(self, state: tuple[Result, Graph]) -> None:
        result, loaded = state
        program = result.compilation.emit(result.graph)
        Artifact.__init__(self, replace(result, program=program), loaded.copy)

    def __repr__(self) -> str:
        return f"<kcc.Artifact {self._result.graph.info.name!r} for {self._target.name}>"
