"""Runs the converters and their outputs, and collects the figures."""

import compileall
import json
import subprocess
import sys
import sysconfig
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import catalog
from environments import HERE, model_path, program
from processes import Command, Cost, interleaved, measure

KCC = Path(sys.executable).with_name("kcc")
TARGETS = {
    "barracuda": "Barracuda",
    "onnx": "ONNX",
    "tflite": "TFLite",
    "caffe": "Caffe",
    "bigdl": "BigDL",
}
EXPORTERS = {"h5": "tf2onnx", "keras": "Keras export"}
"""The TensorFlow converter that reads each format."""
TFLITE_CONVERTER = "TFLite converter"
TFLITE_MODELS = ("MobileNetV3Small", "MobileNetV2", "EfficientNetB0", "Transformer", "UNet")
"""Those that TensorFlow's converter is run on, from `.keras`. It has no loop of an open batch."""
GROWTH_SIZES = {"chain": 500, "ladder": 500, "unrolled": 500}
"""Each is also measured at ten times this size."""
VERIFIED_WIDTH = 8192
"""Of the model whose `--verify` is measured. Each of its ten kernels takes 256 MiB."""

_FUSING = ("Dense", "Conv2D", "DepthwiseConv2D")
_TOP_PAD_ON_THE_LEFT = ("DepthwiseConv2D", "MaxPool2D", "AvgPool2D")


class PartError(Exception):
    """One part of the benchmark cannot go on. The others still can."""


@dataclass
class Results:
    repeats: int
    costs: dict[tuple[str, str], dict[str, Cost]] = field(default_factory=dict)
    """By model and file format, then by converter, target or floor."""
    latencies: dict[str, dict[str, dict[str, Any]]] = field(default_factory=dict)
    """By model, then by the file's maker: what `latency.py` found."""
    tflite_latencies: dict[str, dict[str, dict[str, Any]]] = field(default_factory=dict)
    """The same for TFLite files."""
    growth: dict[tuple[str, str], list[float]] = field(default_factory=dict)
    """By kind of model and target: the CPU seconds at the base size, and at ten times that."""
    leftovers: dict[str, Counter[str]] = field(default_factory=dict)
    """By model: the Barracuda layers that need not be there."""
    summaries: dict[str, tuple[Cost, Cost]] = field(default_factory=dict)
    """By model: the summary, and one compile."""
    verification: Cost | None = None
    c_speed: str = ""
    """The table that `c_speed.py` prints."""


def compile_bytecode() -> None:
    """Without it every process would compile its imports again, which doubles the floor."""
    sources = (HERE.parents[1] / name for name in ("compiler", "passes", "backends", "tools/kcc"))
    for folder in (*sources, Path(sysconfig.get_path("purelib"))):
        compileall.compile_dir(folder, quiet=2)


def measure_model(results: Results, scratch: Path, name: str, peers: bool) -> None:
    """Compile costs from both formats. With `peers`, also the speed of the files."""
    files: dict[str, tuple[Path, str]] = {}
    for suffix, exporter in EXPORTERS.items():
        model = model_path(name, suffix)
        repeated: dict[str, Command] = {
            "floor": [sys.executable, HERE / "floor.py", model, scratch / "floor"]
        }
        for target in ("onnx",) if name in catalog.RECURRENT else TARGETS:
            repeated[target] = _compile(model, target, scratch / f"{suffix}.{target}")
        slow: dict[str, Command] = {}
        exported = scratch / f"{suffix}-peer.onnx"
        if peers:
            slow[exporter] = [program("tf2onnx"), HERE / "peer_export.py", model, exported]
        if peers and suffix == "keras" and name in TFLITE_MODELS:
            converted = scratch / "peer.tflite"
            slow[TFLITE_CONVERTER] = [program("tf2onnx"), HERE / "peer_export.py", model, converted]
        if peers and suffix == "h5" and name not in catalog.RECURRENT:
            module: Command = [program("keras2ncnn"), "-P", "-m", "keras2ncnn"]
            repeated["keras2ncnn"] = [*module, "-i", model, "-o", scratch]
        costs = results.costs[name, suffix] = interleaved(repeated, results.repeats, slow)
        if not costs["onnx"].status:
            files[f"kcc .{suffix}"] = scratch / f"{suffix}.onnx", suffix
        if peers and not costs[exporter].status:
            files[exporter] = exported, suffix
            slimmed = scratch / f"{suffix}-slim.onnx"
            if not measure([program("onnxslim", "onnxslim"), exported, slimmed]).status:
                files[f"{exporter} + onnxslim"] = slimmed, suffix
    if peers:
        results.latencies[name] = _latencies(name, files)
    if peers and name in TFLITE_MODELS:
        files = {f"kcc .{suffix}": (scratch / f"{suffix}.tflite", suffix) for suffix in EXPORTERS}
        files[TFLITE_CONVERTER] = scratch / "peer.tflite", "keras"
        results.tflite_latencies[name] = _latencies(name, files)
    if name in ("MobileNetV2", "ResNet50"):
        listing = [*_compile(model_path(name, "h5"), "barracuda", scratch / "x.nn"), "--print-json"]
        results.leftovers[name] = needless_layers(json.loads(_output_of(listing)))


def _latencies(name: str, files: dict[str, tuple[Path, str]]) -> dict[str, dict[str, Any]]:
    """`files` has, by maker, a file and the format of the model that it was made from."""
    command: list[str | Path] = [sys.executable, HERE / "latency.py"]
    for maker, (path, suffix) in files.items():
        command += [maker, path, model_path(name, suffix).with_name("io.npz")]
    return dict(json.loads(_output_of(command)))


def needless_layers(layers: list[dict[str, Any]]) -> Counter[str]:
    """Counts the layers of a Barracuda model that could have been fused or left out."""
    by_name = {layer["name"]: layer for layer in layers}
    readers: dict[str, list[str]] = {name: [] for name in by_name}
    for layer in layers:
        for source in layer["inputs"]:
            readers.setdefault(source, []).append(layer["type"])

    def is_needless(layer: dict[str, Any]) -> bool:
        if layer["type"] == "Activation":  # these models have only Relu and Relu6, which both fuse
            (source,) = layer["inputs"]
            return by_name[source]["type"] in _FUSING and len(readers[source]) == 1
        if layer["type"] == "Border2D":  # the runtime gets some layers wrong unless left = top
            left, top = layer["attributes"]["pad"][:2]
            return left == top or not set(readers[layer["name"]]) & set(_TOP_PAD_ON_THE_LEFT)
        return layer["type"] in ("ScaleBias", "Flatten")

    return Counter(layer["type"] for layer in layers if is_needless(layer))


def measure_growth(results: Results, scratch: Path) -> None:
    for kind, base in GROWTH_SIZES.items():
        models = [_made(kind, size, scratch) for size in (base, 10 * base)]
        for target, flags in (("barracuda", []), ("onnx", ["--unroll"])):
            command: Command = [sys.executable, HERE / "growth.py", *models, "--target", target]
            times = _output_of([*command, *flags, "-o", scratch / f"long.{target}"])
            results.growth[kind, target] = list(map(float, times.split()))


def measure_summaries(results: Results, scratch: Path) -> None:
    gru = HERE.parents[1] / "tests/tools/large/gru.json"
    models: dict[str, Command] = {
        "MobileNetV2": [model_path("MobileNetV2", "h5")],
        "two GRUs of 2,000 steps": [gru, "--input-shape", "2000,8", "--init-weights", "0"],
    }
    for case, words in models.items():
        commands = {"summary": [KCC, *words]}
        commands["compile"] = [KCC, *words, "--target", "onnx", "-o", scratch / "x.onnx"]
        costs = interleaved(commands, results.repeats)
        results.summaries[case] = costs["summary"], costs["compile"]


def measure_verification(results: Results, scratch: Path) -> None:
    model = _made("wide", VERIFIED_WIDTH, scratch)
    results.verification = measure([*_compile(model, "barracuda", scratch / "x.nn"), "--verify"])


def measure_c_speed(results: Results, scratch: Path) -> None:
    results.c_speed = _output_of([sys.executable, HERE / "c_speed.py"]).strip()


def _made(kind: str, size: int, scratch: Path) -> Path:
    model = scratch / f"{kind}-{size}.h5"
    _output_of([sys.executable, HERE / "long_models.py", kind, str(size), model])
    return model


def _compile(model: Path, target: str, output: Path) -> list[str | Path]:
    return [KCC, model, "--target", target, "-o", output]


def _output_of(command: Command) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise PartError(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout
