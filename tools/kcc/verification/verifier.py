"""`--verify`: the same inputs through the graph after each pass, and through the artifact."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kcc.arrays import numbered, read_arrays
from kcc.compilation import Compilation, Result
from kcc.compiler.errors import InputError, UsageError, VerificationError
from kcc.compiler.ir.graph import Graph
from kcc.compiler.ir.opaque import refuse_opaque
from kcc.compiler.ir.types import Array
from kcc.passes.manager import PassRecord
from kcc.verification.comparing import Point, Reading, Run, readings_of
from kcc.verification.locating import WrittenLayers, describe_layer, run_written
from kcc.verification.noise import follows_discontinuity
from kcc.verification.samples import draw_trials
from kcc.verification.trial import BEYOND_CHECKING, Trial

Recording = str | os.PathLike[str] | Mapping[str, Any]
"""Inputs and outputs from Keras (`in_0`, `out_0`, ...): an .npz file, or its arrays."""

_TOLERANCE, _FLOAT16_TOLERANCE = 1e-4, 2e-2
_OTHER_SCALE_ADVICE = " If your data is never like that, check on your own with --verify-with."


@dataclass(frozen=True)
class Verification:
    """`largest_error` is a share of the largest magnitude in an output."""

    largest_error: float
    checked: tuple[str, ...]
    not_checked: tuple[str, ...]

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        lines = [f"verified {'; '.join(self.checked)}: largest error {self.largest_error:.1e}"]
        return "\n".join(lines + [f"not checked: {gap}" for gap in self.not_checked])


class Verifier:
    """Takes the graph before any pass. `after_pass` is an instrument for `Compilation.run`."""

    def __init__(
        self,
        graph: Graph,
        compilation: Compilation,
        recorded: Recording | None = None,
        tolerance: float | None = None,
    ) -> None:
        if tolerance is not None and not tolerance >= 0:
            raise UsageError(f"the tolerance cannot be {tolerance}")
        refuse_opaque(graph, [port.value for port in graph.outputs])
        self._compilation = compilation
        self._warn = graph.warn
        self._given_tolerance = tolerance
        self._is_float16 = False
        self._largest_error = 0.0
        self._passes = 0
        self._state: object = None
        self._trials: list[Trial] = []
        self._rows: list[Array] | None = None
        self._checked: list[str] = []
        self._not_checked: list[str] = []
        self._beyond_checking: set[int] = set()
        self._unscaled: list[tuple[str, Graph]] = []
        """The graph after each pass, kept until it has been checked at the other scales."""
        self._check_checksums(graph)
        if recorded is None:
            self._start_from(graph)
            self._note_unchecked("that kcc reads the model as Keras does; see --verify-with")
        else:
            inputs, outputs = _read_recording(graph, recorded)
            self._start_from(graph, inputs)
            fault = "the model as kcc reads it differs from Keras's outputs"
            self._compare(self._trials[0], readings_of(outputs), fault, graph)
            self._expect_finite_where(outputs, fault, graph)
            self._checked.append("the model against Keras's outputs")
            self._fit_batch()

    def after_pass(self, record: PassRecord, graph: Graph) -> None:
        current = self._compilation.passes[self._passes]
        self._passes += 1
        state, self._state = self._state, _state_of(graph)
        if current.changes_results and self._compilation.pipeline.quantizes(current):
            self._check_other_scales()
            self._start_from(graph, self._calibration_rows(graph))
            self._fit_batch()
            self._note_unchecked("the error of quantising: the quantised graph is the reference")
        elif current.changes_results:
            self._check_other_scales()
            self._start_from(graph)
            self._note_unchecked(f"pass {record.name}, which is meant to change the results")
        elif state != self._state:
            if current.name == "compress-f16":
                self._check_other_scales()
                self._is_float16 = True
            self._check_pass(self._trials[0], record.name, graph)
            if self._trials[1:]:
                self._unscaled.append((record.name, graph.copy()))
        if self._passes == len(self._compilation.passes):
            self._check_other_scales()

    def check_written(self, result: Result, path: Path) -> None:
        """Runs the file or folder at `path`, which was written from `result`."""
        assert result.compilation.entry and result.program
        name, graph = result.compilation.entry.name, result.graph
        fault = f"the {name} writer's output differs from the graph that it was given"
        for trial in self._trials:
            shapes = [output.shape for output in trial.expected.outputs]
            results = run_written(self._compilation, path, result.program, trial.inputs, shapes)
            if results is None:
                assert result.compilation.target
                cause = result.compilation.target.why_not_run or f"kcc cannot run {name}"
                self._note_unchecked(f"the files that were written, since {cause}")
                return
            layers = WrittenLayers(self._compilation, graph, trial, self._first_fault)
            if trial.description and _overflows(results, trial.expected.outputs):
                # Only a warning: the limit is the runtime's, and real data may never reach it.
                layer = layers.first_fault()
                where = describe_layer(graph, layer) if isinstance(layer, tuple) else "the output"
                self._warn(f"on {trial.description}, the {name} file overflows at {where}")
                self._note_unchecked(
                    f"the written {name} file on {trial.description}, where it overflows"
                )
                continue
            self._compare(trial, readings_of(results), fault, graph, layers.first_fault)
            if trial is self._trials[0]:
                self._compare(trial, layers.before_saturation(), fault, graph, layers.first_fault)
        self._checked.append(f"the written {name} file")

    def result(self) -> Verification:
        passes = f"{self._passes} passes, in the interpreter"
        return Verification(self._largest_error, (passes, *self._checked), tuple(self._not_checked))

    @property
    def _tolerance(self) -> float:
        if self._given_tolerance is not None:
            return self._given_tolerance
        return _FLOAT16_TOLERANCE if self._is_float16 else _TOLERANCE

    @property
    def _batch(self) -> int | None:
        """The size that the artifact will fix. A target may have one of its own by default."""
        return (self._compilation.target or self._compilation.request).settings.batch_size

    def _note_unchecked(self, gap: str) -> None:
        if gap not in self._not_checked:
            self._not_checked.append(gap)

    def _check_checksums(self, graph: Graph) -> None:
        try:
            for check in graph.info.checksums:
                check()
        except ImportError:
            self._note_unchecked("the checkpoint's checksums; install kcc with its 'verify' extra")
        else:
            if graph.info.checksums:
                self._checked.append("the checksums in the model's file")

    def _start_from(self, graph: Graph, inputs: Sequence[Array] | None = None) -> None:
        reference = graph.copy()
        reference.remove_dead(reference.nodes())
        self._state = _state_of(graph)
        self._trials = (
            draw_trials(reference, self._batch) if inputs is None else [Trial(reference, inputs)]
        )
        first = self._trials[0]
        for index, output in enumerate(first.expected.outputs):
            if not np.isfinite(output).all():
                self._note_unchecked(f"{_name(first, index)}, where it is NaN or infinite")
            elif first.is_chaotic(index):  # even if the simulator agrees exactly
                self._note_unverifiable(index)

    def _expect_finite_where(self, recorded: Sequence[Array], fault: str, graph: Graph) -> None:
        """A comparison passes over what is not finite in the reference, which here is on trial."""
        trial = self._trials[0]
        for index, (own, wanted) in enumerate(zip(trial.expected.outputs, recorded, strict=True)):
            if (np.isfinite(wanted) & ~np.isfinite(own)).any():
                raise VerificationError(
                    f"{graph.info.source}: {fault}: {_name(trial, index)} is NaN or infinite "
                    "where Keras's is not."
                )

    def _calibration_rows(self, graph: Graph) -> list[Array] | None:
        """On other inputs, a calibrated graph might only saturate."""
        from kcc.passes.quantization.rows import Rows

        quantization = self._compilation.request.settings.quantization
        if self._rows is None and quantization and quantization.data:
            self._rows = Rows(graph, quantization.data, lambda activity: None).sample()
        return self._rows

    def _fit_batch(self) -> None:
        """Recorded inputs are repeated or cut to the batch size that the artifact will fix."""
        if batch := self._batch:
            first = self._trials[0]
            if any(len(x) != batch for x in first.inputs):
                inputs = [np.resize(x, (batch, *x.shape[1:])) for x in first.inputs]
                self._trials = [Trial(first.reference, inputs)]

    def _check_pass(self, trial: Trial, name: str, graph: Graph) -> None:
        fault = f"pass {name!r} changed what the model computes"
        self._compare(trial, Run.of(graph, trial.inputs).readings, fault, graph)

    def _check_other_scales(self) -> None:
        """Runs the latest graph. If that is wrong, runs the earlier ones to find the pass."""
        history, self._unscaled = self._unscaled, []
        for trial in self._trials[1:] if history else ():
            if self._first_fault(trial, Run.of(history[-1][1], trial.inputs).readings) is not None:
                for name, graph in history:
                    self._check_pass(trial, name, graph)

    def _compare(
        self,
        trial: Trial,
        readings: Mapping[Point, Reading],
        fault: str,
        graph: Graph,
        locate: Callable[[], Point | None] = lambda: None,
    ) -> None:
        errors = trial.errors_of(readings)
        wrong = [point for point, error in errors.items() if self._is_fault(trial, point, error)]
        if wrong:
            point = next((point for point in wrong if isinstance(point, int)), wrong[0])
            layer = locate() or wrong[0]
            inputs = f", on {trial.description}" if trial.description else ""
            raise VerificationError(
                f"{graph.info.source}: {fault}{inputs}: "
                f"{_name(trial, point)} {self._difference(trial, point, readings, errors[point])}."
                + (
                    f" The first layer that differs is {describe_layer(graph, layer)}."
                    if isinstance(layer, tuple)
                    else ""
                )
                + (_OTHER_SCALE_ADVICE if trial.description else "")
            )
        for point, error in errors.items():
            if isinstance(point, int) and not trial.description:
                if error > self._tolerance and trial.is_beyond_checking(point, error):
                    self._note_unverifiable(point)
                else:
                    self._largest_error = max(self._largest_error, error)

    def _note_unverifiable(self, output: int) -> None:
        if output in self._beyond_checking:
            return
        self._beyond_checking.add(output)
        name = _name(self._trials[0], output)
        rounding = "float16 rounding" if self._is_float16 else "rounding"
        self._note_unchecked(f"{name}, since the model magnifies {rounding} beyond checking")
        self._warn(
            f"the model magnifies {rounding}: that alone moves {name} by more than "
            f"{BEYOND_CHECKING:.0%}, so it cannot be verified, and no two runtimes need agree on it"
        )

    def _first_fault(self, trial: Trial, readings: Mapping[Point, Reading]) -> Point | None:
        errors = trial.errors_of(readings).items()
        return next((point for point, error in errors if self._is_fault(trial, point, error)), None)

    def _is_fault(self, trial: Trial, point: Point, error: float) -> bool:
        if error <= self._tolerance:
            return False
        if isinstance(point, tuple) or trial.description:
            return not trial.is_rounding(point, error, self._is_float16)
        if self._given_tolerance is not None:
            return True
        # The user can do without float16, so an output that it spoils is a fault. The exceptions
        # are outputs past a discontinuity, and inputs at the edge of a function's domain.
        output = trial.reference.outputs[point].value
        has_edges = bool(trial.expected.out_of_range) or follows_discontinuity(output)
        return not trial.is_rounding(point, error, self._is_float16 and has_edges)

    def _difference(
        self, trial: Trial, point: Point, readings: Mapping[Point, Reading], error: float
    ) -> str:
        shape, expected = readings[point].shape, trial.expected.readings[point].shape
        if shape != expected:
            return f"has shape {shape} against {expected}"
        if math.isinf(error):
            return "is NaN or infinite in one, and not in the other"
        return f"is off by {error:.2g} of its largest value (allowed: {self._tolerance:g})"


def verify_passes(
    graph: Graph, compilation: Compilation, recorded: Recording | None, tolerance: float | None
) -> Verifier:
    """Runs the passes on `graph`, in place, and checks its results after each."""
    verifier = Verifier(graph, compilation, recorded, tolerance)
    compilation.transform(graph, [verifier.after_pass])
    return verifier


def _overflows(results: Sequence[Array], expected: Sequence[Array]) -> bool:
    pairs = zip(results, expected, strict=True)
    return any(np.isfinite(got).sum() < np.isfinite(wanted).sum() for got, wanted in pairs)


def _name(trial: Trial, point: Point) -> str:
    if isinstance(point, int):
        return f"output {trial.reference.outputs[point].name!r}"
    return f"the result of layer {point[0]!r}"


def _state_of(graph: Graph) -> object:
    """Compares equal after a pass that only reordered nodes, so that it needs no new run."""
    nodes = {node: (node.op, node.operands) for node in graph.nodes()}
    return nodes, list(graph.inputs), list(graph.outputs)


def _read_recording(graph: Graph, recorded: Recording) -> tuple[list[Array], list[Array]]:
    arrays = recorded if isinstance(recorded, Mapping) else read_arrays(recorded)
    inputs, outputs = numbered(arrays, "in"), numbered(arrays, "out")
    if (len(inputs), len(outputs)) != (len(graph.inputs), len(graph.outputs)):
        wanted = [f"in_{i}" for i in range(len(graph.inputs))]
        wanted += [f"out_{i}" for i in range(len(graph.outputs))]
        source = "the recording" if isinstance(recorded, Mapping) else recorded
        raise InputError(f"{source} must hold the arrays {wanted}, and holds {list(arrays)}")
    return inputs, outputs
