"""Measures kcc against other converters, and writes docs/performance.md.

Real Keras, the other converters and the models (about 5 GB) are kept under $KCC_ENVS, by default
~/.cache/kcc-envs. Run it on an idle machine.
"""

import argparse
import shlex
import sys
import tempfile
import time
from pathlib import Path

import catalog
import chart
import environments
import measurements
import page


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "--models",
        nargs="*",
        choices=[*catalog.ALL, "all"],
        default=catalog.DEFAULT,
        metavar="NAME",
        help=f"all, or some of {', '.join(catalog.ALL)}",
    )
    add("--skip-peers", action="store_true", help="measure only kcc and the floor")
    add("--skip-growth", action="store_true", help="leave out the very long models")
    add("--skip-c", action="store_true", help="leave out the speed of the C target")
    add("--repeats", type=int, default=3, metavar="N", help="runs of each fast process")
    add("--output", type=Path, default=environments.HERE.parents[1] / "docs", metavar="DIR")
    args = parser.parse_args()
    if args.repeats < 1:
        parser.error("--repeats must be at least 1")
    return args


def main() -> None:
    args = parse()
    names = catalog.ALL if "all" in args.models else args.models
    environments.build_models(names)
    results = measurements.Results(args.repeats)
    started = time.monotonic()

    def announce(step: str) -> None:
        print(f"{time.monotonic() - started:4.0f} s  {step}", file=sys.stderr)

    measurements.compile_bytecode()
    measurements.measure_start_up(results)
    for name in names:
        announce(name)
        with tempfile.TemporaryDirectory() as scratch:
            measurements.measure_model(results, name, Path(scratch), not args.skip_peers)
    if not args.skip_growth:
        announce("growth")
        with tempfile.TemporaryDirectory() as scratch:
            measurements.measure_growth(results, Path(scratch))
    if not args.skip_c:
        announce("speed of C")
        measurements.measure_c_speed(results)
    args.output.mkdir(parents=True, exist_ok=True)
    command = shlex.join(["python", "tools/bench/run.py", *sys.argv[1:]])
    (args.output / "performance.md").write_text(page.page(results, command))
    (args.output / page.CHART).write_text(chart.cpu_chart(results))
    announce(f"wrote {args.output / 'performance.md'}")
    for (name, suffix), costs in results.costs.items():
        for converter, cost in costs.items():
            if cost.failure:
                announce(f"{converter} on {name}.{suffix}: {cost.failure}: {cost.cause}")
    print(page.goal_table(results))


if __name__ == "__main__":
    main()
