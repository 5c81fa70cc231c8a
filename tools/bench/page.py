"""Writes the figures as the Markdown of `docs/performance.md`."""

import contextlib
import math
import os
import platform
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from environments import REQUIREMENTS
from goals import Goal, goals, growth_ratio, latency_ratio
from measurements import EXPORTERS, GROWTH_SIZES, TFLITE_CONVERTER, Results
from processes import Cost

CHART = "performance.svg"

_COLUMNS = ("floor", "barracuda", "tflite", "floor+onnx", "onnx")
_COLUMNS += ("floor+protobuf", "caffe", "bigdl", "keras2ncnn", TFLITE_CONVERTER)
_OURS = [f"kcc .{suffix}" for suffix in EXPORTERS]
_MAKERS = [*_OURS, *(name + slim for name in EXPORTERS.values() for slim in ("", " + onnxslim"))]

_PAGE = """\
# Performance

All figures come from one run of `{command}`, which writes this page.
`make bench` runs it with no options, and with one BLAS thread for every process.

- Hardware: {hardware}.
- Software: {software}.
- Other converters: {peers}.

![CPU seconds to convert each model]({chart})

## Goals

{goals}

The comparison with TensorFlow is on MobileNetV2 and larger models, and that with keras2ncnn on
ResNet50 and VGG16. A model that a target refuses is left out of that target's rows.

## What stands in the way

- `import onnx` takes about 0.7 s with ml_dtypes 0.7, most of a compile to ONNX. It sets the ratio
  to TensorFlow, and its noise is as large as the work on 1,000 layers.
- Past start-up, reading and optimising cost about 1 ms a layer, much of it in HDF5's metadata.
  Its cache is kept small to bound memory, so a layer costs a little more in a very long model.
- Caffe and BigDL store a Dense kernel transposed, which for VGG16 means moving 400 MB once more.
- Timings on a shared machine vary by a tenth or more between runs. kcc's `.h5` and `.keras` files
  are the same network, so the gap between their latencies shows the noise in that table.

## Compile cost

The models are full-size, with random weights. tf-keras saved each `.h5` file, and Keras 3 each
`.keras` file. A figure is for a whole process: the cheapest of {repeats} interleaved runs, or the
only run for TensorFlow.

- `floor` starts Python, imports NumPy, h5py and networkx, reads every weight with h5py's ordinary
  calls, and writes it out. The other floors also import what the next columns' targets need.
- `barracuda`, `tflite`, `onnx`, `caffe` and `bigdl` are kcc at `-O2`.
- The TFLite converter is TensorFlow's, on the SavedModel that Keras exports.
- TensorFlow is tf2onnx for `.h5`, and Keras's own ONNX export for `.keras`. tf2onnx makes many
  copies of the weights, and needs more than 14 GiB for VGG16.

### CPU seconds

{cpu}

### Wall seconds

{wall}

### Peak memory in MiB

{memory}

## Latency in ONNX Runtime

Milliseconds for one sample on one thread. Each file's outputs are first checked against Keras's,
to 0.001 of the largest. The ratio is the slower of kcc's two files over the fastest other one.

{latency}

## Latency in LiteRT

The same for TFLite files with an open batch, with XNNPACK.

{tflite_latency}

## Speed of C

The time of one sample on one thread, built with `cc -O2`. Each runtime runs kcc's own file for
it, or an unrolled one if that is faster. All outputs are first checked against Keras's. A figure is
the least thread CPU time among interleaved bursts of calls. The C is called from C. From each
runtime's time, that of an empty model is taken away, which removes Python's share and the runtime's
own fixed cost. The ratio is the faster runtime's time over kcc's.

The limit is the rate of a loop of nothing but multiply-adds in the same run. A model's share counts
the multiply-adds of its layers, so Winograd's method can pass 100%.
`python tools/bench/c_speed.py` makes this table alone.

{c_speed}

## Growth

CPU seconds for a chain of Dense layers, a ladder of residual blocks, and an unrolled GRU. The ratio
leaves out the start-up, which is the time for 3 layers or steps.

{growth}
"""


def page(results: Results, command: str) -> str:
    packages = ("numpy", "h5py", "networkx", "onnx", "ml_dtypes", "onnxruntime", "ai_edge_litert")
    installed = filter(find_spec, packages)
    software = [f"Python {platform.python_version()}", *(f"{p} {version(p)}" for p in installed)]
    pins = [*REQUIREMENTS["tf2onnx"].split()[:4]]
    pins += [REQUIREMENTS[name].split()[0] for name in ("keras2ncnn", "onnxslim")]
    return _PAGE.format(
        command=command,
        hardware=_hardware(),
        software=", ".join(software),
        peers=", ".join(pins).replace("==", " "),
        chart=CHART,
        repeats=results.repeats,
        goals=goal_table(results),
        cpu=_cost_table(results, lambda cost: f"{cost.cpu:.2f}"),
        wall=_cost_table(results, lambda cost: f"{cost.wall:.2f}"),
        memory=_cost_table(results, lambda cost: f"{cost.memory:.0f}"),
        latency=_latency_table(results.latencies, _MAKERS),
        tflite_latency=_latency_table(results.tflite_latencies, [*_OURS, TFLITE_CONVERTER]),
        c_speed=results.c_speed or "It was not measured.",
        growth=_growth_table(results),
    )


def goal_table(results: Results) -> str:
    return _table(("Measure", "Goal", "Worst case", "Met"), map(_goal_row, goals(results)), 4)


def _goal_row(goal: Goal) -> list[str]:
    row = [goal.text, f"at {'least' if goal.at_least else 'most'} {goal.limit:g}"]
    if not goal.figures:
        return [*row, "", "not measured"]
    worst, misses = goal.worst(), goal.misses()
    verdict = f"**no**, in {len(misses)} of {len(goal.figures)}" if misses else "yes"
    return [*row, f"{_figure(goal.figures[worst])} ({worst})", verdict]


def _cost_table(results: Results, show: Callable[[Cost], str]) -> str:
    rows = []
    for (name, suffix), costs in results.costs.items():
        found = map(costs.get, (*_COLUMNS, EXPORTERS[suffix]))
        rows.append([f"{name}.{suffix}", *(c.failure or show(c) if c else "" for c in found)])
    return _table(("Model", *_COLUMNS, "TensorFlow"), rows)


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
        [
            *(kind, target, f"{GROWTH_SIZES[kind]:,}"),
            *(cost.failure or f"{cost.cpu:.2f}" for cost in costs),
            _figure(growth_ratio(costs)),
        ]
        for (kind, target), costs in results.growth.items()
    ]
    return _table(("Model", "Target", "n", "Start-up", "Size n", "Size 10 n", "Ratio"), rows, 2)


def _figure(number: float) -> str:
    return "fails" if math.isinf(number) else f"{number:.0f}" if number >= 100 else f"{number:.3g}"


def _table(head: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> str:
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
