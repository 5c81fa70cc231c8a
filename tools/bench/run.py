"""Measures kcc, and writes docs/performance.md. Run it on an idle machine.

Real Keras, the other converters and the models (about 5 GB) are kept under $KCC_ENVS, by default
~/.cache/kcc-envs. The first run installs and builds them. A run also writes 5 GB of scratch files.
"""

import argparse
import shlex
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import catalog
import chart
import environments
import measurements
import page

PARTS = {
    "summary": measurements.measure_summaries,
    "growth": measurements.measure_growth,
    "verify": measurements.measure_verification,
    "c": measurements.measure_c_speed,
}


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
    add(
        "--peers",
        nargs="*",
        choices=catalog.ALL,
        metavar="NAME",
        help="also run the other converters, on these models or on a standard set",
    )
    add("--skip", nargs="+", choices=PARTS, default=[], help="leave out these parts")
    add("--repeats", type=int, default=9, metavar="N", help="most runs of each fast process")
    add("--output", type=Path, default=environments.HERE.parents[1] / "docs", metavar="DIR")
    args = parser.parse_args()
    if args.repeats < 1:
        parser.error("--repeats must be at least 1")
    return args


def main() -> None:
    args = parse()
    peers = catalog.WITH_PEERS if args.peers == [] else args.peers or ()
    names = [name for name in catalog.ALL if "all" in args.models or name in (*args.models, *peers)]
    parts: dict[str, Callable[[measurements.Results, Path], None]] = {
        name: partial(measurements.measure_model, name=name, peers=name in peers) for name in names
    }
    parts |= {name: part for name, part in PARTS.items() if name not in args.skip}
    environments.build_models(names)
    environments.build_models(["MobileNetV2"] if "summary" in parts else [], ["h5"])
    results = measurements.Results(args.repeats)
    started = time.monotonic()

    def announce(step: str) -> None:
        print(f"{time.monotonic() - started:4.0f} s  {step}", file=sys.stderr)

    measurements.compile_bytecode()
    failed = []
    for name, part in parts.items():
        announce(name)
        with tempfile.TemporaryDirectory() as scratch:
            try:
                part(results, Path(scratch))
            except measurements.PartError as error:
                announce(str(error))
                failed.append(name)
    args.output.mkdir(parents=True, exist_ok=True)
    command = shlex.join(["python", "tools/bench/run.py", *sys.argv[1:]])
    (args.output / "performance.md").write_text(page.page(results, command))
    (args.output / page.CHART).write_text(chart.cpu_chart(results))
    announce(f"wrote {args.output / 'performance.md'}")
    for (name, suffix), costs in results.costs.items():
        for converter, cost in costs.items():
            if cost.failure:
                announce(f"{converter} on {name}.{suffix}: {cost.failure}: {cost.cause}")
    print(page.overview(results))
    if failed:
        sys.exit(f"the page lacks these parts, which failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
