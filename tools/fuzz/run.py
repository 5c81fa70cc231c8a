"""Compares kcc's targets with real Keras on random models. See docs/contributing/fuzzing.md."""

import argparse
import sys
from contextlib import closing
from itertools import count
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "tests"))

import real_keras  # noqa: E402
from campaign import Campaign  # noqa: E402
from judging import ENGINES, FAULT  # noqa: E402

PATIENCE = 50
"""If Keras builds none of this many models, its environment is broken."""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=2000, help="how many Keras must build")
    parser.add_argument("--on-engines", type=int, default=300, help="how many run there too")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--container", help="save every model so, such as `exported`")
    parser.add_argument("--no-shrink", action="store_true", help="report faults only by seed")
    parser.add_argument("--out", type=Path, default=ROOT / "build/fuzz")
    args = parser.parse_args()
    real_keras.install()
    with closing(real_keras.RealKeras(args.container)) as keras:
        campaign = Campaign(keras, args.out.resolve(), shrinks=not args.no_shrink)
        for tried in count():
            if campaign.built >= args.models:
                break
            if tried == PATIENCE and not campaign.built:
                sys.exit(f"Keras built none of {tried} models; run worker.py by hand to see why")
            campaign.try_in_process(args.first_seed + tried)
        for engine in ENGINES:
            campaign.try_on_engine(engine, campaign.sound[: args.on_engines])
    for (subject, kind), number in sorted(campaign.tally.items()):
        print(f"{subject:<16}{kind:<22}{number}")
    return int(any(kind == FAULT for _, kind in campaign.tally))


if __name__ == "__main__":
    sys.exit(main())
