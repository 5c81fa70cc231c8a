"""The golden cases: models saved by real Keras, with inputs and the outputs that Keras gave."""

import json
import os
import tempfile
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cache
from pathlib import Path

import numpy as np

import kcc
from kcc.arrays import numbered
from support.graphs import assert_close

GOLDEN = Path(__file__).parent.parent / "golden"
_LINES = map(str.split, (GOLDEN / "refused.txt").read_text().splitlines())
REFUSED = {name: targets for name, *targets in _LINES}
"""For each case that some target refuses, those targets."""


@dataclass(frozen=True)
class Case:
    folder: Path
    info: dict

    @staticmethod
    def read(folder):
        return Case(folder, json.loads((folder / "case.json").read_text()))

    @property
    def name(self):
        return f"{self.folder.parent.name}/{self.folder.name}"

    @property
    def model(self):
        return self.folder / self.info["model"]

    @property
    def tags(self):
        return self.info["tags"]

    @property
    def inputs(self):
        return self._arrays("in")

    @property
    def outputs(self):
        return self._arrays("out")

    def load_options(self, fix_sizes=False):
        """Keywords for `kcc.load` and `kcc.compile`; `fix_sizes` fixes each dynamic size."""
        options = {}
        if "weights" in self.info:
            options["weights"] = self.folder / self.info["weights"]
        words = iter(self.info.get("args", ()))
        for word in words:
            options[word[2:].replace("-", "_")] = word == "--by-name" or next(words)
        if "source" in options:
            options["source"] = self.folder / options["source"]
        if fix_sizes and "dynamic" in self.tags:
            options["input_shape"] = [array.shape[1:] for array in self.inputs]
        return options

    def load(self, **options):
        return kcc.load(self.model, **self.load_options() | options)

    def compile(self, target, **options):
        fixed = self.load_options(fix_sizes=target != "onnx")
        if target == "c":  # its batch is always fixed
            fixed["batch_size"] = len(self.inputs[0])
        return kcc.compile(self.model, target, **fixed | options)

    def check(self, outputs, tolerance=1e-4):
        """Compares outputs in Keras's layout with Keras's own."""
        expected = self.outputs
        assert len(outputs) == len(expected)
        for got, wanted in zip(outputs, expected, strict=True):
            # Some cases state an absolute tolerance, because Keras computed in low precision.
            stated = self.info.get("tolerance", 0) / max(np.abs(wanted).max(), 1e-3)
            assert_close([got], [wanted], max(tolerance, stated))

    def check_in_process(self, artifact, tolerance=1e-4):
        self.check(self.run_in_process(artifact), tolerance)

    def run_in_process(self, artifact):
        """Writes an artifact and runs it. Outputs in Keras's layout; None if kcc cannot run it."""
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "model")
            artifact.save(path)
            feeds = [p.from_keras(x) for p, x in zip(artifact.inputs, self.inputs, strict=True)]
            results = artifact.target.execute(path, artifact.program, feeds)
        if results is None:
            return None
        triples = zip(artifact.outputs, results, self.outputs, strict=True)
        return [port.to_keras(got, wanted.shape) for port, got, wanted in triples]

    def _arrays(self, prefix):
        with np.load(self.folder / "io.npz") as arrays:
            return numbered(arrays, prefix)

    def __str__(self):
        return self.name


@cache
def _all_cases():
    return [Case.read(path.parent) for path in sorted(GOLDEN.glob("*/*/case.json"))]


def cases(*patterns, tag=None, expect="match", taken_by=None):
    """For `@pytest.mark.parametrize("case", cases("keras3/*", tag="core"), ids=str)`."""
    found = [
        case
        for case in _all_cases()
        if case.info["expect"] == expect
        and (tag is None or tag in case.tags)
        and taken_by not in REFUSED.get(case.name, [])
        and (not patterns or any(fnmatch(case.name, pattern) for pattern in patterns))
    ]
    assert found, f"no golden case matches {patterns} with tag {tag}"
    return found


def spread_of_cases(every):
    """KCC_EVERY_CASE asks for them all."""
    return cases()[:: 1 if os.environ.get("KCC_EVERY_CASE") else every]


def case_named(name):
    return next(case for case in _all_cases() if case.name == name)
