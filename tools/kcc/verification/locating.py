"""Finds the first wrong layer of a written model, by bisecting over truncated copies of it."""

from __future__ import annotations

import tempfile
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from kcc.backends.output import write_output
from kcc.backends.target import Program
from kcc.compilation import Compilation
from kcc.compiler.errors import KccError
from kcc.compiler.ir.graph import Graph, LayerOutput, Port, Value
from kcc.compiler.ir.types import Array, inverse
from kcc.running import layer_results
from kcc.verification.comparing import Point, Reading
from kcc.verification.trial import Trial


def run_written(
    compilation: Compilation,
    path: Path,
    program: Program,
    inputs: Sequence[Array],
    shapes: Sequence[tuple[int, ...]],
) -> list[Array] | None:
    """A file's outputs, in Keras's layout and `shapes`; None if kcc cannot run its target."""
    assert compilation.target is not None
    feeds = [port.from_keras(x) for port, x in zip(program.inputs, inputs, strict=True)]
    results = compilation.target.execute(path, program, feeds)
    if results is None:
        return None
    return [
        port.to_keras(result, shape) if np.size(result) == np.prod(shape) else result
        for port, result, shape in zip(program.outputs, results, shapes, strict=True)
    ]


@dataclass(frozen=True)
class WrittenLayers:
    """`graph` is what the writer was given, and `find_fault` says where readings are wrong."""

    compilation: Compilation
    graph: Graph
    trial: Trial
    find_fault: Callable[[Trial, Mapping[Point, Reading]], Point | None]

    def first_fault(self) -> Point | None:
        def differs(index: int) -> bool:
            while index >= 0 and not (readings := self._read(*self._layers[index])):
                index -= 1
            return index >= 0 and self.find_fault(self.trial, readings) is not None

        first = bisect_left(range(len(self._layers)), True, key=differs)
        return self._layers[first][0][:2] if first < len(self._layers) else None

    def before_saturation(self) -> dict[Point, Reading]:
        """The last unsaturated layer's result, if an output is saturated and so hides errors."""
        expected = self.trial.expected.readings
        if any(expected[index].is_saturated for index in range(len(self.graph.outputs))):
            for output, value in reversed(self._layers):
                if not expected[output[:2]].is_saturated:
                    return self._read(output, value)
        return {}

    @cached_property
    def _layers(self) -> list[tuple[LayerOutput, Value]]:
        """The layers' results that the reference has too, in its order, and each value once."""
        found = {output[:2]: (output, value) for output, value in layer_results(self.graph)}
        firsts: dict[Value, LayerOutput] = {}
        for point in self.trial.expected.readings:
            if isinstance(point, tuple) and point in found and found[point][1].node.operands:
                firsts.setdefault(found[point][1], found[point][0])
        return [(output, value) for value, output in firsts.items()]

    def _read(self, output: LayerOutput, value: Value) -> dict[Point, Reading]:
        """Writes and runs the model up to `value`. Empty if the target cannot end a model there."""
        assert self.compilation.entry is not None
        cut, point = self.graph.copy(), output[:2]
        end = cut[value.node.name].results[value.index]
        cut.outputs = [Port(output.layer, end, output.axes and inverse(output.axes))]
        cut.remove_dead(cut.nodes())
        shapes = [self.trial.expected.readings[point].shape]
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "part")
            try:
                program = self.compilation.emit(cut)
                write_output(path, not self.compilation.entry.suffix, program.write)
                results = run_written(self.compilation, path, program, self.trial.inputs, shapes)
            except KccError:
                return {}
        return {point: Reading.of(results[0], point)} if results else {}


def describe_layer(graph: Graph, point: tuple[str, int]) -> str:
    layer = point[0]
    value = next(value for output, value in layer_results(graph) if output[:2] == point)
    others = [repr(other) for other in value.node.layers if other != layer]
    fused = f", computed together with {', '.join(others)}" if others else ""
    return f"{layer!r} ({graph.info.class_of(layer)}){fused}"
