"""Tries random models on each subject, shrinks the faults, and counts the verdicts."""

from __future__ import annotations

import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from judging import ENGINES, FAULT, IN_PROCESS, READING, RIGHT, Verdict, judge
from real_keras import RealKeras
from shrinking import Recipe, shrink

from support.golden import Case

UNREADABLE = "unreadable to Keras"
CANDIDATES_PER_ENGINE_START = 20
MOST_SHRUNK_ON_AN_ENGINE = 3
"""Each takes minutes, and one bug may fail many models."""


class Campaign:
    def __init__(self, keras: RealKeras, out: Path, shrinks: bool = True) -> None:
        self.tally: Counter[tuple[str, str]] = Counter()
        """By subject and kind of verdict."""
        self.built = 0
        self.sound: list[Case] = []
        """The models that kcc reads as Keras does."""
        self._keras = keras
        self._out = out
        self._shrinks = shrinks

    def try_in_process(self, seed: int) -> None:
        folder = self._out / "models" / f"seed-{seed}"
        is_kept = (folder / "case.json").exists()
        case = Case.read(folder) if is_kept else self._keras.make(folder, seed)
        if case is None:
            return
        self.built += 1
        (verdict,) = judge(READING, [case])
        if verdict.kind == FAULT and not self._rereads(case):
            verdict = Verdict(UNREADABLE, verdict.reason)
        self._record(READING, case, verdict)
        if verdict.kind == RIGHT:
            self.sound.append(case)
            for target in IN_PROCESS:
                self._record(target, case, *judge(target, [case]))

    def try_on_engine(self, engine: str, cases: Sequence[Case]) -> None:
        for case, verdict in zip(cases, judge(engine, cases), strict=True):
            self._record(engine, case, verdict)

    def _record(self, subject: str, case: Case, verdict: Verdict) -> None:
        self.tally[subject, verdict.kind] += 1
        if verdict.kind == FAULT or (subject == READING and verdict.kind != RIGHT):
            _report(case.folder.name, subject, verdict)
        has_enough = subject in ENGINES and self.tally[subject, FAULT] > MOST_SHRUNK_ON_AN_ENGINE
        is_wanted = verdict.kind == FAULT and self._shrinks and not has_enough
        if is_wanted and (small := self._shrunk(subject, case)):
            _report(f"  shrunk to {small.folder}", subject, *judge(subject, [small]))

    def _rereads(self, case: Case) -> bool:
        """Whether Keras itself gets its outputs back from the file that it saved."""
        with tempfile.TemporaryDirectory() as scratch:
            request = {"recipe": case.info["recipe"], "reload": True}
            return bool(self._keras.make(Path(scratch, "model"), case.info["seed"], **request))

    def _shrunk(self, subject: str, case: Case) -> Case | None:
        seed = case.info["seed"]

        def failing(recipes: Sequence[Recipe]) -> list[Recipe]:
            with tempfile.TemporaryDirectory() as scratch:
                made = (
                    self._keras.make(Path(scratch, str(index)), seed, recipe=recipe, reload=True)
                    for index, recipe in enumerate(recipes)
                )
                cases = list(filter(None, made))
                pairs = zip(cases, judge(subject, cases), strict=True)
                return [each.info["recipe"] for each, verdict in pairs if verdict.kind == FAULT]

        batch_size = CANDIDATES_PER_ENGINE_START if subject in ENGINES else 1
        recipe = shrink(case.info["recipe"], failing, batch_size)
        folder = self._out / "faults" / f"seed-{seed}-{subject}"
        return self._keras.make(folder, seed, recipe=recipe)


def _report(model: str, subject: str, verdict: Verdict) -> None:
    reason = " ".join(verdict.reason.split())[:400]
    print(f"{model}, {subject}: {verdict.kind}: {reason}", flush=True)
