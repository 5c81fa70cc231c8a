"""Times kcc's C against ONNX Runtime and LiteRT with XNNPACK, for one sample on one thread.

It prints a table for docs/performance.md, which gives the method. The models are built once
with real Keras, and kept under $KCC_ENVS.
"""

import argparse
import json
import math
import shlex
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import c_runtimes
import environments
import numpy as np
from c_runtimes import Ready, Repeat
from page import markdown_row

import kcc
from kcc.arrays import numbered
from kcc.compiler.ir.types import BATCH
from kcc.passes.decompose.recurrent import unroll
from kcc.passes.manager import Pass
from kcc.passes.transforms.one_step import one_step

MODELS = (
    *("LSTMStep", "GRUStep", "TinyMLP", "MLPPolicy", "StackedLSTM", "StackedGRU"),
    *("KeywordSpotter", "AudioConv1D", "ResNet8", "MobileNetV2", "Transformer"),
)
COMPILER = "cc -O2"
HEAD = ("Model", "C, µs", "Of the limit", "ONNX Runtime", "LiteRT", "Ratio", "Build, s")

_TOLERANCE = 1e-4
_BURST_SECONDS = 0.001
_SECONDS_FOR_A_MODEL = 1.5
_LEAST_ROUNDS = 30
_UNROLL = Pass.of_rules("unroll", summary="Writes out every step.", rules=[unroll])
_PEERS = {"ONNX Runtime": c_runtimes.in_onnx_runtime, "LiteRT": c_runtimes.in_litert}


class Speed(NamedTuple):
    model: str
    seconds: float
    share_of_limit: float
    peers: dict[str, float]
    build_seconds: float

    @property
    def ratio(self) -> float:
        return min(self.peers.values()) / self.seconds

    def row(self) -> list[str]:
        return [
            *(self.model, _microseconds(self.seconds), f"{self.share_of_limit:.0%}"),
            *map(_microseconds, self.peers.values()),
            *(f"{self.ratio:.2f}", f"{self.build_seconds:.1f}"),
        ]


def _microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:.0f}" if seconds >= 1e-4 else f"{seconds * 1e6:.3g}"


def least_times(contenders: Mapping[Any, Repeat]) -> dict[Any, float]:
    """Seconds for one call of each. Every burst follows a call that warms the caches."""

    def burst(repeat: Repeat, count: int) -> float:
        repeat(1)
        started = time.thread_time()
        repeat(count)
        return (time.thread_time() - started) / count

    counts = dict.fromkeys(contenders, 1)
    for name, repeat in contenders.items():
        while burst(repeat, counts[name]) * counts[name] < _BURST_SECONDS / 2:
            counts[name] *= 2
    least, rounds = dict.fromkeys(contenders, math.inf), 0
    deadline = time.thread_time() + _SECONDS_FOR_A_MODEL
    while (rounds := rounds + 1) <= _LEAST_ROUNDS or time.thread_time() < deadline:
        for name, repeat in contenders.items():
            least[name] = min(least[name], burst(repeat, counts[name]))
    return least


def _check(name: str, ready: Ready, expected: Sequence[Any]) -> Repeat:
    for got, wanted in zip(ready.outputs, expected, strict=False):  # the states come last
        if not np.abs(got - wanted).max() <= _TOLERANCE * np.abs(wanted).max():
            raise SystemExit(f"{name} gives other numbers than Keras")
    return ready.repeat


def _empty_model() -> kcc.Graph:
    b = kcc.Builder(kcc.Graph())
    b.output("y", b.input("x", (BATCH, 1)))
    return b.graph


def measure(name: str, case: Path, compiler: Sequence[str], scratch: Path) -> Speed:
    """`case` is a folder with `case.json`, the model that it names, and `io.npz`."""
    files = json.loads((case / "case.json").read_text())
    graph = kcc.load(
        case / files["model"], weights=files.get("weights") and case / files["weights"]
    )
    with np.load(case / "io.npz") as arrays:
        inputs, expected = (
            [x[:1].copy() for x in numbered(arrays, side)] for side in ("in", "out")
        )
    if name.endswith("Step"):
        graph = kcc.optimize(graph, passes=[one_step])
    inputs += [np.zeros((1, *port.value.shape[1:])) for port in graph.inputs if port.state]
    inputs = [x.astype(port.value.type.dtype) for port, x in zip(graph.inputs, inputs, strict=True)]
    artifact = kcc.compile(graph, "c")
    own, build_seconds = c_runtimes.in_c(artifact, inputs, scratch, compiler)
    limit, work = c_runtimes.fma_loop(scratch, compiler)
    contenders: dict[Any, Repeat] = {"c": _check(f"{name} in C", own, expected), "limit": limit}
    forms = {"whole": graph}
    if any(isinstance(node.op, kcc.ops.Recurrent) for node in graph.nodes()):
        forms["unrolled"] = kcc.optimize(graph, passes=[_UNROLL])
    for peer, prepare in _PEERS.items():
        nothing = prepare(_empty_model(), [np.zeros((1, 1), np.float32)], scratch / f"{peer} empty")
        contenders[peer, "empty"] = nothing.repeat
        for form, variant in forms.items():
            ready = prepare(variant, inputs, scratch / f"{peer} {form}")
            contenders[peer, form] = _check(f"{name} in {peer}", ready, expected)
    times = least_times(contenders)
    peers = {x: min(times[x, form] for form in forms) - times[x, "empty"] for x in _PEERS}
    rate = artifact.report["cost"]["model_multiply_adds"] / times["c"]
    return Speed(name, times["c"], rate / (work / times["limit"]), peers, build_seconds)


def measure_all(models: Sequence[str] = MODELS, compiler: str = COMPILER) -> Iterator[Speed]:
    """A model is one of MODELS, or the folder of a case."""
    environments.build_models([name for name in models if name in MODELS], ["keras"])
    for name in models:
        case = environments.model_path(name, "keras").parent if name in MODELS else Path(name)
        with tempfile.TemporaryDirectory() as scratch:
            yield measure(Path(name).name, case, shlex.split(compiler), Path(scratch))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    about = f"some of {', '.join(MODELS)}, or folders with a case.json and an io.npz"
    parser.add_argument("models", nargs="*", default=list(MODELS), metavar="MODEL", help=about)
    parser.add_argument(
        "--cc", default=COMPILER, metavar="COMMAND", help="the compiler and its flags"
    )
    args = parser.parse_args()
    print(markdown_row(HEAD), markdown_row(["---", *["--:"] * (len(HEAD) - 1)]), sep="\n")
    for speed in measure_all(args.models, args.cc):
        print(markdown_row(speed.row()), flush=True)


if __name__ == "__main__":
    main()
