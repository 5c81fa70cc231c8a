"""`--dump-after` and `--dump-before`: the graph at chosen passes, on stdout or in files."""

from __future__ import annotations

import argparse
import json
import re
import sys
from dataclasses import replace
from pathlib import Path

from kcc.backends.common.names import identifier
from kcc.cli.console import Console, paint
from kcc.cli.files import is_input, refuse_overwriting, write_text
from kcc.compiler.errors import UsageError
from kcc.compiler.ir.drawing import render_svg, require_graphviz, to_dot
from kcc.compiler.ir.graph import Graph
from kcc.compiler.ir.snapshot import Snapshot
from kcc.passes.manager import PassRecord
from kcc.passes.pipeline import Pipeline
from kcc.passes.placement import LOWER
from kcc.views.page import Step, to_html

_SUFFIXES = {"text": "txt"}
_DUMP_NAME = re.compile(r"\d\d+-[\w-]+\.(txt|diff|json|dot|svg)|passes\.html")
_DUMP_START = re.compile(
    rb'// (after|before) |\{\s+"(after|before)":|<svg .*?<title>model</title>'
    rb"|<!doctype html>.*?: kcc passes</title>",
    re.S,
)


class Dumper:
    """Position 0 is the graph before any pass, and position n the graph after the nth."""

    def __init__(self, args: argparse.Namespace, pipeline: Pipeline, console: Console) -> None:
        self._format = args.dump_format or "text"
        self._folder = Path(args.dump_dir) if args.dump_dir else None
        self._args = args
        self._console = console
        self._names = [(LOWER,), *(each.names for each in pipeline.passes())]
        if LOWER in args.dump_before:
            raise UsageError(f"there is no graph before {LOWER}; use --dump-after {LOWER}")
        self._after = self._titles(args.dump_after, "after", pipeline)
        self._before = self._titles(args.dump_before, "before", pipeline)
        self._before.pop(0, None)
        if self._format == "svg":
            require_graphviz()
            if not self._folder and len(self._after) + len(self._before) > 1:
                raise UsageError("several pictures need --dump-dir, or --dump-format html")
        self._position = 0
        self._previous: Snapshot | None = None
        """The graph at the current position, if anything needs it."""
        self._steps: list[Step] = []
        self._stale: set[Path] = set()
        """An earlier run's dumps. They go last, so that one which is replaced keeps its mode."""

    def _titles(self, asked: list[str], when: str, pipeline: Pipeline) -> dict[int, str]:
        """By position. A pass that was asked for by an alias is shown under it."""
        for name in asked:
            if name not in ("all", LOWER) and (reason := pipeline.why_not(name)):
                raise UsageError(f"there is nothing to dump {when} {name}: {reason}")
        return {
            position: next((name for name in names if name in asked), names[0])
            for position, names in enumerate(self._names)
            if "all" in asked or set(names) & set(asked)
        }

    def start(self, graph: Graph) -> None:
        if self._folder and self._folder.is_dir():
            dumps = filter(_is_dump, self._folder.iterdir())
            self._stale = {path for path in dumps if not is_input(self._args, path)}
        self._observe(graph)

    def after_pass(self, record: PassRecord, graph: Graph) -> None:
        self._position += 1
        self._observe(graph)

    def broken(self, graph: Graph) -> None:
        """Dumps what the next pass has left behind, whether or not that pass was asked for."""
        position = self._position + 1
        if self._format == "svg" and not self._folder and position not in self._after:
            return  # stdout holds one picture
        snapshot = replace(Snapshot.of(graph, self._names[position][0]), is_broken=True)
        self._dump(position, self._previous, snapshot)

    def finish(self) -> None:
        """Writes the formats that hold every step. It runs after a failed compile too."""
        if self._steps and self._format == "html":
            self._emit("passes.html", to_html(self._steps))
        elif self._steps:
            self._emit(
                "", json.dumps([after.as_json() for _, after in self._steps], indent=1) + "\n"
            )
        for path in self._stale:
            path.unlink(missing_ok=True)

    def _observe(self, graph: Graph) -> None:
        here, following = self._position, self._position + 1
        before, self._previous = self._previous, None
        if here in self._after or following in self._after or following in self._before:
            self._previous = now = Snapshot.of(graph)
            if here in self._after:
                self._dump(here, before, replace(now, title=self._after[here]))
            if following in self._before:
                self._dump(
                    following, None, replace(now, title=self._before[following], when="before")
                )

    def _dump(self, position: int, before: Snapshot | None, after: Snapshot) -> None:
        if self._format == "html" or (self._format == "json" and not self._folder):
            self._steps.append((before, after))
            return
        stem = identifier(after.heading.removeprefix("after ").replace(",", "")).replace("_", "-")
        suffix = _SUFFIXES.get(self._format, self._format)
        self._emit(f"{position:02}-{stem}.{suffix}", self._render(before, after))

    def _render(self, before: Snapshot | None, after: Snapshot) -> str:
        if self._format == "json":
            return json.dumps(after.as_json(), indent=1) + "\n"
        if self._format == "svg":
            return render_svg(to_dot(after, after.changed_since(before)))
        heading = f"// {after.heading}"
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
            self._stale.discard(self._folder / name)
        else:
            self._console.data(text)


def _is_dump(path: Path) -> bool:
    """Whether an earlier run wrote it: it has both the name and the first words of a dump."""
    if not (_DUMP_NAME.fullmatch(path.name) and path.is_file()) or path.is_symlink():
        return False
    with path.open("rb") as file:
        return bool(_DUMP_START.match(file.read(2048)))
