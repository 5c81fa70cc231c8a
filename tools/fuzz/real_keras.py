"""Has real Keras make cases, in processes that run `worker.py`."""

from __future__ import annotations

import json
import os
import subprocess
from pathlib import Path
from typing import Any

from support.golden import Case

HERE = Path(__file__).resolve().parent
PYTHON = Path(os.environ.get("KCC_ENVS", Path.home() / ".cache/kcc-envs"), "keras3/bin/python")


def install() -> None:
    subprocess.run(["sh", HERE.parent / "golden/tfkeras_keras3/install.sh", "keras3"], check=True)


class RealKeras:
    """Keras 3 for even seeds, and tf-keras for odd ones. A worker that dies is started again."""

    def __init__(self, container: str | None = None) -> None:
        self._container = container
        self._workers: dict[bool, subprocess.Popen[str]] = {}

    def make(self, folder: Path, seed: int, **request: Any) -> Case | None:
        """None if Keras cannot build, run or save the model. `worker.py` lists the requests."""
        worker = self._worker(legacy=bool(seed % 2))
        assert worker.stdin and worker.stdout
        request |= {"folder": str(folder), "seed": seed, "container": self._container}
        print(json.dumps(request), file=worker.stdin, flush=True)
        answer = worker.stdout.readline()
        if not answer:
            worker.wait()
        return Case.read(folder) if answer.strip() == "null" else None

    def close(self) -> None:
        for worker in self._workers.values():
            worker.communicate()

    def _worker(self, legacy: bool) -> subprocess.Popen[str]:
        if legacy not in self._workers or self._workers[legacy].poll() is not None:
            # Without oneDNN, TensorFlow on a CPU has no channels_first.
            settings = {"TF_ENABLE_ONEDNN_OPTS": "1", "TF_USE_LEGACY_KERAS": str(int(legacy))}
            self._workers[legacy] = subprocess.Popen(
                [PYTHON, HERE / "worker.py"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | settings,
                text=True,
            )
        return self._workers[legacy]
