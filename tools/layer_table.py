"""Rewrites the tables of layers and of functions in the docs, from their registries."""

from collections import defaultdict
from pathlib import Path

from kcc.compiler.keras.dialects.keras1 import CLASSES
from kcc.compiler.keras.dialects.semantics import RENAMED_CLASSES
from kcc.compiler.keras.functions import table
from kcc.compiler.keras.layers import all_lowerings

DOCS = Path(__file__).parents[1] / "docs/reference"
START, END = "<!-- written by tools/layer_table.py -->\n", "<!-- end of table -->\n"
TITLES = {
    "": "Builtins",
    ".": "Methods",
    "K.": "`K`, `keras.backend`",
    "ops.": "`keras.ops`",
    "ops.image.": "`keras.ops.image`",
    "ops.linalg.": "`keras.ops.linalg`",
    "activations.": "`keras.activations`",
    "raw.": "TensorFlowOpLayer",
}


def built_in_classes() -> dict[str, list[str]]:
    """The class names, by the module that lowers them."""
    modules: dict[str, list[str]] = {}
    for name, lowering in sorted(all_lowerings().items()):
        if lowering.built_in and ">" not in name:  # "Custom>Name" is another spelling of "Name"
            modules.setdefault(lowering.function.__module__.rpartition(".")[2], []).append(name)
    return dict(sorted(modules.items()))


def layer_rows() -> list[str]:
    rows = ["| Family | Classes | Also under the names |", "|---|---|---|"]
    for module, names in built_in_classes().items():
        family = module.replace("_", " ").replace("keras1", "Keras 1").capitalize()
        older = sorted(old for old, new in (CLASSES | RENAMED_CLASSES).items() if new in names)
        rows.append(f"| {family} | {', '.join(names)} | {', '.join(older)} |")
    return rows


def function_rows() -> list[str]:
    table.load()
    groups = defaultdict(list)
    for path in sorted([*table.FUNCTIONS, *table.CONSTANTS], key=str.lower):
        module, dot, name = path.rpartition(".")
        if module.startswith("keras.applications."):  # each family has only its preprocess_input
            module, dot, name = (
                "keras.applications.*.preprocess_input",
                "",
                module.rpartition(".")[2],
            )
        groups[TITLES.get(module + dot, f"`{module}`")].append(f"`{name}`")
    rows = [f"| {title} | {' '.join(names)} |" for title, names in sorted(groups.items())]
    return ["| In | Names |", "|---|---|", *rows]


def current_pages() -> dict[Path, str]:
    pages = {}
    for page, rows in ((DOCS / "layers.md", layer_rows()), (DOCS / "lambda.md", function_rows())):
        before, _, rest = page.read_text(encoding="utf-8").partition(START)
        pages[page] = before + START + "\n".join([*rows, END]) + rest.partition(END)[2]
    return pages


if __name__ == "__main__":
    for page, text in current_pages().items():
        page.write_text(text, encoding="utf-8")
