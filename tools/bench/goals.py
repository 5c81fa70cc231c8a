"""What kcc aims at, and whether the figures meet it."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import catalog
from measurements import EXPORTERS, FLOOR_OF, TARGETS, TFLITE_CONVERTER, Results
from processes import Cost


class Goal(NamedTuple):
    text: str
    limit: float
    figures: Mapping[str, float]
    """By case. A failure of kcc's is infinitely bad."""
    at_least: bool = False

    def worst(self) -> str:
        return (min if self.at_least else max)(self.figures, key=self.figures.__getitem__)

    def misses(self) -> list[str]:
        sign = -1 if self.at_least else 1
        return [case for case, figure in self.figures.items() if sign * figure > sign * self.limit]


def goals(results: Results) -> list[Goal]:
    def over_floor(target: str) -> dict[str, float]:
        return {
            case: _cpu(costs[target]) / costs[FLOOR_OF[target]].cpu
            for case, _, costs in _compiles(results, target)
        }

    def under_tensorflow(target: str) -> dict[str, float]:
        return {
            case: costs[exporter].cpu / _cpu(costs[target])
            for case, name, costs in _compiles(results, target)
            for exporter in EXPORTERS.values()
            if name in catalog.LARGE and _worked(costs, exporter)
        }

    over_ncnn = {
        case: _cpu(costs["barracuda"]) / costs["keras2ncnn"].cpu
        for case, name, costs in _compiles(results, "barracuda")
        if name in ("ResNet50", "VGG16") and _worked(costs, "keras2ncnn")
    }
    memory = {
        f"{case} to {target}": costs[target].memory - 2 * int(costs[FLOOR_OF[target]].said) / 2**20
        for target in TARGETS
        for case, _, costs in _compiles(results, target)
    }
    heavy = {"`--help`, `--version`": len(results.start_up_imports & {"numpy", "networkx"})}
    growth = {
        f"{kind} to {to}": growth_ratio(costs) for (kind, to), costs in results.growth.items()
    }
    speed = {n: r for n, found in results.latencies.items() if (r := latency_ratio(found))}
    efficient = {name: ratio for name, ratio in speed.items() if name == "EfficientNetB0"}
    transposes = {
        f"EfficientNetB0, {maker}": found.get("transposes", math.inf)
        for maker, found in results.latencies.get("EfficientNetB0", {}).items()
        if maker.startswith("kcc")
    }
    recurrent = {name: ratio for name, ratio in speed.items() if name in catalog.RECURRENT}
    leftovers = {name: counts.total() for name, counts in results.leftovers.items()}
    return [
        Goal("CPU time over the floor, Barracuda", 1.3, over_floor("barracuda")),
        Goal("CPU time over keras2ncnn's, Barracuda", 1, over_ncnn),
        Goal("CPU time over the floor with imports, ONNX", 1.5, over_floor("onnx")),
        Goal("CPU time over the floor with imports, Caffe", 1.5, over_floor("caffe")),
        Goal("CPU time over the floor with imports, BigDL", 1.5, over_floor("bigdl")),
        Goal(
            "TensorFlow's CPU time over kcc's, Barracuda", 15, under_tensorflow("barracuda"), True
        ),
        Goal("TensorFlow's CPU time over kcc's, ONNX", 8, under_tensorflow("onnx"), True),
        Goal("Peak MiB, less twice the largest tensor", 120, memory),
        Goal("Imports of NumPy or networkx at start-up", 0, heavy),
        Goal("CPU time for ten times the layers or steps", 12, growth),
        Goal("ONNX latency over the best other converter's", 1.03, speed),
        Goal("The same, EfficientNetB0", 0.9, efficient),
        Goal("The same, recurrent layers that others write as a Loop", 0.3, recurrent),
        Goal("Transposes in the ONNX graph", 1, transposes),
        Goal("Needless layers in the Barracuda graph", 0, leftovers),
        *_tflite_goals(results),
    ]


def _tflite_goals(results: Results) -> list[Goal]:
    compiles = list(_compiles(results, "tflite"))
    mobile = {case: costs for case, name, costs in compiles if name == "MobileNetV2"}
    under_converter = {
        case: costs[TFLITE_CONVERTER].cpu / _cpu(costs["tflite"])
        for case, costs in mobile.items()
        if _worked(costs, TFLITE_CONVERTER)
    }
    over_barracuda = {
        case: _cpu(costs["tflite"]) / costs["barracuda"].cpu
        for case, _, costs in compiles
        if _worked(costs, "barracuda")
    }
    memory = {case: costs["tflite"].memory for case, costs in mobile.items()}
    speed = {n: r for n, found in results.tflite_latencies.items() if (r := latency_ratio(found))}
    return [
        Goal("TensorFlow's CPU time over kcc's, MobileNetV2 to TFLite", 20, under_converter, True),
        Goal("CPU time, TFLite over Barracuda", 1.2, over_barracuda),
        Goal("Peak MiB, MobileNetV2 to TFLite", 120, memory),
        Goal("TFLite latency over that of TensorFlow's file", 1.05, speed),
    ]


def growth_ratio(costs: list[Cost]) -> float:
    tiny, base, tenfold = costs
    if any(cost.status for cost in costs) or base.cpu <= tiny.cpu:
        return math.inf
    return (tenfold.cpu - tiny.cpu) / (base.cpu - tiny.cpu)


def latency_ratio(found: Mapping[str, Mapping[str, Any]]) -> float | None:
    """The slower of kcc's two files over the fastest other, or None if no other one works."""
    times = {maker: figures.get("milliseconds", math.inf) for maker, figures in found.items()}
    ours = max(times.pop(f"kcc .{suffix}", math.inf) for suffix in EXPORTERS)
    best = min(times.values(), default=math.inf)
    if math.isinf(ours):
        return math.inf
    return None if math.isinf(best) else float(ours / best)


def _compiles(results: Results, target: str) -> Iterator[tuple[str, str, dict[str, Cost]]]:
    """Each file that the target does not refuse."""
    for (name, suffix), costs in results.costs.items():
        if target in costs and costs[target].failure != "refused":
            yield f"{name}.{suffix}", name, costs


def _worked(costs: Mapping[str, Cost], converter: str) -> bool:
    return converter in costs and not costs[converter].status


def _cpu(cost: Cost) -> float:
    return math.inf if cost.status else cost.cpu
