"""Writes the figures as the Markdown of `docs/performance.md`."""

import contextlib
import math
import os
import platform
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from environments import REQUIREMENTS
from measurements import EXPORTERS, GROWTH_SIZES, TARGETS, TFLITE_CONVERTER, Results
from processes import LEAST_ROUNDS, Cost
from ratios import Measure, latency_ratio, measures

CHART = "performance.svg"

_COLUMNS = ("floor", *TARGETS, "keras2ncnn", *EXPORTERS.values(), TFLITE_CONVERTER)
_OURS = [f"kcc .{suffix}" for suffix in EXPORTERS]
_MAKERS = [*_OURS, *(name + slim for name in EXPORTERS.values() for slim in ("", " + onnxslim"))]

_INTRODUCTION = """\
# Performance

The *floor* is the least that a converter written in Python could cost. It is a script that starts
Python, imports NumPy, h5py and networkx, reads every weight of a model with h5py's ordinary calls,
and writes the weights to a file. This page gives kcc's time as a multiple of the floor where it
can, because a ratio depends less on the machine than seconds do.

All figures come from one run of this command, which writes the page:
`{command}`.
`make bench` runs that script with one BLAS thread for every process. `make bench ARGS=--peers` also
runs other converters, which takes about a quarter of an hour more.

- The hardware was {hardware}.
- The software was {software}.

A time is the CPU time of a whole process, from its start to its exit. The commands that are
compared take turns, and each figure is the cheapest of up to {repeats} runs, or of as few as
{least} for the largest models. On a shared machine a single run can take half as long again as
another, so a ratio may still be off by a tenth or more.

## Overview

A row is a ratio of CPU times, unless it names another unit. Where it covers several cases, it
gives the lowest and the highest. The sections below have the figures behind it.

{overview}
"""

_COMPILES = """\
## The cost of a compile

The models are full-size, with random weights. tf-keras saved each `.h5` file, and Keras 3 saved
each `.keras` file. A column with the name of a target is kcc, compiling for that target at `-O2`.

![CPU seconds to convert each model]({chart})

### CPU seconds

{cpu}

### Wall seconds

{wall}

### Peak memory in MiB

{memory}
"""

_SUMMARIES = """\
## The summary

`kcc MODEL` prints a summary, which says of every target whether it takes the model. The table sets
its CPU seconds beside those of one compile to ONNX.

{table}
"""

_GROWTH = """\
## Growth with layers and steps

The *chain* is a row of Dense layers, the *ladder* is a row of residual blocks, and *unrolled* is a
GRU whose steps are all written out. The table gives CPU seconds for n layers or steps, and for ten
times as many. They are timed within one process, after its imports: five compiles of size n, one of
size 10 n, and five more of size n. A ratio of 10 means that time grows in proportion to size.

{table}
"""

_VERIFICATION = """\
## The memory of `--verify`

The model is ten Dense layers whose kernels take 256 MiB each, so 2.5 GiB in all. It is compiled
once for Barracuda with `--verify`, which runs the written file in kcc's own simulator.

{table}
"""

_PEERS = """\
## Beside other converters

The other converters were {peers}.
tf2onnx reads the `.h5` files, and Keras's own export to ONNX reads the `.keras` files. TensorFlow's
TFLite converter reads the SavedModel that Keras exports. Each of these three was run once, and the
tables of the cost of a compile have their times.

The *latency* of a file is the time that it takes to run one sample on one thread. Each file's
outputs are first checked against Keras's, to 0.001 of the largest. The ratio is the latency of the
slower of kcc's two files over that of the fastest other file. kcc's two files hold the same
network, so the gap between them shows the noise.

### Milliseconds in ONNX Runtime

{table}
"""

_TFLITE = """\
### Milliseconds in LiteRT

These files leave the batch size open, and run with XNNPACK.

{table}
"""

_C = """\
## The speed of C

The table gives the microseconds that one sample takes on one thread. kcc's C is built with
`cc -O2`, and is called from C. ONNX Runtime and LiteRT each run kcc's own file for them, or an
unrolled one if that is faster. All outputs are first checked against Keras's.

A figure is the least thread CPU time among bursts of calls that take turns. The time of an empty
model is taken away from each runtime's time, which removes Python's share and the runtime's own
fixed cost. The ratio is the faster runtime's time over kcc's.

The *limit* is the rate of a loop of nothing but multiply-adds, in the same run. A model's share of
it counts the multiply-adds of its layers, so a faster algorithm such as Winograd's can pass 100%.
`python tools/bench/c_speed.py` makes this table alone.

{table}
"""


def page(results: Results, command: str) -> str:
    """A part that was not measured has no section."""
    packages = ("numpy", "h5py", "networkx", "protobuf", "onnxruntime", "ai-edge-litert")
    software = [f"Python {platform.python_version()}", *(f"{p} {version(p)}" for p in packages)]
    pins = [*REQUIREMENTS["tf2onnx"].split()[:4]]
    pins += [REQUIREMENTS[name].split()[0] for name in ("keras2ncnn", "onnxslim")]
    introduction = _INTRODUCTION.format(
        command=command,
        hardware=_hardware(),
        software=", ".join(software),
        repeats=results.repeats,
        least=min(results.repeats, LEAST_ROUNDS),
        overview=overview(results),
    )
    compiles = _COMPILES.format(
        chart=CHART,
        cpu=_cost_table(results, _cpu),
        wall=_cost_table(results, lambda cost: cost.failure or f"{cost.wall:.2f}"),
        memory=_cost_table(results, _memory),
    )
    summaries = [[case, *map(_cpu, costs)] for case, costs in results.summaries.items()]
    verified = [[_cpu(cost), _memory(cost)] for cost in [results.verification] if cost]
    tables = {
        _SUMMARIES: _table(("Model", "Summary", "One compile"), summaries),
        _GROWTH: _growth_table(results),
        _VERIFICATION: _table(("CPU seconds", "Peak memory in MiB"), verified, 0),
        _PEERS: _latency_table(results.latencies, _MAKERS),
        _TFLITE: _latency_table(results.tflite_latencies, [*_OURS, TFLITE_CONVERTER]),
        _C: results.c_speed,
    }
    peers = ", ".join(pins).replace("==", " ")
    others = [text.format(table=table, peers=peers) for text, table in tables.items() if table]
    return "\n".join([introduction, *([compiles] if results.costs else []), *others])


def overview(results: Results) -> str:
    return _table(("Measure", "Lowest", "Highest"), list(map(_range, measures(results))), 3)


def _range(measure: Measure) -> list[str]:
    ranked = sorted(measure.figures.items(), key=lambda item: item[1])
    ends = (ranked[0], ranked[-1])
    return [measure.text, *(_figure(x) + (f" ({case})" if case else "") for case, x in ends)]


def _cpu(cost: Cost) -> str:
    return cost.failure or f"{cost.cpu:.2f}"


def _memory(cost: Cost) -> str:
    return cost.failure or f"{cost.memory:.0f}"


def _cost_table(results: Results, show: Callable[[Cost], str]) -> str:
    columns = [key for key in _COLUMNS if any(key in costs for costs in results.costs.values())]
    rows = [
        [f"{name}.{suffix}", *(show(costs[key]) if key in costs else "" for key in columns)]
        for (name, suffix), costs in results.costs.items()
    ]
    return _table(("Model", *columns), rows)


def _latency_table(latencies: Mapping[str, Mapping[str, Any]], makers: Sequence[str]) -> str:
    rows = []
    for name, found in latencies.items():
        files = [found.get(maker, {"failure": "no file"}) for maker in makers]
        cells = [file.get("failure") or _figure(file["milliseconds"]) for file in files]
        ratio = latency_ratio(found)
        rows.append([name, *cells, "" if ratio is None else _figure(ratio)])
    return _table(("Model", *makers, "Ratio"), rows)


def _growth_table(results: Results) -> str:
    rows = [
        [kind, target, f"{GROWTH_SIZES[kind]:,}", *map(_figure, (short, long, long / short))]
        for (kind, target), (short, long) in results.growth.items()
    ]
    return _table(("Model", "Target", "n", "Size n", "Size 10 n", "Ratio"), rows, 2)


def _figure(number: float) -> str:
    return "fails" if math.isinf(number) else f"{number:.0f}" if number >= 100 else f"{number:.3g}"


def _table(head: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int = 1) -> str:
    if not rows:
        return ""
    rule = ["---"] * text_columns + ["--:"] * (len(head) - text_columns)
    return "\n".join(map(markdown_row, (head, rule, *rows)))


def markdown_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _hardware() -> str:
    processor = platform.processor() or platform.machine()
    with contextlib.suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        processor = next(line for line in lines if "model name" in line).partition(":")[2].strip()
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return f"{processor}, {os.cpu_count()} cores, {memory:.0f} GiB, {platform.system()}"
