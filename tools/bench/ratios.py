"""The ratios that sum a run up."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import catalog
from measurements import EXPORTERS, TARGETS, TFLITE_CONVERTER, Results
from processes import Cost


class Measure(NamedTuple):
    text: str
    figures: Mapping[str, float]
    """By case. A failure of kcc's is infinite."""


def measures(results: Results) -> list[Measure]:
    """Those that the run has figures for."""
    return [each for each in (*_own(results), *_beside_peers(results)) if each.figures]


def _own(results: Results) -> Iterator[Measure]:
    for name in ("MobileNetV2", "ResNet50", "DenseNet121"):
        figures = _over(results, "barracuda", "floor", [name])
        yield Measure(f"Barracuda over the floor, on {name}", figures)
    for target in ("onnx", "tflite"):
        yield Measure(f"{TARGETS[target]} over Barracuda", _over(results, target, "barracuda"))
    for target in ("caffe", "bigdl"):
        figures = _over(results, target, "floor", ["VGG16"])
        yield Measure(f"{TARGETS[target]} over the floor, on VGG16", figures)
    for case, (summary, compiled) in results.summaries.items():
        ratio = math.inf if compiled.status else _cpu(summary) / compiled.cpu
        yield Measure(f"The summary over one compile, on {case}", {"": ratio})
    growth = {
        f"{kind} to {to}": long / short for (kind, to), (short, long) in results.growth.items()
    }
    yield Measure("Ten times the layers or steps", growth)
    memory = {
        f"{name}.{suffix} to {target}": cost.memory - 2 * int(costs["floor"].said) / 2**20
        for (name, suffix), costs in results.costs.items()
        for target in TARGETS
        if (cost := costs.get(target)) and not cost.status and not costs["floor"].status
    }
    yield Measure("Peak MiB of a compile, less twice the largest tensor", memory)
    if cost := results.verification:
        text = "Peak MiB of `--verify` on a model of 2.5 GiB"
        yield Measure(text, {"": math.inf if cost.status else cost.memory})
    leftovers = {name: counts.total() for name, counts in results.leftovers.items()}
    yield Measure("Barracuda layers that could have been fused or left out", leftovers)


def _beside_peers(results: Results) -> Iterator[Measure]:
    for target in ("barracuda", "onnx"):
        figures: dict[str, float] = {}
        for exporter in EXPORTERS.values():
            figures |= _over(results, exporter, target, catalog.LARGE)
        yield Measure(f"TensorFlow's export to ONNX over kcc's to {TARGETS[target]}", figures)
    figures = _over(results, TFLITE_CONVERTER, "tflite")
    yield Measure("TensorFlow's TFLite converter over kcc", figures)
    yield Measure("keras2ncnn over kcc to Barracuda", _over(results, "keras2ncnn", "barracuda"))
    for runtime, latencies in (("ONNX", results.latencies), ("TFLite", results.tflite_latencies)):
        speed = {name: r for name, found in latencies.items() if (r := latency_ratio(found))}
        yield Measure(f"Latency of kcc's {runtime} file over the fastest other one", speed)
    transposes = {
        maker: found.get("transposes", math.inf)
        for maker, found in results.latencies.get("EfficientNetB0", {}).items()
        if maker.startswith("kcc")
    }
    yield Measure("Transposes in the ONNX file of EfficientNetB0", transposes)


def _over(
    results: Results, measured: str, base: str, names: Iterable[str] = catalog.ALL
) -> dict[str, float]:
    """The ratio of CPU times for each file, but for one that is refused or that a peer fails on."""
    return {
        f"{name}.{suffix}": _cpu(cost) / costs[base].cpu
        for (name, suffix), costs in results.costs.items()
        if name in names and base in costs and not costs[base].status
        if (cost := costs.get(measured))
        if not cost.status or (measured in TARGETS and cost.failure != "refused")
    }


def latency_ratio(found: Mapping[str, Mapping[str, Any]]) -> float | None:
    """The slower of kcc's two files over the fastest other, or None if no other one works."""
    times = {maker: figures.get("milliseconds", math.inf) for maker, figures in found.items()}
    ours = max(times.pop(f"kcc .{suffix}", math.inf) for suffix in EXPORTERS)
    best = min(times.values(), default=math.inf)
    if math.isinf(ours):
        return math.inf
    return None if math.isinf(best) else float(ours / best)


def _cpu(cost: Cost) -> float:
    return math.inf if cost.status else cost.cpu
