"""The benchmark's own arithmetic. Nothing here is timed."""

import math
import sys
from collections import Counter
from xml.etree import ElementTree

import numpy as np
import pytest

import kcc
from support.cli import ROOT

sys.path.append(str(ROOT / "tools" / "bench"))

import chart
import latency
import long_models
import measurements
import page
import ratios
from processes import Cost, interleaved, measure


def cost(cpu, status=0):
    return Cost(cpu, cpu, 100, status, "1048576")


def test_the_page_gives_the_ratios_of_what_was_measured():
    results = measurements.Results(3)
    costs = {"floor": cost(1), "barracuda": cost(1.4), "onnx": cost(2.1)}
    costs |= {"caffe": cost(1, 3), "bigdl": cost(1, 70)}
    results.costs = {
        ("ResNet50", "h5"): costs | {"tf2onnx": cost(28)},
        ("ResNet50", "keras"): costs | {"barracuda": cost(1.2), "Keras export": cost(1, 1)},
        ("VGG16", "h5"): costs,
    }
    results.growth["chain", "onnx"] = [2, 22]
    results.summaries["a GRU"] = cost(5), cost(2)
    results.verification = cost(30)
    text = page.page(results, "the command")
    for row in (
        "floor, on ResNet50 | 1.2 (ResNet50.keras) | 1.4 (ResNet50.h5) |",
        "ONNX over Barracuda | 1.5 (ResNet50.h5) | 1.75 (ResNet50.keras) |",
        "BigDL over the floor, on VGG16 | fails (VGG16.h5) |",
        "kcc's to Barracuda | 20 (ResNet50.h5) | 20 (ResNet50.h5) |",
        "largest tensor | 98 (",
        "or steps | 11 (chain to onnx) |",
        "on a GRU | 2.5 | 2.5 |",
        "2.5 GiB | 100 | 100 |",
    ):
        assert row in text
    assert "Caffe over the floor" not in text
    assert "The speed of C" not in text
    assert "28.00" in ElementTree.fromstring(chart.cpu_chart(results)).itertext()


def test_the_page_compares_tflite_with_its_own_converter():
    results, peer = measurements.Results(3), measurements.TFLITE_CONVERTER
    costs = {"floor": cost(1), "barracuda": cost(1), "tflite": cost(1.25), peer: cost(30)}
    results.costs["MobileNetV2", "keras"] = costs
    times = {"kcc .h5": 9, "kcc .keras": 8, peer: 10}
    results.tflite_latencies["MobileNetV2"] = {k: {"milliseconds": t} for k, t in times.items()}
    text = page.page(results, "the command")
    assert "TFLite converter over kcc | 24 (MobileNetV2.keras) |" in text
    assert "TFLite over Barracuda | 1.25 (MobileNetV2.keras) |" in text
    assert "TFLite file over the fastest other one | 0.9 (MobileNetV2) |" in text


def test_latency_is_the_slower_of_ours_over_the_fastest_that_works():
    ours = {"kcc .h5": {"milliseconds": 1}, "kcc .keras": {"milliseconds": 2}}
    others = {"a": {"milliseconds": 8}, "b": {"milliseconds": 4}, "c": {"failure": "does not load"}}
    assert ratios.latency_ratio(ours | others) == 0.5
    assert ratios.latency_ratio(ours) is None
    assert ratios.latency_ratio(ours | others | {"kcc .h5": {"failure": "wrong"}}) == math.inf


def test_needless_barracuda_layers():
    chain = [("Conv2D", 0), ("Activation", 0), ("Border2D", 0), ("DepthwiseConv2D", 0)]
    chain += [
        ("Border2D", 1),
        ("DepthwiseConv2D", 0),
        ("Add", 0),
        ("Activation", 0),
        ("Flatten", 0),
    ]
    layers = [
        {"name": i, "type": kind, "inputs": [i - 1], "attributes": {"pad": [left, left + (i == 2)]}}
        for i, (kind, left) in enumerate(chain)
    ]
    assert measurements.needless_layers(layers) == Counter(Activation=1, Border2D=1, Flatten=1)


def test_growth_times_both_models(tmp_path):
    paths = [str(tmp_path / f"{size}.h5") for size in (2, 20)]
    for size, path in zip((2, 20), paths, strict=True):
        long_models.write(long_models.layers_of("chain", size), path)
    command = [sys.executable, measurements.HERE / "growth.py", *paths]
    assert len(list(map(float, measure([*command, "-o", "m.nn"]).said.split()))) == 2
    assert measure([*command, "--target", "nowhere"]).status == 2


def test_a_failure_is_kept_with_its_last_words():
    (failed,) = interleaved({"x": [sys.executable, "-c", "print('no'); exit(3)"]}, 2).values()
    assert (failed.failure, failed.cause) == ("refused", "no")
    killed = measure([sys.executable, "-c", "import signal; signal.raise_signal(signal.SIGKILL)"])
    assert killed.cause.startswith("killed by SIGKILL at ")


@pytest.mark.parametrize("kind", [*measurements.GROWTH_SIZES, "wide"])
def test_long_models_compile_and_wrong_numbers_are_noticed(kind, tmp_path):
    model, compiled, answers = (str(tmp_path / name) for name in ("m.h5", "m.onnx", "io.npz"))
    long_models.write(long_models.layers_of(kind, 6), model)
    kcc.compile(model, "onnx", unroll=True).save(compiled)
    x = np.ones({"unrolled": (2, 6, 8), "wide": (2, 6)}.get(kind, (2, 8)), np.float32)
    y = kcc.run(model, x)
    np.savez(answers, in_0=x, out_0=y)
    assert callable(latency.open_checked(compiled, answers))
    (lite,) = kcc.compile(model, "tflite").save(tmp_path / "m.tflite")
    assert callable(latency.open_checked(str(lite), answers))
    np.savez(answers, in_0=x, out_0=y * 1.01)
    assert latency.open_checked(compiled, answers) == "wrong numbers"
    assert latency.open_checked(model, answers) == "does not load"
