"""Compiles every golden case for every target, and writes the README's table of what each takes.

A case counts once it is written. Where kcc can run the files, they must give Keras's outputs.
Those whose output is far costlier than the model are counted apart.
"""

import re
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

import kcc  # noqa: E402
from support.golden import Case, cases  # noqa: E402

COLUMNS = {"all": None, "dense and 2-D": "core", "recurrent": "rnn", "attention": "attention"}
TARGETS = {
    "onnx": "[ONNX](docs/targets/onnx.md) runtimes, Unity Sentis",
    "tflite": "[LiteRT and TFLite Micro](docs/targets/tflite.md)",
    "c": "any [C or C++](docs/targets/c.md) program",
    "keras": "[Keras 3](docs/targets/keras.md)",
    "barracuda": "[Unity Barracuda](docs/targets/barracuda.md)",
    "bigdl": "[BigDL](docs/targets/bigdl.md), on [Spark](docs/guides/spark.md)",
    "systemds": "[SystemDS](docs/targets/systemds.md) and SystemML, as plain DML",
    "caffe": "[Caffe](docs/targets/caffe.md), OpenCV's `dnn`",
    "systemml": "[SystemML's Caffe2DML](docs/targets/systemml.md)",
    "kerasify": "[Kerasify](docs/targets/kerasify.md), the original (moof2k)",
    "kerasify-graph": "its fork with named layers (ShahShadow)",
}


def targets_taking(case: Case) -> dict[str, bool]:
    """With whether the output is far costlier than the model."""
    taking = {}
    for name in TARGETS:
        try:
            artifact = case.compile(name)
            outputs = case.run_in_process(artifact)
        except kcc.UnsupportedError:
            continue
        if outputs is not None:
            case.check(outputs)
        taking[name] = artifact.report["cost"]["costly"]
    return taking


def cell(plain: int, costly: int) -> str:
    return f"{plain} + {costly}" if costly else str(plain)


def table() -> str:
    taken: Counter[tuple[str, str | None, bool]] = Counter()
    with ProcessPoolExecutor() as pool:
        for case, names in zip(
            cases(), pool.map(targets_taking, cases(), chunksize=8), strict=True
        ):
            taken.update((name, tag, names[name]) for name in names for tag in (None, *case.tags))
    titles = [f"{title} ({len(cases(tag=tag))})" for title, tag in COLUMNS.items()]
    rows = [["`--target`", "Runs in", *titles], ["---", "---", *["--:"] * len(COLUMNS)]]
    for name, runtime in TARGETS.items():
        cells = (cell(taken[name, tag, False], taken[name, tag, True]) for tag in COLUMNS.values())
        rows.append([f"`{name}`", runtime, *cells])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


if __name__ == "__main__":
    readme, measured = ROOT / "README.md", table()
    readme.write_text(
        re.sub(r"\| `--target` \|.*?\n(?=\n)", measured, readme.read_text(), count=1, flags=re.S)
    )
    print(measured, end="")
