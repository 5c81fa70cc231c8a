"""Compares kcc with Keras on random models: its reading of them, and each target's output."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from typing import Any, NamedTuple

import kcc
from kcc.verification.comparing import readings_of
from kcc.verification.noise import DRAWS
from kcc.verification.trial import Trial
from support.golden import Case
from support.spark_engines import Batch

READING = "reading"
"""The subject that is no target: the lowered graph, in the interpreter."""
FLOAT16 = {"onnx-f16": "onnx", "barracuda-f16": "barracuda", "tflite-f16": "tflite"}
"""The subjects that are a target with `--compress-f16`."""
IN_PROCESS = ("onnx", "tflite", "c", "barracuda", "kerasify", "kerasify-graph", *FLOAT16)
ENGINES = ("caffe", "systemml", "systemds", "bigdl", "keras")

RIGHT, REFUSED, FAULT = "right", "refused", "FAULT"
BEYOND_CHECKING = "beyond checking"
TOLERANCE = 1e-4


class Verdict(NamedTuple):
    kind: str
    reason: str = ""

    @staticmethod
    def of(error: Exception) -> Verdict:
        """Whatever goes wrong is a finding, unless it is a refusal."""
        if isinstance(error, kcc.UnsupportedError):
            return Verdict(REFUSED, str(error))
        return Verdict(FAULT, f"{type(error).__name__}: {error}")


def judge(subject: str, cases: Sequence[Case]) -> list[Verdict]:
    """A verdict for each case. An engine is started once for them all."""
    if subject in ENGINES:
        return _on_engine(subject, cases)
    return [_in_process(subject, case) for case in cases]


def _level(case: Case) -> int:
    return (2, 0, 2, 1)[int(case.info["seed"]) // 2 % 4]


def _compile(target: str, case: Case, opt_level: int = 2, **options: Any) -> kcc.Artifact:
    """The options follow from the seed, which a shrunk model keeps. Its low bit picks the Keras."""
    if target == "onnx":
        options["opset"] = (15, 13, 9, 18, 23)[case.info["seed"] // 8 % 5]
    if target == "tflite":  # an open batch and open sizes, or the ops that suit Micro
        if case.info["seed"] // 8 % 2:
            options["batch_size"] = len(case.inputs[0])
        else:
            options.setdefault("input_shape", None)
    return case.compile(target, opt_level=opt_level, **options)


def _in_process(subject: str, case: Case, **sizes: Any) -> Verdict:
    try:
        if subject == READING:
            return _verified([case.load(**sizes)], case)
        if subject in FLOAT16:
            return _in_float16(FLOAT16[subject], case, **sizes)
        levels = {2, _level(case)}
        return _verified([_compile(subject, case, level, **sizes) for level in levels], case)
    except Exception as error:
        if isinstance(error, kcc.UnsupportedError) and "--input-shape" in str(error) and not sizes:
            return _in_process(subject, case, input_shape=[x.shape[1:] for x in case.inputs])
        return Verdict.of(error)


def _verified(subjects: Sequence[kcc.Graph | kcc.Artifact], case: Case) -> Verdict:
    for subject in subjects:
        for gap in kcc.verify(subject, recorded=case.folder / "io.npz").not_checked:
            if BEYOND_CHECKING in gap:
                return Verdict(BEYOND_CHECKING, gap)
    return Verdict(RIGHT)


def _in_float16(target: str, case: Case, **sizes: Any) -> Verdict:
    """An output may be off by what rounding the unoptimised model's weights costs, and no more."""
    try:
        results = case.run_in_process(_compile(target, case, compress_f16=True, **sizes))
    except kcc.UnsupportedError as error:
        # This raises the refusal again, unless the optimiser brought it about.
        case.run_in_process(_compile(target, case, 0, compress_f16=True, **sizes))
        return Verdict(FAULT, f"refused at -O2, and taken at -O0: {error}")
    trial = Trial(case.load(**sizes), case.inputs)
    for output, error in trial.errors_of(readings_of(results)).items():
        if not (error <= TOLERANCE or trial.is_rounding(output, error, float16=True)):
            cost = max(trial.noise(output, draw, float16=True) for draw in range(DRAWS))
            return Verdict(FAULT, f"output {output} is off by {error:.2g}; allowed: {cost:.2g}")
    return Verdict(RIGHT)


def _on_engine(engine: str, cases: Sequence[Case]) -> list[Verdict]:
    verdicts = [Verdict(RIGHT)] * len(cases)
    with tempfile.TemporaryDirectory() as scratch:
        batch, added = Batch(engine, scratch), []
        for index, case in enumerate(cases):
            try:
                batch.add(index, _compile(engine, case, _level(case)), case.inputs, case.outputs)
                added.append(index)
            except Exception as error:
                verdicts[index] = Verdict.of(error)
        if added:
            batch.run()
        for index in added:
            try:
                batch.check(index)
            except Exception as error:
                verdicts[index] = Verdict.of(error)
    return verdicts
