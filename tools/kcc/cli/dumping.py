"""`--dump-after`: the graph after chosen passes, on stdout or as numbered files."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path

from kcc.backends.common.names import identifier
from kcc.cli.console import Console, paint
from kcc.cli.files import refuse_overwriting, write_text
from kcc.compiler.errors import UsageError
from kcc.compiler.ir.drawing import render_svg, require_graphviz, to_dot
from kcc.compiler.ir.graph import Graph
from kcc.compiler.ir.snapshot import Snapshot
from kcc.passes.manager import PassRecord
from kcc.passes.pipeline import Pipeline
from kcc.views.page import Step, to_html

LOWER = "lower"
"""Stands for the graph as the front end made it, before any pass."""

_SUFFIXES = {"text": "txt"}


class Dumper:
    def __init__(self, args: argparse.Namespace, pipeline: Pipeline, console: Console) -> None:
        self._format = args.dump_format or "text"
        self._folder = Path(args.dump_dir) if args.dump_dir else None
        self._args = args
        self._console = console
        names = [(LOWER,), *(each.names for each in pipeline.passes())]
        for name in args.dump_after:
            if name not in ("all", LOWER) and (reason := pipeline.why_not(name)):
                raise UsageError(f"there is nothing to dump after {name}: {reason}")
        asked = [[name for name in each if name in args.dump_after] for each in names]
        self._wanted = [bool(each) or "all" in args.dump_after for each in asked]
        self._titles = [(*given, *own)[0] for given, own in zip(asked, names, strict=True)]
        """A pass that was asked for by an alias is shown under it."""
        if self._format in ("svg", "html"):
            require_graphviz()
        if self._format == "svg" and not self._folder and sum(self._wanted) > 1:
            raise UsageError("several pictures need --dump-dir, or --dump-format html")
        self._position = 0
        self._previous: Snapshot | None = None
        self._steps: list[Step] = []

    def start(self, graph: Graph) -> None:
        self._observe(LOWER, graph)

    def after_pass(self, record: PassRecord, graph: Graph) -> None:
        self._position += 1
        self._observe(self._titles[self._position], graph)

    def finish(self) -> None:
        """Writes the formats that hold every step. It runs after a failed compile too."""
        if self._steps and self._format == "html":
            self._emit("passes.html", to_html(self._steps))
        elif self._steps:
            self._emit(
                "", json.dumps([after.as_json() for _, after in self._steps], indent=1) + "\n"
            )

    def _observe(self, title: str, graph: Graph) -> None:
        before = self._previous
        if any(self._wanted[self._position : self._position + 2]):
            self._previous = Snapshot.of(graph, title)
        if not self._wanted[self._position] or self._previous is None:
            return
        if self._format == "html" or (self._format == "json" and not self._folder):
            self._steps.append((before, self._previous))
            return
        stem = f"{self._position:02}-{identifier(title).replace('_', '-')}"
        suffix = _SUFFIXES.get(self._format, self._format)
        self._emit(f"{stem}.{suffix}", self._render(before, self._previous))

    def _render(self, before: Snapshot | None, after: Snapshot) -> str:
        if self._format == "json":
            return json.dumps(after.as_json(), indent=1) + "\n"
        if self._format == "svg":
            return render_svg(to_dot(after, after.changed_since(before)))
        heading = f"// after {after.title}"
        if self._format == "dot":
            return f"{heading}\n{to_dot(after, after.changed_since(before))}"
        if self._format == "text" or before is None:
            return f"{heading}\n{after.text}"
        lines = after.diff_from(before)
        if not self._folder:
            lines = [line if line == "@@" else paint(line, line[0], sys.stdout) for line in lines]
        return "\n".join([heading if lines else f"{heading}: no change", *lines]) + "\n"

    def _emit(self, name: str, text: str) -> None:
        if self._folder:
            refuse_overwriting(self._args, [self._folder / name])
            write_text(self._folder / name, text)
        else:
            self._console.data(text)
