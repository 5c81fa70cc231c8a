"""Pictures of a graph, drawn by Graphviz."""

from __future__ import annotations

import html
import shutil
import subprocess
from collections.abc import Collection, Iterator

from kcc.compiler.errors import UnsupportedError, printable
from kcc.compiler.ir.snapshot import NodePath, NodeView, Snapshot

MAX_DRAWN_NODES = 5000
"""Graphviz takes minutes beyond this."""

_MAX_LABEL = 60
_PORT, _PLAIN, _CHANGED = "#e3ecf7", "#ffffff", "#ffe08a"


def to_dot(snapshot: Snapshot, changed: Collection[NodePath] = ()) -> str:
    """Constants are listed in the node that reads them. Names appear only as escaped labels."""
    lines = [
        "digraph model {",
        '  graph [ranksep=0.25, nodesep=0.3, bgcolor="white"];',
        '  node [shape=box, style="rounded,filled", fontname="Helvetica", fontsize=10];',
        '  node [color="#666677"];',
        '  edge [fontname="Helvetica", fontsize=8, color="#666677", arrowsize=0.6];',
        *_statements(snapshot, changed, ""),
        "}",
    ]
    return "\n".join(lines) + "\n"


def _statements(snapshot: Snapshot, changed: Collection[NodePath], prefix: str) -> Iterator[str]:
    drawn = [node for node in snapshot.nodes if node.op != "Load"]
    ids = {node.name: f"{prefix}n{index}" for index, node in enumerate(drawn)}
    for node in drawn:
        fill = _CHANGED if node.name in changed else _PORT if node.op == "Input" else _PLAIN
        mark = ', class="changed", penwidth=2' if node.name in changed else ""
        yield f'  {ids[node.name]} [label=<{_label(node)}>, fillcolor="{fill}"{mark}];'
        for edge in node.operands:
            if not edge.is_constant:
                yield f"  {ids[edge.node]} -> {ids[node.name]} [label=< {_text(edge.type)}>];"
        yield from _bodies(node, ids[node.name], changed)
    for index, (name, edge) in enumerate(snapshot.outputs):
        port = f"{prefix}out{index}"
        yield f'  {port} [label=<<b>Output</b><br/>{_text(name)}>, fillcolor="{_PORT}"];'
        if edge.node in ids:
            yield f"  {ids[edge.node]} -> {port} [label=< {_text(edge.type)}>];"


def _bodies(node: NodeView, owner: str, changed: Collection[NodePath]) -> Iterator[str]:
    """Each in a frame of its own, with a dashed line from its node."""
    for index, (name, body) in enumerate(node.bodies.items()):
        prefix = f"{owner}b{index}"
        inside = {path[2] for path in changed if path[:2] == (node.name, name)}
        yield f"  subgraph cluster_{prefix} {{"
        yield f"    label=<{_text(name)} of {_text(node.name)}>;"
        yield '    style=dashed; color="#666677"; fontname="Helvetica"; fontsize=10;'
        yield from (f"  {line}" for line in _statements(body, inside, prefix))
        yield "  }"
        yield f"  {owner} -> {prefix}n0 [style=dashed, arrowhead=none];"


def title_of(node: NodeView) -> str:
    function = node.fields.get("fn", "")
    return function if node.op in ("Unary", "Binary") else f"{node.op} {function}".strip()


def settings_of(node: NodeView) -> list[str]:
    """The fields that are worth their room in a picture."""
    fields = node.fields.items()
    return [f"{key}={text}" for key, text in fields if key != "fn" and not _is_routine(key, text)]


def _label(node: NodeView) -> str:
    constants = " ".join(edge.type for edge in node.operands if edge.is_constant)
    details = [
        f'<font point-size="8" color="#555566">{_text(x)}</font>'
        for x in (*settings_of(node), constants)
        if x
    ]
    return "<br/>".join([f"<b>{_text(title_of(node))}</b>", _text(node.name), *details])


def _is_routine(key: str, value: str) -> bool:
    digits = set(value) - set("[],")
    return digits == {"0" if key in ("pads", "crops") else "1"} and (
        key.endswith("s") and key not in ("axis", "axes")
    )


def _text(text: str) -> str:
    shown = printable(text if len(text) <= _MAX_LABEL else f"{text[: _MAX_LABEL - 3]}...")
    # Graphviz reads a backslash as an escape, also in a label like HTML.
    return html.escape(shown).replace("\\", "\\\\") or " "


def require_graphviz() -> str:
    program = shutil.which("dot")
    if program is None:
        raise UnsupportedError(
            "pictures need Graphviz, and its `dot` is not on the PATH. Install it (apt install "
            "graphviz, brew install graphviz, or winget install graphviz), or ask for html or dot"
        )
    return program


def render_svg(dot: str) -> str:
    if dot.count("fillcolor=") > MAX_DRAWN_NODES:
        raise UnsupportedError(
            f"the graph has over {MAX_DRAWN_NODES:,} nodes, too many to draw; ask for html or text"
        )
    command = [require_graphviz(), "-Tsvg"]
    done = subprocess.run(command, input=dot.encode(), capture_output=True, check=False)
    if done.returncode:
        raise UnsupportedError(f"Graphviz failed: {done.stderr.decode(errors='replace').strip()}")
    svg = done.stdout.decode()
    return svg[svg.index("<svg") :]
