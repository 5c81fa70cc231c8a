"""One self-contained HTML page that steps through the passes, picture beside diff."""

from __future__ import annotations

import html
import json
from collections.abc import Sequence
from importlib.resources import files
from string import Template

from kcc.compiler.errors import printable
from kcc.compiler.ir.snapshot import Snapshot
from kcc.views.page_data import PageData

Step = tuple[Snapshot | None, Snapshot]
"""The graph before a pass, if there was one, and after it."""

_LINE_CLASSES = {"+": "added", "-": "removed", "~": "altered", "@": "gap"}
_SCRIPTS = ("layout.js", "picture.js", "page.js")


def to_html(steps: Sequence[Step]) -> str:
    data = PageData()
    buttons, panels = [], []
    for before, after in steps:
        data.add_step(before, after)
        lines = after.text.splitlines() if before is None else after.diff_from(before)
        counts = f"{len(before.nodes)} &rarr; {len(after.nodes)}" if before else len(after.nodes)
        buttons.append(
            f'<button class="{"" if lines else "idle"}">'
            f"{_text(after.heading.removeprefix('after '))}<small>{counts}</small></button>"
        )
        shown = "".join(map(_line, lines)) or '<div class="gap">This pass changed nothing.</div>'
        panels.append(f"<section hidden>{shown}</section>")
    return Template(_resource("page.html")).substitute(
        title=_text(steps[0][1].name),
        buttons="\n".join(buttons),
        panels="\n".join(panels),
        # With no "<" in it, no name can end the script or open a comment.
        data=json.dumps(data.as_json(), separators=(",", ":")).replace("<", "\\u003c"),
        script="\n".join(map(_resource, _SCRIPTS)),
    )


def _resource(name: str) -> str:
    return files("kcc.views").joinpath(name).read_text("utf-8")


def _line(line: str) -> str:
    text = "&#8943;" if line == "@@" else _text(line)
    return f'<div class="{_LINE_CLASSES.get(line[:1], "same")}">{text}</div>'


def _text(text: str) -> str:
    return html.escape(printable(text))
