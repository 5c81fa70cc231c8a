"""`kcc MODEL --run x.npy`: evaluates a Keras, Barracuda or Kerasify file."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from kcc.arrays import Inputs, read_inputs, write_outputs
from kcc.cli.console import Console
from kcc.cli.files import open_model, refuse_overwriting
from kcc.compiler.errors import UsageError, printable
from kcc.compiler.ir.types import Array
from kcc.loading import LOAD_KEYWORDS, given_options
from kcc.running import run_graph, simulator_for


def run_command(args: argparse.Namespace, console: Console) -> None:
    refuse_overwriting(args, [args.output])
    inputs = read_inputs(args.run)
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
        write_outputs(Path(args.output), list(outputs.values()), model_files)
        return
    for name, array in outputs.items():
        shown = np.array2string(array, 100, 6, suppress_small=True, threshold=_threshold())
        console.data(f"{printable(name)}: {array.dtype} {list(array.shape)}\n{shown}\n")


def _threshold() -> int:
    """A large array is abbreviated on a terminal, and printed whole to a pipe."""
    return 1000 if sys.stdout.isatty() else sys.maxsize


def _run_compiled(
    args: argparse.Namespace, inputs: Inputs, console: Console
) -> dict[str, Array] | None:
    """None if the model is not a file that kcc can simulate."""
    path = Path(args.model)
    simulate = simulator_for(path, console.warn)
    if simulate is None:
        return None
    if given := given_options({key: getattr(args, key) for key in (*LOAD_KEYWORDS, "stateful")}):
        flag = given[0].replace("_", "-")
        raise UsageError(f"--{flag} is for a Keras file, and {path} is compiled")
    if isinstance(inputs, dict) and len(inputs) > 1:
        raise UsageError("name the arrays in_0, in_1, ..., in the order of the file's inputs")
    return simulate(list(inputs.values()) if isinstance(inputs, dict) else inputs)
