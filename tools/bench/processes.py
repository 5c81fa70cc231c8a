"""Measures whole processes.

A child's peak memory starts at its parent's, so nothing that runs these may import NumPy.
"""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

Command = Sequence[str | Path]
Key = TypeVar("Key", bound=Hashable)

_UNSUPPORTED = 3
LEAST_ROUNDS = 3
_ENOUGH_SECONDS = 25
"""Once the repeated commands have had so much CPU time, no further round starts."""


class Cost(NamedTuple):
    cpu: float
    """User and system seconds."""
    wall: float
    memory: float
    """The peak resident size, in MiB."""
    status: int = 0
    said: str = ""
    """The last line of its output."""

    @property
    def failure(self) -> str:
        return "" if not self.status else "refused" if self.status == _UNSUPPORTED else "fails"

    @property
    def cause(self) -> str:
        """Why it failed. A kill is most often the system's answer to a lack of memory."""
        if self.status < 0:
            return f"killed by {signal.Signals(-self.status).name} at {self.memory:.0f} MiB"
        return self.said


def measure(command: Command) -> Cost:
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        started = time.perf_counter()
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
        wall = time.perf_counter() - started
        child.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        said = log.read().strip().rpartition("\n")[2]
    per_mib = 2**20 if os.uname().sysname == "Darwin" else 2**10
    cpu = usage.ru_utime + usage.ru_stime
    return Cost(cpu, wall, usage.ru_maxrss / per_mib, child.returncode, said)


def interleaved(
    repeated: Mapping[Key, Command], repeats: int, slow: Mapping[Key, Command] | None = None
) -> dict[Key, Cost]:
    """Each command's cheapest run. They take turns, and the slow ones run once, between rounds."""
    runs: dict[Key, list[Cost]] = {}
    once = list((slow or {}).items())
    least = min(repeats, LEAST_ROUNDS)
    for round_ in range(repeats):
        spent = sum(cost.cpu for key in repeated for cost in runs.get(key, ()))
        if round_ >= least and spent > _ENOUGH_SECONDS:
            break
        between = once[round_::least] if round_ < least else []
        for key, command in (*repeated.items(), *between):
            if key not in runs or not runs[key][-1].status:
                runs.setdefault(key, []).append(measure(command))
    return {
        key: min(costs, key=lambda cost: (not cost.status, cost.cpu)) for key, costs in runs.items()
    }
