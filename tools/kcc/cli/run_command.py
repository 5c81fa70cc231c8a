"""`kcc MODEL --run x.npy`: evaluates a Keras, Barracuda or Kerasify file."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kcc.arrays import numbered, read_arrays
from kcc.backends.output import Destination, write_output
from kcc.cli.console import Console
from kcc.cli.files import open_model, refuse_overwriting
from kcc.compiler.errors import UsageError, printable
from kcc.compiler.ir.types import Array
from kcc.loading import LOAD_KEYWORDS
from kcc.running import run_graph

Inputs = list[Array] | dict[str, Array]

_GPU_ADVICE = "this is the CPU's result; for the GPU, compile the model again"


def run_command(args: argparse.Namespace, console: Console) -> None:
    refuse_overwriting(args, [args.output])
    inputs = _inputs(args.run)
    outputs = _run_compiled(args, inputs, console)
    model_files: Sequence[str] = ()
    if outputs is None:
        graph = open_model(args)()
        model_files = graph.info.files
        console.doing("running the model")
        results = run_graph(graph, [inputs] if isinstance(inputs, Mapping) else inputs)
        outputs = {port.name: array for port, array in zip(graph.outputs, results, strict=True)}
        for warning in graph.all_warnings():
            console.warn(warning)
    if args.output:
        _save(Path(args.output), outputs, model_files)
        return
    for name, array in outputs.items():
        shown = np.array2string(array, 100, 6, suppress_small=True, threshold=_threshold())
        console.data(f"{printable(name)}: {array.dtype} {list(array.shape)}\n{shown}\n")


def _threshold() -> int:
    """A person gets the corners of a large array; a pipe gets all of it."""
    return 1000 if sys.stdout.isatty() else sys.maxsize


def _inputs(paths: Sequence[str]) -> Inputs:
    """One .npy for each input, or one .npz, by `in_0`, `in_1`, ... or by input name."""
    found = [read_arrays(path) for path in paths]
    if len(found) == 1 and "" not in found[0]:
        return numbered(found[0], "in") or numbered(found[0], "arr") or found[0]
    return [array for arrays in found for array in arrays.values()]


def _run_compiled(
    args: argparse.Namespace, inputs: Inputs, console: Console
) -> dict[str, Array] | None:
    """None if the model is not a file that kcc can simulate."""
    from kcc.backends.barracuda import simulator as barracuda
    from kcc.backends.kerasify import simulator as kerasify

    path = Path(args.model)
    for simulator in (barracuda, kerasify) if os.path.isfile(path) else ():
        if simulator.recognizes(path):
            for key in (*LOAD_KEYWORDS, "stateful"):
                if getattr(args, key):
                    raise UsageError(
                        f"--{key.replace('_', '-')} is for a Keras file, and {path} is compiled"
                    )
            if isinstance(inputs, dict) and len(inputs) > 1:
                raise UsageError(
                    "name the arrays in_0, in_1, ..., in the order of the file's inputs"
                )
            arrays = list(inputs.values()) if isinstance(inputs, dict) else inputs
            if simulator is kerasify:
                return dict(kerasify.run_file(path, arrays))
            return barracuda.run_file(
                path, arrays, lambda fault: console.warn(f"{path}: {fault}; {_GPU_ADVICE}")
            )
    return None


def _save(path: Path, outputs: dict[str, Array], protected: Sequence[str]) -> None:
    if path.suffix == ".npy" and len(outputs) > 1:
        raise UsageError(f"the model has {len(outputs)} outputs, so write them to an .npz file")

    def write(destination: Destination) -> None:
        by_position: dict[str, Any] = {f"out_{i}": y for i, y in enumerate(outputs.values())}
        with destination.open() as file:
            if path.suffix == ".npy":
                np.save(file, by_position["out_0"])
            else:
                np.savez(file, **by_position)

    write_output(path, False, write, protected=protected)
