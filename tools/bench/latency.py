"""Checks files against Keras's outputs, then times them side by side in ONNX Runtime or LiteRT.

    python latency.py NAME FILE IO.npz [NAME FILE IO.npz ...]

It prints JSON: for each name, milliseconds and ONNX's count of Transposes, or what is wrong.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnxruntime
from ai_edge_litert.interpreter import Interpreter

TOLERANCE = 1e-3  # of the largest output; Keras differs from itself by 1e-4 on the deepest models
ROUNDS = 11
BURST_SECONDS = 0.02


def open_onnx(model: str) -> Callable[[Any], list[Any]]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda x: session.run(None, {name: x})


def open_tflite(model: str) -> Callable[[Any], list[Any]]:
    interpreter = Interpreter(model, num_threads=1)
    (port,), outputs = interpreter.get_input_details(), interpreter.get_output_details()
    shape = None

    def run(x: Any) -> list[Any]:
        nonlocal shape
        if shape != x.shape:
            shape = x.shape
            interpreter.resize_tensor_input(port["index"], shape)
            interpreter.allocate_tensors()
        interpreter.set_tensor(port["index"], x)
        interpreter.invoke()
        return [interpreter.get_tensor(output["index"]) for output in outputs]

    return run


def open_checked(model: str, answers: str) -> Callable[[], Any] | str:
    """A function that runs one sample, or what is wrong with the file."""
    with np.load(answers) as stored:
        x = stored["in_0"]
        expected = [stored[f"out_{index}"] for index in range(len(stored) - 1)]
    try:
        run = open_tflite(model) if model.endswith(".tflite") else open_onnx(model)
    except Exception:  # the runtimes' errors have no common base
        return "does not load"
    try:
        outputs = run(x)
    except Exception:
        return "does not run"
    if [y.shape for y in outputs] != [y.shape for y in expected] or not all(
        np.abs(got - wanted).max() <= TOLERANCE * np.abs(wanted).max()
        for got, wanted in zip(outputs, expected, strict=True)
    ):
        return "wrong numbers"
    sample = x[:1]
    return lambda: run(sample)


def fastest_of_burst(run: Callable[[], Any]) -> float:
    times: list[float] = []
    while sum(times) < BURST_SECONDS:
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return min(times)


def main() -> None:
    words = sys.argv[1:]
    results: dict[str, dict[str, Any]] = {}
    runners = {}
    for name, model, answers in zip(words[::3], words[1::3], words[2::3], strict=True):
        opened = open_checked(model, answers)
        if isinstance(opened, str):
            results[name] = {"failure": opened}
            continue
        runners[name], results[name] = opened, {}
        if not model.endswith(".tflite"):
            kinds = [node.op_type for node in onnx.load(model).graph.node]
            results[name]["transposes"] = kinds.count("Transpose")
    rounds = [{name: fastest_of_burst(run) for name, run in runners.items()} for _ in range(ROUNDS)]
    for name in runners:
        results[name]["milliseconds"] = 1000 * statistics.median(times[name] for times in rounds)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
