"""A compiled model."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from kcc.backends.output import write_output
from kcc.backends.target import PortInfo
from kcc.compilation import Compilation
from kcc.compiler.ir.graph import Graph
from kcc.overhead import Overhead, tally_model
from kcc.passes.manager import Instrument
from kcc.reporting import describe_model, describe_passes, describe_port


class Artifact:
    """What `kcc.compile` returns. The weights stay in the model's file until `save` reads them."""

    def __init__(
        self,
        compilation: Compilation,
        lower: Callable[[], Graph],
        instruments: Sequence[Instrument] = (),
        graph: Graph | None = None,
    ) -> None:
        assert compilation.entry is not None and compilation.target is not None
        self._compilation = compilation
        self._entry = compilation.entry
        self._target = compilation.target
        self._lower = lower
        self._graph = lower() if graph is None else graph
        model = tally_model(self._graph)
        self._records = compilation.transform(self._graph, instruments)
        self._program = compilation.emit(self._graph)
        self._overhead = Overhead.of(model, self._graph, self._target, self._program)
        self._warn_of_cost(None)

    @property
    def graph(self) -> Graph:
        """A copy of the graph as the target's writer saw it."""
        return self._graph.copy()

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
        return tuple(self._graph.all_warnings())

    @property
    def report(self) -> dict[str, Any]:
        """What `--report` writes, as JSON values."""
        return {
            "model": describe_model(self._graph.info),
            "target": self._entry.name,
            "inputs": [describe_port(port) for port in self.inputs],
            "outputs": [describe_port(port) for port in self.outputs],
            **self._program.details,
            "cost": self._overhead.as_json(),
            "passes": describe_passes(self._records),
            "warnings": list(self.warnings),
        }

    def save(self, path: str | os.PathLike[str]) -> list[Path]:
        """Writes the file or folder, whole or not at all, and returns the files written."""
        return self._save(Path(path))

    def _save(self, path: Path, check: Callable[[Path], None] | None = None) -> list[Path]:
        is_folder = not self._entry.suffix
        protected = self._graph.info.files
        files = write_output(path, is_folder, self._program.write, protected=protected, check=check)
        estimated = self._overhead.warning
        self._overhead = replace(self._overhead, bytes=sum(file.stat().st_size for file in files))
        self._warn_of_cost(estimated)
        return files

    def _warn_of_cost(self, outdated: str | None) -> None:
        if outdated:
            self._graph.warnings.remove(outdated)
        elif self._overhead.is_costly:
            from kcc.survey import native_target

            native = native_target(self._lower(), self._compilation.request)
            self._overhead = replace(self._overhead, native_target=native)
        if warning := self._overhead.warning:
            self._graph.warn(warning)

    def __repr__(self) -> str:
        return f"<kcc.Artifact {self._graph.info.name!r} for {self._entry.name}>"
