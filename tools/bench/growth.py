"""Times the compile of a long model against ten compiles of one that is a tenth as long.

    python growth.py SHORT LONG FLAG...

It prints the CPU seconds of one compile of each. Both sides take about as long, and the short ones
run before and after the long one, so a machine whose speed drifts treats them alike.
"""

import gc
import sys
import time

from kcc.cli.main import GC_THRESHOLDS, main


def seconds(model: str, flags: list[str]) -> float:
    gc.collect()
    started = time.process_time()
    if status := main([model, "--quiet", *flags]):
        sys.exit(status)
    return time.process_time() - started


def compare(short: str, long: str, *flags: str) -> tuple[float, float]:
    gc.set_threshold(*GC_THRESHOLDS)
    order = [*[short] * 6, long, *[short] * 5]
    _imports, *times = (seconds(model, list(flags)) for model in order)
    tenfold = times.pop(5)
    return sum(times) / len(times), tenfold


if __name__ == "__main__":
    print(*compare(*sys.argv[1:]))
