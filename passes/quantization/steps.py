"""The passes of quantisation. Each imports its code when it runs, to keep start-up short."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kcc.compiler.ir.graph import Graph
from kcc.passes.manager import Context, Pass

if TYPE_CHECKING:
    from kcc.passes.quantization.session import Session


def _session(context: Context) -> Session:
    assert context.quantization is not None
    return context.quantization


@Pass.of("check-calibration")
def check_calibration(graph: Graph, context: Context) -> None:
    """Refuses data that does not fit the model, and warns if it is far from its statistics."""
    from kcc.passes.quantization import statistics

    statistics.check(graph, _session(context))


@Pass.of("prepare-int8")
def prepare_int8(graph: Graph, context: Context) -> None:
    """Respells ops in the forms that lose least as int8: a global pool gets a scale of its own."""
    from kcc.passes.quantization import preparation

    preparation.prepare(graph, context, _session(context))


@Pass.of("equalize", changes_results=True)
def equalize(graph: Graph, context: Context) -> None:
    """Evens out the ranges of a tensor's channels, and makes up for it in the next kernel."""
    from kcc.passes.quantization import equalization

    equalization.equalize(graph, _session(context))


@Pass.of("calibrate", changes_results=True)
def calibrate(graph: Graph, context: Context) -> None:
    """Chooses the ops that run in int8, and rounds their operands and results to their ranges."""
    from kcc.passes.quantization import activations

    activations.calibrate(graph, _session(context))


@Pass.of("clip-ranges", changes_results=True)
def clip_ranges(graph: Graph, context: Context) -> None:
    """Moves the ends of each range to where rounding and clipping together lose least."""
    from kcc.passes.quantization import activations

    activations.clip_ranges(_session(context))


@Pass.of("quantize-weights", changes_results=True)
def quantize_weights(graph: Graph, context: Context) -> None:
    """Stores kernels as int8, with a scale for each output channel."""
    from kcc.passes.quantization import weights

    weights.quantize(graph, _session(context))


@Pass.of("correct-biases", changes_results=True)
def correct_biases(graph: Graph, context: Context) -> None:
    """Moves each bias so that its channel has the mean that it has in the float model."""
    from kcc.passes.quantization import biases

    biases.correct(graph, _session(context))


@Pass.of("measure-error")
def measure_error(graph: Graph, context: Context) -> None:
    """Finds the outputs' error on the rows that were held back, and the layers that cost most."""
    from kcc.passes.quantization import measuring

    measuring.measure(graph, _session(context))
