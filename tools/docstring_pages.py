"""Rewrites the reference of the ops, the Builder and the shared rewrites, from their docstrings."""

import inspect
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import get_args

import kcc
from kcc.compiler.ops.elementwise import ARITHMETIC, COMPARISONS, LOGIC, UNARY_FUNCTIONS
from kcc.passes.decompose.defaults import DEFAULT_DECOMPOSITIONS

DOCS = Path(__file__).parents[1] / "docs/reference"
START = "<!-- the rest is written by tools/docstring_pages.py -->\n"
SECTIONS = {
    "sources": "Inputs and constants",
    "elementwise": "Element by element",
    "linear": "Matrix products",
    "spatial": "Convolutions, pools and resizing",
    "normalization": "Normalization",
    "reduction": "Reductions",
    "movement": "Moving elements",
    "recurrent": "Recurrent layers",
    "loop": "Recurrent layers",
    "hashing": "Element by element",
    "quantization": "Quantisation",
    "structure": "Training, and unknown layers",
    "traits": "Traits",
}
FUNCTIONS = {kcc.ops.Unary: UNARY_FUNCTIONS, kcc.ops.Binary: (*ARITHMETIC, *COMPARISONS, *LOGIC)}


def description(subject: type | Callable) -> str:
    """The subject's own docstring, and not the one that `dataclass` makes up."""
    text = inspect.cleandoc(subject.__doc__ or "")
    if not text or text.startswith(f"{subject.__name__}("):
        raise ValueError(f"{subject.__qualname__} needs a docstring")
    return text


def parameters(subject: type | Callable) -> str:
    """The parameters with their defaults, but without `self` and the annotations."""
    bare = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(subject).parameters.values()
        if parameter.name != "self"
    ]
    # Defaults read better as people write them: an activation by its name, a type as a string.
    text = str(inspect.Signature(bare)).replace("', alpha=0.0, beta=0.0)", "')")
    return text.replace(repr(kcc.DType.FLOAT32), "'float32'")


def row(*cells: str) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in cells) + " |"


def links(classes: Iterable[type], page: str = "") -> str:
    return ", ".join(f"[{kind.__name__}]({page}#{kind.__name__.lower()})" for kind in classes)


def class_entry(kind: type, public: list[type]) -> str:
    facts = []
    if "__dataclass_fields__" in vars(kind):
        facts.append(f"- Made by `{kind.__name__}{parameters(kind)}`")
    if issubclass(kind, kcc.Op) and kind.infer is not kcc.Op.infer:
        operands = parameters(kind.infer)[1:-1]
        facts.append(f"- Operands: `{operands}`" if operands else "- No operands")
    if kind in FUNCTIONS:
        facts.append(f"- `fn` is one of: {', '.join(sorted(FUNCTIONS[kind]))}")
    if bases := [base for base in kind.__bases__ if base in public]:
        facts.append(f"- Derives from {links(bases)}")
    return "\n\n".join(filter(None, [f"### {kind.__name__}", description(kind), "\n".join(facts)]))


def ops_text() -> str:
    members = [getattr(kcc.ops, name) for name in kcc.ops.__all__]
    public = [member for member in members if inspect.isclass(member)]
    sections = {title: [] for title in SECTIONS.values()}
    for kind in public:
        sections[SECTIONS[kind.__module__.rpartition(".")[2]]].append(kind)
    index = [row(title, links(kinds)) for title, kinds in sections.items()]
    parts = ["\n".join(["| Group | Classes |", "|---|---|", *index])]
    for title, kinds in sections.items():
        parts += [f"## {title}", *(class_entry(kind, public) for kind in kinds)]
    return "\n\n".join(parts)


def builder_text() -> str:
    parts = []
    for kind in (kcc.Builder, kcc.Rewriter):
        rows = [
            row(f"`{name}{parameters(method)}`", description(method))
            for name, method in vars(kind).items()
            if inspect.isfunction(method) and not name.startswith("_")
        ]
        table = "\n".join(["| Method | Description |", "|---|---|", *rows])
        parts += [f"## {kind.__name__}", description(kind), table]
    return "\n\n".join(parts)


def rewrites_text() -> str:
    rows = ["| Rewrite | Applies to | Default | Description |", "|---|---|---|---|"]
    for name in kcc.rewrites.__all__:
        rule = getattr(kcc.rewrites, name)
        roots = get_args(rule.root) or (rule.root,)
        applies = "any op" if rule.root is kcc.Op else links(roots, "ops.md")
        default = [kind for kind in roots if rule in DEFAULT_DECOMPOSITIONS.get(kind, ())]
        tried = "yes" if len(default) == len(roots) else ", ".join(k.__name__ for k in default)
        # Markdown would read the stars of a formula as emphasis.
        text = description(rule.function).replace("->", "→").replace("*", r"\*")
        rows.append(row(f"`{name}`", applies, tried or "no", text))
    return "\n".join(rows)


def current_pages() -> dict[Path, str]:
    texts = {
        DOCS / "ops.md": ops_text(),
        DOCS / "builder.md": builder_text(),
        DOCS / "rewrites.md": rewrites_text(),
    }
    return {
        page: f"{page.read_text(encoding='utf-8').partition(START)[0]}{START}\n{text}\n"
        for page, text in texts.items()
    }


if __name__ == "__main__":
    for page, text in current_pages().items():
        page.write_text(text, encoding="utf-8")
