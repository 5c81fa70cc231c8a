"""One self-contained HTML page that steps through the passes, picture beside diff."""

from __future__ import annotations

import html
from collections.abc import Sequence
from importlib.resources import files
from string import Template

from kcc.compiler.errors import printable
from kcc.compiler.ir.drawing import render_svg, to_dot
from kcc.compiler.ir.snapshot import Snapshot

Step = tuple[Snapshot | None, Snapshot]
"""The graph before a pass, if there was one, and after it."""

_LINE_CLASSES = {"+": "added", "-": "removed", "@": "gap"}


def to_html(steps: Sequence[Step]) -> str:
    pictures: dict[str, int] = {}  # by DOT source: many passes change nothing
    buttons, panels = [], []
    for before, after in steps:
        picture = pictures.setdefault(to_dot(after, after.changed_since(before)), len(pictures))
        lines = after.text.splitlines() if before is None else after.diff_from(before)
        counts = f"{len(before.nodes)} &rarr; {len(after.nodes)}" if before else len(after.nodes)
        buttons.append(
            f'<button class="{"" if lines else "idle"}" data-picture="{picture}">'
            f"{_text(after.title)}<small>{counts}</small></button>"
        )
        shown = "".join(map(_line, lines)) or '<div class="gap">This pass changed nothing.</div>'
        panels.append(f"<section hidden>{shown}</section>")
    template = Template(files("kcc.views").joinpath("page.html").read_text("utf-8"))
    return template.substitute(
        title=_text(steps[0][1].name),
        buttons="\n".join(buttons),
        pictures="\n".join(f"<figure hidden>{render_svg(dot)}</figure>" for dot in pictures),
        panels="\n".join(panels),
    )


def _line(line: str) -> str:
    text = "&#8943;" if line == "@@" else _text(line)
    return f'<div class="{_LINE_CLASSES.get(line[:1], "same")}">{text}</div>'


def _text(text: str) -> str:
    return html.escape(printable(text))
