"""Gets a model ready to be timed: as C, in ONNX Runtime and in LiteRT, on one thread."""

import ctypes
import resource
import subprocess
from collections.abc import Callable, Sequence
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
from ai_edge_litert.interpreter import Interpreter

import kcc

TIMING = Path(__file__).with_name("c_timing.c")

Repeat = Callable[[int], object]
"""Runs something so many times."""


class Ready(NamedTuple):
    outputs: list[Any]
    repeat: Repeat


def _built(command: Sequence[str | Path], library: Path) -> ctypes.CDLL:
    subprocess.run([*command, "-shared", "-fPIC", "-lm", "-o", library], check=True)
    return ctypes.CDLL(str(library))


def _repeating(library: ctypes.CDLL, arrays: Sequence[Any]) -> Repeat:
    pointers = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
    pointers.arrays = arrays  # keeps them alive
    return lambda count: library.repeat(ctypes.c_long(count), pointers)


def _children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def in_c(
    artifact: kcc.Artifact, inputs: Sequence[Any], folder: Path, compiler: Sequence[str]
) -> tuple[Ready, float]:
    """Also the CPU seconds of the build. A state is updated in place, as a user's would be."""
    artifact.save(folder / "model.c")
    states = {port.state: x.copy() for port, x in zip(artifact.inputs, inputs, strict=True)}
    given = [
        states[p.state] if p.state else x for p, x in zip(artifact.inputs, inputs, strict=True)
    ]
    outputs = [states[p.state] if p.state else np.zeros(p.shape, p.dtype) for p in artifact.outputs]
    arrays = [*given, *outputs, np.zeros(artifact.report["arena_bytes"], np.uint8)]
    call = f"model_run({', '.join(f'p[{index}]' for index in range(len(arrays)))})"
    before = _children_seconds()
    command = [*compiler, f"-DRUN={call}", f"-I{folder}", TIMING, folder / "model.c"]
    repeat = _repeating(_built(command, folder / "model.so"), arrays)
    seconds = _children_seconds() - before
    repeat(1)
    return Ready([y.copy() for y in outputs], repeat), seconds


def fma_loop(folder: Path, compiler: Sequence[str]) -> tuple[Repeat, int]:
    """The loop that shows the core's limit, and the multiply-adds of one round."""
    kernels = resources.files("kcc.backends.c") / "kernels"
    library = _built([*compiler, "-march=native", f"-I{kernels}", TIMING], folder / "fma.so")
    work = ctypes.c_int.in_dll(library, "multiply_adds").value
    return _repeating(library, [np.zeros(work, np.float32)]), work


def _calling(function: Callable[..., object], *arguments: object) -> Repeat:
    def repeat(count: int) -> None:
        for _ in range(count):
            function(*arguments)

    return repeat


def in_onnx_runtime(graph: kcc.Graph, inputs: Sequence[Any], path: Path) -> Ready:
    artifact = kcc.compile(graph, "onnx", batch_size=1)
    artifact.save(path)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    binding = session.io_binding()
    for port, x in zip(artifact.inputs, inputs, strict=True):
        binding.bind_cpu_input(port.name, x)
    for port in artifact.outputs:
        binding.bind_output(port.name)
    session.run_with_iobinding(binding)
    return Ready(binding.copy_outputs_to_cpu(), _calling(session.run_with_iobinding, binding))


def in_litert(graph: kcc.Graph, inputs: Sequence[Any], path: Path) -> Ready:
    """XNNPACK is its default delegate."""
    artifact = kcc.compile(graph, "tflite", batch_size=1)
    artifact.save(path)
    interpreter = Interpreter(str(path), num_threads=1)
    interpreter.allocate_tensors()
    for detail, x in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(detail["index"], x)
    interpreter.invoke()
    outputs = [
        interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()
    ]
    return Ready(outputs, _calling(interpreter._interpreter.Invoke, 0))
